"""Adult and Housing beside gradient boosting, and the evidence for an XGBoost model beside TreeSHAP's.

python benchmarks/tables.py [adult] [housing] [xgboost] [budgets]
"""

import sys

import numpy as np
import pandas as pd
from harness import DATA, WORK, show, timed
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score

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


def budgets():
    """One fit with six columns, cut to fewer at explain, against the best fixed mask of each size."""
    frame = table("adult.csv.gz")
    model = tellwhy.fit(frame, keep=6, **INCOME)
    test = frame[frame["split"] == "test"]
    masks = {str(keep): model.explain(test, keep=keep).masks() for keep in range(1, 6)}
    for keep, entry in tellwhy.audit(frame, model, masks=masks)["explanations"].items():
        show(f"keep {keep}", evaluated=entry["evaluated"]["auroc"], over_fixed=entry["versus"]["fixed"]["auroc"])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adult, housing, xgboost, budgets)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
