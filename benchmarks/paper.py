"""Table 1 and Figure 2 of Jethani et al., with small networks, by the command in docs/reference/papers.md.

python benchmarks/paper.py                                     all four methods, each sized by the paper's rule
python benchmarks/paper.py --methods realx --penalties 1,0.5   any further flags go to the command
python benchmarks/paper.py --epochs 50 --network resnet18      longer training and larger networks, for a GPU
"""

import json
import sys

from harness import DATA, WORK, show, timed

from tellwhy.cli.commands import main

FOLDER = WORK / "paper"
FLAGS = "--image image --target finding --group patient --split split --recipe paper --epochs 12 --learning-rate 0.001"


def scores(figures):
    return {key: figures[key] for key in ("accuracy", "auroc")}


if __name__ == "__main__":
    with timed() as clock:
        status = main(["compare", str(DATA / "cxr/labels.csv"), *FLAGS.split(), "--out", str(FOLDER), *sys.argv[1:]])
    if status:
        sys.exit(status)
    found = json.loads((FOLDER / "audit.json").read_text())
    show("all features", cpu=clock.cpu, own=scores(found["all_features"]), evaluated=scores(found["full"]))
    for method, entry in found["explanations"].items():
        figures = {key: entry[key] for key in ("setting", "kept", "mask_leak", "verdicts")}
        show(method, own=scores(entry["own"]), evaluated=scores(entry["evaluated"]), **figures)
        show(f"{method}'s search", trials=found["tuning"][method])
