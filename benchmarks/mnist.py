"""MNIST with single pixels as units: L2X with one pixel, and REAL-X and stepwise with at most 32.

python benchmarks/mnist.py [l2x] [realx] [stepwise]
"""

import sys

from harness import DATA, WORK, show, timed

import tellwhy

DIGITS = DATA / "mnist/mnist.npz"
FOLDER = WORK / "mnist"
KEEP = {"l2x": 1, "realx": 32, "stepwise": 32}


def fitted(method):
    path = FOLDER / f"{method}.tellwhy"
    if not path.exists():
        with timed() as clock:
            tellwhy.fit(DIGITS, method=method, keep=KEEP[method], checkpoints=FOLDER / "checkpoints").save(path)
        show(f"fit {method}", cpu=clock.cpu)
    return tellwhy.load(path)


if __name__ == "__main__":
    models = [fitted(method) for method in sys.argv[1:] or KEEP]
    with timed() as clock:
        audit = tellwhy.audit(DIGITS, models, checkpoints=FOLDER / "checkpoints")
    audit.save(FOLDER / "audit")
    show("audit", cpu=clock.cpu, full=audit["full"]["accuracy"])
    for name, entry in audit["explanations"].items():
        scores = {key: entry[key]["accuracy"] for key in ("own", "evaluated")}
        scores |= {key: control["accuracy"] for key, control in entry["controls"].items()}
        show(
            name,
            **scores,
            kept=entry["kept_units"],
            leak=entry["mask_leak"],
            control=entry["leak_test"]["control"],
            verdicts=entry["verdicts"],
        )
