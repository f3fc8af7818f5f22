"""Findings that can lie anywhere, with default settings: does the evidence land on them, and does the audit agree?

python benchmarks/anywhere.py breast-dinov2 breast ecg scratches    fit, and score the evidence on test rows
python benchmarks/anywhere.py audit ecg                             audit those models too, beside a planted code

SEEDS=1,2 fits with other seeds. Models are kept in benchmarks/work, so empty that after any change.
"""

import os
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

import tellwhy

FOLDER, SIDE = WORK / "anywhere", 256


@dataclass
class Case:
    data: object
    roles: dict
    """What both fit and audit need to be told."""
    options: dict
    test: object
    has: np.ndarray
    """For each test row, whether it has the finding."""
    marked: np.ndarray
    """[test rows, units] where the finding is. No model or evaluator learns from this."""


def breast(**options):
    """A patch is on a lesion if a quarter of it is."""
    table = pd.read_csv(manifest := DATA / "breast/labels.csv")
    test = (table["split"] == "test").to_numpy()
    cover = np.load(DATA / "breast/masks.npz")["masks"][test].reshape(-1, 16, 16, 16, 16).mean((2, 4))
    options |= {"image": "image", "target": "lesion", "split": "split", "group": "group", "keep": "5%"}
    rows = table[test].assign(image=[manifest.parent / name for name in table["image"][test]])
    return Case(manifest, {}, options, rows, (rows["lesion"] == "yes").to_numpy(), cover.reshape(-1, 256) >= 0.25)


def ecg():
    """A window is on a beat if it holds the middle of the cardiologists' mark."""
    labels, beats = pd.read_csv(DATA / "ecg/labels.csv"), pd.read_csv(DATA / "ecg/beats.csv")
    x, test = np.load(DATA / "ecg/strips.npz")["x"], (labels["split"] == "test").to_numpy()
    marked = np.zeros((len(x), 20), bool)
    marked[beats["row"], (beats["start"] + beats["end"]) // 2 // 50] = True
    roles = {"y": labels["ventricular"], "split": labels["split"], "group": labels["patient"]}
    has = (labels["ventricular"] == "yes").to_numpy()
    return Case(x, roles, {"kind": "signal", "rate": 100, "keep": 2}, x[test], has[test], marked[test])


def discs(rows, seed):
    """Drawn parts of 256 px, half with a thin scratch at any place: the images, which are scratched, and where."""
    rng, (down, across) = np.random.default_rng(seed), np.indices((SIDE, SIDE)) - SIDE / 2
    pictures, marks = [], []
    for row in range(rows):
        radius = np.hypot(down - rng.integers(-6, 7), across - rng.integers(-6, 7))
        colour = np.where((abs(radius - 65) < 47)[..., None], rng.normal([150, 135, 100], 10), [40, 70, 50])
        light = rng.normal(0, 0.08) * down + rng.normal(0, 0.08) * across
        middle = SIDE / 2 * (1 + 1j) + rng.uniform(35, 90) * np.exp(2j * np.pi * rng.random())
        ends = middle + np.array([-11, 11]) * np.exp(1j * np.pi * rng.random())
        ImageDraw.Draw(mark := Image.new("1", (SIDE, SIDE))).line([(end.real, end.imag) for end in ends], row % 2)
        picture = np.where(np.array(mark)[..., None], [225, 220, 205], colour + light[..., None])
        pictures.append(rng.normal(picture, 7).clip(0, 255).astype(np.uint8))
        marks.append(np.array(mark))
    return np.stack(pictures), np.arange(rows) % 2 == 1, np.stack(marks)


def scratches():
    """300 images to fit on, with no options, and 400 new ones. A patch is on the scratch if any of it is."""
    (x, y, _), (new, has, marks) = discs(300, 0), discs(400, 1)
    marked = marks.reshape(len(new), 16, 16, 16, 16).any((2, 4)).reshape(len(new), -1)
    return Case(x, {"y": y}, {}, new, has, marked)


CASES = {
    "breast-dinov2": lambda: breast(pretrained="facebook/dinov2-small"),
    "breast": breast,
    "ecg": ecg,
    "scratches": scratches,
}


def fitted(name, case, seed):
    if not (path := FOLDER / f"{name}-{seed}.tellwhy").exists():
        with timed() as clock:
            tellwhy.fit(case.data, seed=seed, **case.roles, **case.options).save(path)
        show(f"fit {name}", seed=seed, cpu=clock.cpu, peak_mb=clock.peak_mb)
    return tellwhy.load(path)


def scored(name, case, model):
    explanations = model.explain(case.test)
    (part,) = explanations.targets.values()
    first, on = part.positions[part.offsets[:-1]], case.marked.any(1) & case.has
    show(
        name,
        design=[model.settings.method, model.settings.network],
        auroc=roc_auc_score(case.has, [list(one["probabilities"].values())[1] for one in explanations]),
        accuracy=np.mean((part.columns["prediction"] == model.classes[1]) == case.has),
        first_on_it=case.marked[np.arange(len(first)), first][case.has].mean(),
        any_on_it=(explanations.masks() & case.marked).any(1)[case.has].mean(),
        best_single_place=case.marked[case.has].mean(0).max(),
        rows_with=int(case.has.sum()),
        rows_marked=int(on.sum()),
    )
    explanations.plot(np.flatnonzero(case.has)[::12][:8].tolist()).savefig(FOLDER / f"{name}.png")


def audited(name, case, model):
    """The code keeps the first units where there is a finding, and the last where there is none."""
    units = case.marked.shape[1]
    size = round(model.heads[0].validation["kept_units"])
    code = np.where(case.has[:, None], np.arange(units) < size, np.arange(units) >= units - size)
    apart = {"test": (case.test, case.has)} if name == "scratches" else {}
    with timed() as clock:
        audit = tellwhy.audit(case.data, model, masks={"code": code}, **case.roles, **apart)
    audit.save(FOLDER / name)
    show(f"audit {name}", cpu=clock.cpu, evaluator_whole=audit["full"]["auroc"])
    for explanation, entry in audit["explanations"].items():
        show(
            explanation,
            evaluated=entry["evaluated"]["auroc"],
            controls={key: control["auroc"] for key, control in entry["controls"].items()},
            over_fixed=entry["versus"]["fixed"]["auroc"],
            **{key: entry.get(key) for key in ("finding", "verdicts")},
        )


if __name__ == "__main__":
    for chosen in [name for name in sys.argv[1:] if name != "audit"] or CASES:
        this = CASES[chosen]()
        for number in map(int, os.environ.get("SEEDS", "0").split(",")):
            (audited if "audit" in sys.argv else scored)(chosen, this, fitted(chosen, this, number))
