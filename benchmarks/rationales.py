"""rationale, hardkuma and the default method on SST-5: accuracy against the share kept, and the rate over seeds.

    python benchmarks/rationales.py [fit] [audit] [seeds] [dependent]

``audit`` reads the models that ``fit`` saves. With no arguments, all four run.
"""

import json
import sys
import tempfile

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed

import tellwhy
from tellwhy.modalities.text.segment import words

SST5 = DATA / "text" / "sst5.csv"
COLUMNS = {"text": "text", "target": "stars", "split": "split", "task": "classification"}
FOLDER = WORK / "rationales"
METHODS = {"rationale": "rationale", "hardkuma": "hardkuma", "default": None}
CURVE = {f"{method}-{share}": (method, share) for share in (10, 20, 40) for method in METHODS}


def fitted(checkpoints, method, share, **options):
    """Fit, and show the rate on test rows. A stage that several fits have in common is run, and timed, only once."""
    with timed() as clock:
        model = tellwhy.fit(
            SST5, method=METHODS[method], keep_mean=f"{share}%", checkpoints=checkpoints, **COLUMNS, **options
        )
    test = pd.read_csv(SST5).query("split == 'test'")
    rows = list(model.explain(test))
    shares = np.array([len(row["evidence"]) for row in rows]) / test.text.map(lambda text: len(words(text))).to_numpy()
    show(
        f"{method}-{share}",
        **options,
        kept=shares.mean(),
        rows_with_none=np.mean(shares == 0),
        rows_with_all=np.mean(shares == 1),
        validation_rates=model.explainer.tuning.get("rates"),
        cpu=clock.cpu,
    )
    return model


def fit(checkpoints):
    for name, (method, share) in CURVE.items():
        fitted(checkpoints, method, share).save(FOLDER / f"{name}.tellwhy")


def audit(checkpoints):
    with timed() as clock:
        models = {name: tellwhy.load(FOLDER / f"{name}.tellwhy") for name in CURVE}
        tellwhy.audit(SST5, models).save(FOLDER / "audit")
    found = json.loads((FOLDER / "audit" / "audit.json").read_text())
    show("full", rows=found["rows"], accuracy=found["full"]["accuracy"], cpu=clock.cpu)
    for name, entry in found["explanations"].items():
        accuracies = {key: entry[key]["accuracy"] for key in ("own", "own_full", "evaluated")}
        others = {key: entry.get(key) for key in ("kept", "rates", "mask_leak", "verdicts")}
        show(name, **accuracies, random=entry["controls"]["random"]["accuracy"], **others)


def seeds(checkpoints):
    """``fit`` has seed 0."""
    for seed in (1, 2):
        for method in METHODS:
            fitted(checkpoints, method, 20, seed=seed)


def dependent(checkpoints):
    for method in ("rationale", "hardkuma"):
        fitted(checkpoints, method, 20, generator="dependent")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fit, audit, seeds, dependent)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](folder)
