"""Three kinds of tumour on MRI slices, with a frozen DINOv2 and at most 10% of the patches.

python benchmarks/brain.py realx stepwise

Each is fitted and then audited by itself, since only stepwise has a glance. A stopped run resumes.
"""

import sys

from harness import DATA, WORK, show, timed

import tellwhy

MANIFEST, FOLDER = DATA / "brain/labels.csv", WORK / "brain"
OPTIONS = {"image": "image", "target": "tumour", "group": "patient", "split": "split", "keep": "10%"}
OWN = {"realx": {}, "stepwise": {"glance": 16}}


def run(method):
    path, checkpoints = FOLDER / f"{method}.tellwhy", FOLDER / "checkpoints"
    if not path.exists():
        with timed() as clock:
            chosen = {"method": method, "pretrained": "facebook/dinov2-small", **OPTIONS, **OWN[method]}
            tellwhy.fit(MANIFEST, checkpoints=checkpoints, **chosen).save(path)
        show(f"fit {method}", cpu=clock.cpu, peak_mb=clock.peak_mb)
    with timed() as clock:
        audit = tellwhy.audit(MANIFEST, path, boxes=DATA / "brain/boxes.csv", checkpoints=checkpoints)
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
    for method in sys.argv[1:] or OWN:
        run(method)
