"""Three kinds of tumour on MRI slices, with a frozen DINOv2 and at most 10% of the patches.

python benchmarks/brain.py realx stepwise    fit, and score the model itself on the test slices
python benchmarks/brain.py audit realx       audit it too, which takes longer than the fit

Each is audited by itself, since only stepwise has a glance. A stopped run resumes.
"""

import sys

import numpy as np
import pandas as pd
import torch
from harness import DATA, WORK, show, timed

import tellwhy
from tellwhy.core import Resampler
from tellwhy.fitted.base.units import sameness
from tellwhy.modalities.image.annotations import box_cover

MANIFEST, BOXES, FOLDER = DATA / "brain/labels.csv", DATA / "brain/boxes.csv", WORK / "brain"
OPTIONS = {"image": "image", "target": "tumour", "group": "patient", "split": "split", "keep": "10%"}
OWN = {"realx": {}, "stepwise": {"glance": 16}}
CHECKPOINTS = FOLDER / "checkpoints"


def fitted(method):
    if not (path := FOLDER / f"{method}.tellwhy").exists():
        with timed() as clock:
            chosen = {"method": method, "pretrained": "facebook/dinov2-small", **OPTIONS, **OWN[method]}
            tellwhy.fit(MANIFEST, checkpoints=CHECKPOINTS, **chosen).save(path)
        show(f"fit {method}", cpu=clock.cpu, peak_mb=clock.peak_mb)
    return tellwhy.load(path)


def scored(name, model):
    """A patch is in the box where at least half of it is, as in an audit."""
    test = pd.read_csv(MANIFEST).query("split == 'test'").merge(pd.read_csv(BOXES))
    explanations = model.explain(test.assign(image=[MANIFEST.parent / file for file in test["image"]]), full=True)
    explanations.save(FOLDER / f"{name}.html")
    part, resampler = explanations.targets["tumour"], Resampler(pd.factorize(test["patient"])[0], None, 0)
    cover = np.stack([box_cover(part.inputs, row, box) for row, box in enumerate(test[list("xywh")].to_numpy())])
    masks, first = explanations.masks(), part.positions[part.offsets[:-1]]
    shares = {
        "whole": part.columns["full_prediction"] == test["tumour"].to_numpy(),
        "evidence": part.columns["prediction"] == test["tumour"].to_numpy(),
        "first_in_box": cover[np.arange(len(test)), first] >= 0.5,
        "inside": (cover * masks).sum(1) / masks.sum(1),
        "random_inside": cover.mean(1),
    }
    figures = {key: resampler.mean(values.astype(float)) for key, values in shares.items()}
    show(name, **figures, **sameness(torch.from_numpy(masks).float()))


def audited(method):
    model = fitted(method)
    with timed() as clock:
        audit = tellwhy.audit(MANIFEST, model, boxes=BOXES, checkpoints=CHECKPOINTS)
    audit.save(FOLDER / method)
    entry = audit["explanations"][method]
    show(
        method,
        audit_cpu=clock.cpu,
        evaluator_whole=audit["full"]["accuracy"],
        **{key: entry[key]["accuracy"] for key in ("own_full", "own", "evaluated")},
        controls={key: control["accuracy"] for key, control in entry["controls"].items()},
        over_fixed=entry["versus"]["fixed"]["accuracy"],
        in_boxes=entry["agreement_with_people"],
        leak=entry["mask_leak"],
        verdicts=entry["verdicts"],
    )


if __name__ == "__main__":
    for method in [name for name in sys.argv[1:] if name != "audit"] or OWN:
        audited(method) if "audit" in sys.argv else scored(method, fitted(method))
