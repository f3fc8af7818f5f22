"""A classifier's ``predict`` is called beside ``predict_proba`` only where the two could disagree."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import tellwhy

X = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=list("abc"))
Y = np.where(X.a + 0.5 * X.b + np.random.default_rng(1).normal(size=1000) > 0, "yes", "no")


def test_rows_cost_one_call_unless_their_probabilities_tie(monkeypatch):
    model = LogisticRegression(fit_intercept=False).fit(X, Y)
    rows = pd.DataFrame({"a": [1.0, -1.0, 1e-20], "b": 0.0, "c": 0.0})
    explainer, predict, calls = tellwhy.Explainer(model, X), LogisticRegression.predict, []
    monkeypatch.setattr(LogisticRegression, "predict", lambda *given: calls.append(1) or predict(*given))
    assert [one["prediction"] for one in explainer.explain(rows[:2])] == ["yes", "no"] and not calls
    assert model.predict_proba(rows[2:]).tolist() == [[0.5, 0.5]]
    assert explainer.explain(rows[2:])[0]["prediction"] == "yes" and calls


class Strict(Pipeline):
    def predict(self, rows):
        return np.where(self.predict_proba(rows)[:, 1] > 0.8, "yes", "no")


def with_replaced_predict():
    model = LogisticRegression().fit(X, Y)
    model.predict = lambda rows: Strict.predict(model, rows)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: Strict([("model", LogisticRegression())]).fit(X, Y),
        with_replaced_predict,
        lambda: FixedThresholdClassifier(FrozenEstimator(LogisticRegression().fit(X, Y)), threshold=0.8).fit(X, Y),
        lambda: TunedThresholdClassifierCV(
            make_pipeline(StandardScaler(), LogisticRegression()), thresholds=[0.8, 0.9]
        ).fit(X, Y),
    ],
)
def test_a_threshold_around_a_readable_model_decides_and_leaves_attributions_exact(build):
    model = build()
    rows = X[(model.predict(X) == "no") & (model.predict_proba(X)[:, 1] > 0.7)][:4]
    for (_, row), record in zip(rows.iterrows(), tellwhy.explain(rows, model, background=X), strict=True):
        kept = X.assign(**{entry["unit"]: row[entry["unit"]] for entry in record["evidence"]})
        assert record["prediction"] == "no" and "standard_errors" not in record
        assert (model.predict(kept) == "no").mean() == pytest.approx(record["holds"], abs=0.04) and record["held"]
