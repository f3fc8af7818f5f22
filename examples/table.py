"""Predict from a CSV with at most three columns for each row, and audit that evidence.

    python examples/table.py [DATA.csv TARGET]

With no arguments it uses scikit-learn's breast cancer measurements.
"""

import sys

from sklearn.datasets import load_breast_cancer

import tellwhy

if sys.argv[1:]:
    data, target = sys.argv[1:]
else:
    tumours, target = load_breast_cancer(as_frame=True), "diagnosis"
    data = tumours.data.assign(diagnosis=tumours.target_names[tumours.target])

model = tellwhy.fit(data, target=target, keep=3)
model.save("table.tellwhy")

explanations = model.explain(data)
print(explanations[0])
print(explanations.summary())
explanations.save("table.html")

audit = tellwhy.audit(data, model)
audit.save("table-audit")
print(audit)
