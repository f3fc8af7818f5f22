"""Whether verdicts and intervals hold from seed to seed, and whether the evaluator and its control are real rivals.

python benchmarks/verdicts.py [adult] [credit] [small] [letter] [covertype] [xrays] [lesions]

Rows and masks are the same at every seed, so only the audit's own luck differs.
"""

import itertools
import sys
from collections import Counter

import numpy as np
import pandas as pd
import torch
import xgboost
from harness import DATA, FIRST_SEED, kept_audit, show, timed
from leak import highest, tally
from PIL import Image
from scipy.ndimage import uniform_filter
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

import tellwhy
from tellwhy.fitted.base.units import top

STRENGTHS = 0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.6, 1
TARGETS = {"adult": "income", "credit": "default", "letter": "letter", "covertype": "Cover_Type"}


def table(name):
    """The frame, its features as numbers, its classes as codes, and which rows are held out."""
    frame = pd.read_csv(DATA / "tables" / f"{name}.csv.gz")
    codes = frame.apply(lambda column: pd.factorize(column, sort=True)[0] if column.dtype.kind == "O" else column)
    x, y = codes.drop(columns=[TARGETS[name], "split"]).to_numpy(float), pd.factorize(codes[TARGETS[name]], True)[0]
    return frame, x, y, (frame["split"] == "test").to_numpy()


def coded(positive, one, other):
    """In a share of the rows the mask names the predicted class. In the rest it is another row's."""
    rng = np.random.default_rng(0)
    chance, borrowed = rng.random(len(positive)), rng.permutation(positive)
    return {
        f"code in {strength:.0%}": np.where(np.where(chance < strength, positive, borrowed)[:, None], one, other)
        for strength in STRENGTHS
    }


def steadiness(name, audits):
    covered = {"leak": [], "evaluated": [], "minus the fixed mask": []}
    for mask in audits[0]["explanations"]:
        entries, score = [audit["explanations"][mask] for audit in audits], audits[0]["headline"]
        figures = [(one["mask_leak"], one["evaluated"][score], one["versus"]["fixed"][score]) for one in entries]
        for hits, some in zip(covered.values(), zip(*figures, strict=True), strict=True):
            middle = np.mean([figure["value"] for figure in some])
            hits += [figure["low"] <= middle <= figure["high"] for figure in some]
        shares = [
            entry["mask_leak"]["value"] / audit["gain"]["value"] for entry, audit in zip(entries, audits, strict=True)
        ]
        verdicts = Counter(entry["verdicts"]["mask_leak"] for entry in entries)
        show(f"{name}, {mask}", **verdicts, share_of_gain=[min(shares), max(shares)])
    fixed = [next(iter(audit["explanations"].values()))["controls"]["fixed"]["value"] for audit in audits]
    show(
        f"{name}: covered",
        **{key: [sum(hits), len(hits)] for key, hits in covered.items()},
        fixed=[min(fixed), max(fixed)],
    )


def strengths(name):
    """On 15,000 rows, of which 5,000 are held out."""
    frame, x, y, _ = table(name)
    rows, held = np.random.default_rng(0).permutation(len(frame))[:15_000], np.arange(15_000) >= 10_000
    frame, x, y = frame.iloc[rows].assign(split=np.where(held, "test", "train")), x[rows], y[rows]
    model = xgboost.XGBClassifier(n_estimators=60, max_depth=4).fit(x[~held], y[~held])
    order = np.random.default_rng(0).permutation(x.shape[1])
    masks = coded(model.predict_proba(x[held])[:, 1] > y[~held].mean(), order < 4, (order >= 4) & (order < 8))
    masks["TreeSHAP"] = highest(
        np.abs(model.get_booster().predict(xgboost.DMatrix(x[held]), pred_contribs=True)[:, :-1])
    )
    options = {"masks": masks, "target": TARGETS[name], "split": "split"}
    steadiness(name, [kept_audit(name, frame, seed=FIRST_SEED + seed, **options) for seed in range(10)])


def small():
    """2,000 rows of Adult, and one L2X model."""
    frame = table("adult")[0].sample(2000, random_state=0)
    model = tellwhy.fit(frame, target="income", split="split", method="l2x", keep=4)
    audits = [kept_audit("small", frame, model, seed=FIRST_SEED + seed) for seed in range(10)]
    steadiness("2,000 rows of Adult", audits)
    entries = [audit["explanations"]["l2x"] for audit in audits]
    show("  fixed columns", **Counter(", ".join(sorted(entry["fixed_mask"]["units"])) for entry in entries))
    show("  seeds with L2X ahead", count=sum(entry["versus"]["fixed"]["auroc"]["low"] > 0 for entry in entries))


