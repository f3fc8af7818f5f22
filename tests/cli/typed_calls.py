"""A test that mypy runs, and Python never does: typical calls are accepted, and mistakes are rejected.

If a mistake went unnoticed, its ``type: ignore`` would be unused, which is an error too.
"""

from pathlib import Path
from typing import Any, assert_type

import numpy as np

import tellwhy
from tellwhy.fitted.translation.family import Translator

X: Any = None
model = assert_type(tellwhy.fit("rows.csv", target="churn", keep=4, ignore=["id", 3]), tellwhy.Model)
assert_type(tellwhy.fit(X, X, method="realx", keep="10%", group=np.arange(9), test=(X, X), grid=(8, 16)), tellwhy.Model)
tellwhy.fit(X, type={"zip": "category"}, positive=1, test=Path("test.csv"), weight=[1.0, 2.0], pretrained=Path("w"))
translator = assert_type(tellwhy.fit("pairs.tsv", method="osnmt", pieces=500), Translator)
translator.explain(["a b"], beam=4)
assert_type(model.explain(X, keep=0.1, effects="shapley", full=True), tellwhy.Explanations)
tellwhy.load("model.tellwhy").predict_proba(X)
tellwhy.explain(X, X, background=X, change=True, freeze="age", bound={"income": (0, None)}, holds="90%", output=[0, 1])
explainer = tellwhy.Explainer(X, background=X, threshold=0.12, positive="bad", tie=[["a", "b"]])
explainer.explain(X, change=True, tolerance=5000)
tellwhy.overview(X, X, suspect=(0, 0, 8, 8), subgroup=np.arange(9), calls=5000)
tellwhy.audit(X, model, scores={"shap": X}, keep=3, boxes=Path("boxes.csv"), adversary_lambda=[0.1]).save("audit")
tellwhy.compare(X, methods="realx,l2x", keeps=[1, 5]).models["l2x"].save("model")
tellwhy.study.new(X, model, out="study", keep="10%")
tellwhy.EvidenceClassifier(keep=2).explain(X, keep=1)

tellwhy.explain(X, X, treshold=0.1)  # type: ignore[call-arg]
tellwhy.explain(X, X, threshold="high")  # type: ignore[arg-type]
tellwhy.fit(X, kep=4)  # type: ignore[call-overload]
tellwhy.fit(X, keep=[4])  # type: ignore[call-overload]
tellwhy.fit(X, task="clustering")  # type: ignore[call-overload]
tellwhy.overview(X, X, change=True)  # type: ignore[call-arg]
tellwhy.Explainer(X, seed="0")  # type: ignore[arg-type]
explainer.explain(X, threshold=0.3)  # type: ignore[call-arg]
model.explain(X, beam=4)  # type: ignore[call-arg]
translator.explain(X, keep=4)  # type: ignore[call-arg]
tellwhy.audit(X, model, epoch=1)  # type: ignore[call-arg]
tellwhy.explane(X, X)  # type: ignore[attr-defined]
