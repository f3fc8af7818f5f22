"""Find reasons for an XGBoost model's predictions, and audit them beside a surrogate's and TreeSHAP's.

    python examples/xgboost_model.py [DATA.csv TARGET]

It needs xgboost and shap. With no arguments it uses scikit-learn's breast cancer measurements.
"""

import sys

import numpy as np
import pandas as pd
import shap
from sklearn.datasets import load_breast_cancer
from xgboost import XGBClassifier

import tellwhy

if sys.argv[1:]:
    x = pd.read_csv(sys.argv[1])
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    y = x.pop(sys.argv[2]).astype("category").cat.codes
else:
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)

# The audit must score rows that the approved model never saw, so both get the same split.
held = np.random.default_rng(0).random(len(x)) < 0.3
split = np.where(held, "test", "train")
approved = XGBClassifier(enable_categorical=True).fit(x[~held], y[~held])

reasons = tellwhy.explain(x[held], approved, background=x[~held], change=True)
reasons.save("xgboost-reasons.html")
print(reasons[0]["sentence"])

stand_in = tellwhy.fit(x, y, teacher=approved, split=split, keep=4)
others = {"masks": {"reasons": reasons}, "scores": {"treeshap": shap.TreeExplainer(approved)(x[held])}}
audit = tellwhy.audit(x, stand_in, y=y, split=split, **others)
audit.save("xgboost-audit")
for name, findings in audit["explanations"].items():
    size, holds = findings["kept_units"]["value"], findings["holds"]["value"]
    print(f"{name}: on {size:.1f} columns, XGBoost's own decision holds in {holds:.0%} of trials")