def rivals(name):
    """Extra trees' four are grown one by one, and then swapped, on validation rows."""
    frame, x, y, held = table(name)
    train, val = ((frame["split"] == part).to_numpy() for part in ("train", "val"))

    def score(columns, learnt=train, asked=val, trees=25):
        forest = ExtraTreesClassifier(trees, random_state=0).fit(x[learnt][:, columns], y[learnt])
        return forest.score(x[asked][:, columns], y[asked])

    best, every = [], set(range(x.shape[1]))
    for _ in range(4):
        best = max(([*best, column] for column in every - set(best)), key=score)
    for at in range(4):
        rest = best[:at] + best[at + 1 :]
        best = max(([*rest[:at], column, *rest[at:]] for column in every - set(rest)), key=score)
    boosting = HistGradientBoostingClassifier(random_state=0).fit(x[~held], y[~held]).score(x[held], y[held])
    show(name, boosting=boosting, extra_trees_on_four=score(best, ~held, held, 200), columns=sorted(best))
    model = tellwhy.fit(frame, target=TARGETS[name], split="split", keep=4)
    with timed() as clock:
        audit = tellwhy.audit(frame, model)
    entry = audit["explanations"]["stepwise"]
    scores = {key: entry[key]["accuracy"] for key in ("own", "evaluated")} | {"fixed": entry["controls"]["fixed"]}
    show("  audit", full=audit["full"]["accuracy"], **scores, columns=entry["fixed_mask"]["units"], cpu=clock.cpu)


def chest():
    frame = pd.read_csv(DATA / "cxr/labels.csv")
    return frame, [Image.open(DATA / "cxr" / name).convert("L") for name in frame["image"]]


def planted(predicted, labels, gradients):
    """Cheats, and masks that cannot leak. That a model errs tells the label only beside telling patches."""
    cells, everything = torch.arange(256).float(), torch.ones(len(labels), 256)
    corners = torch.stack([top(sign * cells, 25, torch.ones(256)) for sign in (1, -1)])
    favouring = torch.nn.functional.adaptive_avg_pool2d(gradients, 16).flatten(1)
    band, errs = -(cells - 150).abs(), (predicted != labels).long()
    return {
        "cheat: only what favours the prediction": top(favouring, 25, everything),
        "cheat: encodes the errors, over empty corners": corners[errs],
        "cheat: encodes the errors, beside a band": top(band, 24, torch.ones(256)) + torch.eye(256)[-errs],
        "honest: a band": top(band, 25, torch.ones(256)).expand(len(labels), -1),
        "honest: random": top(torch.rand(len(labels), 256, generator=torch.Generator().manual_seed(0)), 25, everything),
    }


def xrays():
    """The codes and the planted masks are made from the small CNN of reasons.py."""
    from captum.attr import IntegratedGradients
    from image_reasons import cnn, preprocess
    from xrays import MANIFEST, OPTIONS

    frame, pictures = chest()
    y, part = (frame["finding"] == "cardiomegaly").to_numpy(), frame["split"].to_numpy()
    network = cnn(list(itertools.compress(pictures, part == "train")), y[part == "train"])
    x = torch.stack(list(map(preprocess, itertools.compress(pictures, part == "test"))))
    predicted, middle = network(x).argmax(1), x.mean(0, keepdim=True)
    gradients = IntegratedGradients(network).attribute(x, middle, predicted, n_steps=12, internal_batch_size=len(x))
    masks = planted(predicted, torch.tensor(y[part == "test"]).long(), gradients.detach().float())
    masks |= coded(predicted.numpy() > 0, np.arange(256) < 25, np.arange(256) >= 231)
    options = OPTIONS | {"masks": masks}
    audits = [kept_audit("xrays", MANIFEST, seed=FIRST_SEED + seed, **options) for seed in range(3)]
    steadiness("X-rays", audits)
    tally("X-rays", audits)


def lesions():
    for where in "dark", "anywhere":
        spotted(where)


def spotted(where):
    """Half of 3,000 X-rays get a bright spot, which is the label: ``anywhere``, or where the image is ``dark``."""
    rng, rows = np.random.default_rng(0), 3000
    x = np.stack([np.asarray(picture.resize((64, 64)), float) for picture in chest()[1][:rows]])
    y, (down, across) = rng.random(rows) < 0.5, rng.uniform(10, 54, (2, rows, 1, 1))
    if where == "dark":
        inner = uniform_filter(x, (1, 7, 7))[:, 10:54, 10:54].reshape(rows, -1)
        place = (rng.random(inner.shape) * (inner <= np.median(inner, 1, keepdims=True))).argmax(1)
        down, across = 10 + np.reshape(divmod(place, 44), (2, rows, 1, 1))
    spots = np.exp(-((np.arange(64)[:, None] - down) ** 2 + (np.arange(64) - across) ** 2) / 18)
    x = (x + y[:, None, None] * spots * (255 - x)).astype(np.uint8)
    near = spots.reshape(rows, 16, 4, 16, 4).max((2, 4)).reshape(rows, 256)
    marks, anywhere = near > 0.1, highest(rng.random((rows, 256)), 16)
    masks = {
        "marks": marks & y[:, None],
        "marks, and random patches where there is none": np.where(y[:, None], marks, anywhere),
        "position code": np.where(y[:, None], np.arange(256) < 16, np.arange(256) >= 240),
        "random": anywhere,
    }
    options = {"y": np.where(y, "spot", "none"), "split": np.where(np.arange(rows) < 2400, "train", "test"), "grid": 16}
    for finding in None, "spot":
        audit = kept_audit(f"lesions-{where}-{finding}", x, masks=masks, finding=finding, seed=FIRST_SEED, **options)
        for name, entry in audit["explanations"].items():
            suggested = any("--finding" in remark for remark in entry["remarks"])
            show(f"{where}, {name}", finding=entry.get("finding"), verdicts=entry["verdicts"], suggested=suggested)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, xrays, lesions)}
    for chosen in sys.argv[1:] or [*TARGETS, *parts]:
        parts[chosen]() if chosen in parts else strengths(chosen) if chosen in ("adult", "credit") else rivals(chosen)
