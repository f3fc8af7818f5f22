"""Signals, and many findings in one model.

python benchmarks/findings.py stepwise          ventricular beats in ECG strips, from a glance and 2 of 20 windows
python benchmarks/findings.py two               the ECG's two targets on one trunk, and in separate models
python benchmarks/findings.py signals images    the time and file size of 14 targets, beside those of one

The 14 targets are made up from the data, and serve only to measure cost. ROWS=n fits them on fewer rows.
"""

import os
import sys

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed
from sklearn.metrics import roc_auc_score

import tellwhy

FOLDER, BEATS = WORK / "findings", ["ventricular", "supraventricular"]
ROWS = int(os.environ.get("ROWS", 10**9))
OWN = {"stepwise": {"glance": 40}}


def strips():
    """The signals, their labels, and the options that say how to divide them."""
    labels = pd.read_csv(DATA / "ecg/labels.csv")
    roles = {"split": labels["split"], "group": labels["patient"]}
    return np.load(DATA / "ecg/strips.npz")["x"], labels, roles


def fitted(name, targets, **options):
    x, labels, roles = strips()
    if not (path := FOLDER / f"{name}.tellwhy").exists():
        with timed() as clock:
            tellwhy.fit(x, labels[targets], kind="signal", rate=100, keep=2, **roles, **options).save(path)
        show(f"fit {name}", cpu=clock.cpu, bytes=path.stat().st_size)
    return tellwhy.load(path)


def audited(method):
    x, labels, roles = strips()
    model = fitted(method, BEATS[:1], method=method, **OWN[method])
    with timed() as clock:
        further = {"spans": DATA / "ecg/beats.csv", "finding": "yes", "checkpoints": FOLDER / "checkpoints"}
        audit = tellwhy.audit(x, model, y=labels[BEATS[:1]], **further, **roles)
    audit.save(FOLDER / method)
    entry = audit["explanations"][method]
    show(
        method,
        audit_cpu=clock.cpu,
        evaluator_whole=audit["full"]["auroc"],
        glance=audit.get("glance", {}).get("alone", {}).get("auroc"),
        **{key: entry[key]["auroc"] for key in ("own_full", "own", "evaluated")},
        controls={key: control["auroc"] for key, control in entry["controls"].items()},
        marked_beat={key: entry["agreement_with_people"][key]["found"] for key in ("evidence", "random")},
        **{key: entry[key] for key in ("finding", "replay", "verdicts")},
    )


def two():
    x, labels, _ = strips()
    test = (labels["split"] == "test").to_numpy()
    together, apart = fitted("two", BEATS), [fitted(name, [name], network="conv") for name in BEATS]
    for full in True, False:
        for name, shared, alone in zip(BEATS, together.predict_proba(x[test], full=full), apart, strict=True):
            chances = {"shared": shared, "separate": alone.predict_proba(x[test], full=full)}
            scores = {how: roc_auc_score(labels[name][test] == "yes", one[:, 1]) for how, one in chances.items()}
            show(name, read="whole" if full else "evidence", **scores)


def cost(kind):
    if kind == "signals":
        data, options = strips()[0][: min(ROWS, 4000)], {"kind": "signal", "keep": 2, "network": "conv"}
        strengths = data[:, 0, :980].reshape(len(data), 14, -1).std(2)
    else:
        from PIL import Image

        files = pd.read_csv(DATA / "cxr/labels.csv")["image"][:ROWS]
        data, options = (
            np.stack([Image.open(DATA / "cxr" / file) for file in files]),
            {"keep": "10%", "method": "stepwise"},
        )
        strengths = data.reshape(len(data), 4, 32, 4, 32).mean((2, 4)).reshape(-1, 16)[:, :14]
    y, costs = strengths > np.quantile(strengths, 0.7, axis=0), []
    for count in 1, 14:
        with timed() as clock:
            (model := tellwhy.fit(data, y[:, :count], **options)).save(path := FOLDER / f"{kind}-{count}.tellwhy")
        costs.append(np.array([clock.cpu, path.stat().st_size]))
        show(kind, targets=count, cpu=clock.cpu, bytes=path.stat().st_size, first=model.heads[0].validation)
    show(kind, **dict(zip(("times_the_time", "times_the_size"), (costs[1] / costs[0]).tolist(), strict=True)))


if __name__ == "__main__":
    for part in sys.argv[1:] or OWN:
        two() if part == "two" else audited(part) if part in OWN else cost(part)
