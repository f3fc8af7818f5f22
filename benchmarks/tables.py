"""Tables beside boosting or logistic regression, and the evidence for an XGBoost model beside TreeSHAP's.

python benchmarks/tables.py [adult] [housing] [xgboost] [letter] [covertype] [small]
"""

import sys
from itertools import combinations

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tellwhy

INCOME = {"target": "income", "split": "split"}


def table(name):
    frame = pd.read_csv(DATA / "tables" / name)
    return frame.astype({column: "category" for column in frame.select_dtypes(exclude="number") if column != "split"})


def divided(frame, target):
    """The features and labels of the training rows, then of the test rows."""
    parts = frame[frame["split"] != "test"], frame[frame["split"] == "test"]
    return [piece for part in parts for piece in (part.drop(columns=[target, "split"]), part[target])]


def fitted(name, *data, **options):
    with timed() as clock:
        model = tellwhy.fit(*data, **options)
    show(f"fit {name}", cpu=clock.cpu)
    return model


def report(audit, score):
    for name, entry in audit["explanations"].items():
        show(
            name,
            kept=entry["kept_units"]["value"],
            **{key: (entry[key] or {}).get(score) for key in ("own_full", "own", "evaluated")},
            fixed=entry["controls"]["fixed"][score],
            over_fixed=entry["versus"]["fixed"][score],
            agreement=entry.get("fidelity", {}).get("evaluated", {}).get("agreement"),
            leak=entry["mask_leak"],
            replay=entry["replay"],
            verdicts=entry["verdicts"],
        )


def adult():
    frame = table("adult.csv.gz")
    x, y, x_test, y_test = divided(frame, "income")
    boosted = HistGradientBoostingClassifier(random_state=0).fit(x, y)
    show("boosting", auroc=roc_auc_score(y_test, boosted.predict_proba(x_test)[:, 1]))
    models = [fitted(method, frame, method=method, keep=4, **INCOME) for method in ("stepwise", "realx")]
    with timed() as clock:
        audit = tellwhy.audit(frame, models)
    show("audit", cpu=clock.cpu, rows=audit["rows"], full=audit["full"]["auroc"])
    report(audit, "auroc")
    audit.save(WORK / "adult")


def housing():
    frame, target = table("housing.csv.gz"), "median_house_value"
    if "split" not in frame:
        frame["split"] = np.where(np.random.default_rng(0).random(len(frame)) < 0.2, "test", "train")
    x, y, x_test, y_test = divided(frame, target)
    show("boosting", r2=r2_score(y_test, HistGradientBoostingRegressor(random_state=0).fit(x, y).predict(x_test)))
    audit = tellwhy.audit(frame, fitted("stepwise", frame, target=target, split="split", keep=4))
    report(audit, "r2")
    audit.save(WORK / "housing")


def classes(name, target):
    frame = table(f"{name}.csv.gz")
    x, y, x_test, y_test = divided(frame, target)
    show("boosting", accuracy=HistGradientBoostingClassifier(random_state=0).fit(x, y).score(x_test, y_test))
    model = fitted(name, frame, target=target, split="split", task="classification", keep=4)
    sizes = {keep: model.explain(x_test, keep=keep) for keep in range(1, 5)}
    right = {keep: np.mean([row["prediction"] for row in rows] == y_test) for keep, rows in sizes.items()}
    show("cut at explain", accuracy=right, distinct=len(np.unique(sizes[4].masks(), axis=0)))
    report(tellwhy.audit(frame, model), "accuracy")


def letter():
    classes("letter", "letter")


def covertype():
    classes("covertype", "Cover_Type")


def small():
    """Four seeds on the same 350 rows. The overlap is the share of two seeds' evidence that they have in common."""
    rng = np.random.default_rng(1)
    made = rng.normal(size=(3000, 20))
    sets = {
        "breast cancer": load_breast_cancer(return_X_y=True),
        "twenty small effects": (made, made @ rng.normal(0, 0.7, 20) + rng.logistic(size=len(made)) > 0),
    }
    for name, (x, y) in sets.items():
        learnt, held = np.split(rng.permutation(len(y)), [350])
        peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", max_iter=500))
        models = [tellwhy.fit(x[learnt], y[learnt], keep=4, holdout=0, seed=seed) for seed in range(4)]
        masks = [model.explain(x[held]).masks() for model in models]
        show(
            name,
            logistic=np.mean(peer.fit(x[learnt], y[learnt]).predict(x[held]) == y[held]),
            whole=np.mean([model.predict(x[held], full=True) == y[held] for model in models]),
            own=np.mean([model.predict(x[held]) == y[held] for model in models]),
            overlap=np.mean([(a & b).sum(1) / (a | b).sum(1) for a, b in combinations(masks, 2)]),
        )


def xgboost():
    import shap
    from xgboost import XGBClassifier

    frame = table("adult.csv.gz")
    x, y, x_test, y_test = divided(frame, "income")
    approved = XGBClassifier(enable_categorical=True).fit(x, y.cat.codes)
    show("xgboost", auroc=roc_auc_score(y_test, approved.predict_proba(x_test)[:, 1]))
    models = [
        fitted(method, frame, teacher=approved, method=method, keep=4, **INCOME) for method in ("stepwise", "realx")
    ]
    audit = tellwhy.audit(frame, models, scores={"treeshap": shap.TreeExplainer(approved)(x_test)})
    report(audit, "auroc")
    audit.save(WORK / "adult-xgboost")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adult, housing, xgboost, letter, covertype, small)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
