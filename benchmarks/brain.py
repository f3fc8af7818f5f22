"""Three kinds of tumour on MRI slices, with default settings and at most 10% of the patches.

python benchmarks/brain.py
"""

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


if __name__ == "__main__":
    with timed() as clock:
        fitted = tellwhy.fit(MANIFEST, checkpoints=FOLDER / "checkpoints", **OPTIONS)
    show("fit", design=[fitted.settings.method, fitted.settings.network], cpu=clock.cpu, peak_mb=clock.peak_mb)
    scored("default", fitted)
