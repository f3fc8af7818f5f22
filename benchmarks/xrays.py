"""Cardiomegaly on NIH chest X-rays, with at most 10% of the patches.

python benchmarks/xrays.py main     fit and audit REAL-X and stepwise, for time and memory
python benchmarks/xrays.py default  fit with no method, and time its audit beside that
python benchmarks/xrays.py table    every method, Grad-CAM and integrated gradients, under one evaluator

JOINT=l2x leaves out the other jointly trained methods, which take longest.
"""

import copy
import os
import sys

import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients, LayerGradCam
from harness import DATA, WORK, show, timed

import tellwhy
from tellwhy.data.readers import open_source

MANIFEST = DATA / "cxr/labels.csv"
OPTIONS = {"image": "image", "target": "finding", "group": "patient", "split": "split", "keep": "10%"}
JOINT = os.environ.get("JOINT", "l2x,invase,basex").split(",")
FOLDER = WORK / "xrays"
CHECKPOINTS = FOLDER / "checkpoints"
FURTHER = {"boxes": DATA / "cxr/boxes.csv", "subgroup": "view", "checkpoints": CHECKPOINTS}


def fitted(method, seed):
    """The methods of one seed share their predictor, so only the first one's time is that of a whole fit."""
    path = FOLDER / f"{method}-{seed}.tellwhy"
    if not path.exists():
        with timed() as clock:
            tellwhy.fit(MANIFEST, method=method, network="conv", seed=seed, checkpoints=CHECKPOINTS, **OPTIONS).save(
                path
            )
        show(f"fit {method}", seed=seed, cpu=clock.cpu, peak_mb=clock.peak_mb)
    return tellwhy.load(path)


def report(audit, name):
    audit.save(FOLDER / name)
    show("all features", **{key: audit["full"][key] for key in ("auroc", "accuracy")})
    for method, entry in audit["explanations"].items():
        own, people = entry["own"] or {}, entry["agreement_with_people"]
        show(
            method,
            own={key: own.get(key) for key in ("auroc", "accuracy")},
            own_full=(entry["own_full"] or {}).get("auroc"),
            evaluated={key: entry["evaluated"][key] for key in ("auroc", "accuracy")},
            controls={key: control["auroc"] for key, control in entry["controls"].items()},
            over_fixed=entry["versus"]["fixed"]["auroc"],
            leak=entry["mask_leak"],
            replay=entry["replay"],
            inside_boxes=[people[key]["inside"]["value"] for key in ("evidence", "random")],
            verdicts=entry["verdicts"],
        )


def main():
    models = [fitted(method, 0) for method in ("realx", "stepwise")]
    with timed() as clock:
        audit = tellwhy.audit(MANIFEST, models, **FURTHER)
    show("audit", cpu=clock.cpu, peak_mb=clock.peak_mb)
    report(audit, "main")


def default():
    with timed() as clock:
        model = tellwhy.fit(MANIFEST, **OPTIONS)
    show("default", design=[model.settings.method, model.settings.network], cpu=clock.cpu, **model.heads[0].validation)
    with timed() as auditing:
        tellwhy.audit(MANIFEST, model)
    show("its audit", cpu=auditing.cpu, ratio=auditing.cpu / clock.cpu)


def attributions(model, x):
    """Grad-CAM and integrated gradients of the full-input prediction, for the predicted class."""
    explainer = copy.deepcopy(model.explainer).cpu()
    predicted = explainer.full(x).argmax(1)
    cam = LayerGradCam(explainer.full, explainer.predictor.body.features[-2])
    gradients = IntegratedGradients(explainer.full)
    pairs = list(zip(x.split(20), predicted.split(20), strict=True))
    return {
        "gradcam": torch.cat([cam.attribute(part, to, relu_attributions=True).detach() for part, to in pairs]),
        "integrated gradients": torch.cat(
            [gradients.attribute(part, target=to, n_steps=20).detach() for part, to in pairs]
        ),
    }


def table():
    models = {method: fitted(method, 0) for method in ("realx", "stepwise", *JOINT)}
    frame = pd.read_csv(MANIFEST)
    test = np.flatnonzero(frame["split"] == "test")
    x = torch.from_numpy(
        models["realx"].modality.encoder.encode(open_source(MANIFEST).take(test)).read(np.arange(len(test)))
    )
    scores = attributions(models["realx"], x)
    with timed() as clock:
        audit = tellwhy.audit(MANIFEST, models, scores=scores, keep="10%", **FURTHER)
    show("audit", cpu=clock.cpu, peak_mb=clock.peak_mb)
    report(audit, "table")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["main"]:
        {"main": main, "default": default, "table": table}[part]()
