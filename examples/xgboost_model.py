"""Find the evidence for an XGBoost model's predictions, and audit it beside TreeSHAP's top columns.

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

model = tellwhy.fit(x, y, teacher=approved, split=split, keep=4)
print(model.explain(x[held], full=True)[0])

audit = tellwhy.audit(x, model, y=y, split=split, scores={"treeshap": shap.TreeExplainer(approved)(x[held])})
audit.save("xgboost-audit")
print(audit)
for name, findings in audit["explanations"].items():
    print(f"{name} agrees with XGBoost on {findings['fidelity']['evaluated']['agreement']['value']:.1%} of the rows")
