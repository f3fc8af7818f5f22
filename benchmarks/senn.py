"""Self-explaining networks: python benchmarks/senn.py [mnist] [adult] [sweep] [beside] [sst2]"""

import sys

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed

import tellwhy
from tellwhy.audits.stability import stability

ADULT = DATA / "tables" / "adult.csv.gz"
INCOME = {"target": "income", "split": "split"}
LAMBDAS = (0, 0.001, 0.01, 0.1, 1)
# The evaluator judges the largest contributions as a subset, which is not measured here, so it is barely trained.
QUICK_EVALUATOR = {"epochs": 1}


def measure(name, data, audit_options, **options):
    with timed() as clock:
        model = tellwhy.fit(data, method="senn", **options)
    WORK.mkdir(exist_ok=True)
    model.save(WORK / f"senn-{name}.tellwhy")
    audit = tellwhy.audit(data, model, **audit_options)
    entry = audit["explanations"]["senn"]
    found = entry["senn"]
    show(
        name,
        fit_cpu=clock.cpu,
        accuracy=entry["own"]["accuracy"],
        auroc=entry["own"]["auroc"],
        faithfulness=found["faithfulness"],
        instability=found["stability"]["by_concepts"]["mean"],
        relative=found["stability"]["by_concepts"]["relative"],
        by_input=found["stability"]["by_input"]["mean"],
        concepts_alone=found["concepts_alone"],
        verdict=entry["verdicts"]["concepts"],
        reconstruction=found["reconstruction"],
        dead=found["dead"],
    )


def mnist():
    measure("mnist", DATA / "mnist" / "mnist.npz", {})


def adult():
    measure("adult", ADULT, QUICK_EVALUATOR, **INCOME)


def sweep():
    for weight in LAMBDAS:
        measure(f"adult-lambda-{weight}", ADULT, QUICK_EVALUATOR, robustness=weight, **INCOME)


def sst2():
    measure("sst2", DATA / "text" / "sst2.csv", {}, target="sentiment", text="text", split="split")


def beside():
    """Contributions beside a boosted model's effects of setting each number to its median, under one search."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    frame = pd.read_csv(ADULT)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number").columns, "category"))
    train, test = (frame[frame["split"] == part].drop(columns=["income", "split"]) for part in ("train", "test"))
    boosted = HistGradientBoostingClassifier(random_state=0).fit(train, frame.loc[train.index, "income"])
    medians = train.median(numeric_only=True)

    def occlusion(rows):
        whole = boosted.decision_function(rows)
        return np.stack([whole - boosted.decision_function(rows.assign(**{n: m})) for n, m in medians.items()], 1)

    model = tellwhy.fit(ADULT, method="senn", **INCOME)
    for name, explainer in [("senn contributions", model), ("occlusion of boosted trees", occlusion)]:
        found = stability(test, explainer)
        show(f"adult, {name}", mean=found["mean"], relative=found["relative"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mnist, adult, sweep, beside, sst2)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
