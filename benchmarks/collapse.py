"""Do the jointly trained methods collapse under the evaluator, as they do in Jethani et al.?

python benchmarks/collapse.py [l2x] [l2x-long] [l2x-larger] [invase] [basex]

Each is the paper's recipe, brought closer to the authors' code: masks only multiply the image, and L2X's temperature
stays at 0.1. Models are kept in benchmarks/work, so empty that after any change.
"""

import sys
from contextlib import ExitStack
from unittest.mock import patch

import pandas as pd
import torch
from harness import DATA, WORK, show, timed
from sklearn.metrics import roc_auc_score

import tellwhy
from tellwhy.fitted.base.gates import Concrete
from tellwhy.fitted.networks.image.networks import ImageNetwork

MANIFEST, FOLDER = DATA / "cxr/labels.csv", WORK / "collapse"
RECIPE = {"image": "image", "target": "finding", "group": "patient", "split": "split"}
RECIPE |= {"recipe": "paper", "epochs": 12, "learning_rate": 0.001}
VARIANTS = {
    "l2x": {"method": "l2x", "keep": 10},
    "l2x-long": {"method": "l2x", "keep": 10, "epochs": 36},
    "l2x-larger": {"method": "l2x", "keep": 10, "size": 112},
    "invase": {"method": "invase", "penalty": 0.5},
    "basex": {"method": "basex", "penalty": 0.1},
}


def as_the_authors():
    """The last channel of a prepared image is what tells a network which pixels are shown."""
    prepare, draw, patches = ImageNetwork.prepare, Concrete.draw, ExitStack()
    patches.enter_context(patch.object(ImageNetwork, "prepare", lambda *given: prepare(*given) * torch.tensor([1, 0])))
    patches.enter_context(patch.object(Concrete, "draw", lambda *given: draw(*given[:5], 0.1)))
    return patches


def evidence_of(name, test):
    with as_the_authors():
        if not (path := FOLDER / f"{name}.tellwhy").exists():
            with timed() as clock:
                tellwhy.fit(MANIFEST, **RECIPE | VARIANTS[name]).save(path)
            show(f"fit {name}", cpu=clock.cpu)
        explanations = tellwhy.load(path).explain(test)
    chances, has = [one["probabilities"]["cardiomegaly"] for one in explanations], test["finding"] == "cardiomegaly"
    right = pd.Series([one["prediction"] for one in explanations], test.index) == test["finding"]
    show(f"{name}'s own", accuracy=right.mean(), auroc=roc_auc_score(has, chances))
    return explanations.masks()


if __name__ == "__main__":
    rows = pd.read_csv(MANIFEST).query("split == 'test'")
    rows["image"] = [MANIFEST.parent / file for file in rows["image"]]
    masks = {name: evidence_of(name, rows) for name in sys.argv[1:] or VARIANTS}
    audit = tellwhy.audit(MANIFEST, masks=masks, size=56, grid=14, checkpoints=FOLDER / "checkpoints", **RECIPE)
    audit.save(FOLDER / "audit")
    for name, entry in audit["explanations"].items():
        evaluated = {key: entry["evaluated"][key] for key in ("accuracy", "auroc")}
        show(name, evaluated=evaluated, **{key: entry[key] for key in ("kept_units", "mask_leak", "verdicts")})
