"""The scikit-learn estimators."""

import pickle
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import tellwhy
from tellwhy import EvidenceClassifier, EvidenceRegressor, InputError

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A repeated row changes the random draws of validation rows and batches, so it only approximates a weight."
    )
}
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(RNG.random(300) < 0.1, np.nan, RNG.normal(size=300)),
        "colour": pd.Categorical(RNG.choice(["red", "green", "blue"], 300)),
        "note": RNG.choice(["this", "that", None], 300),
        "count": pd.array(RNG.choice([1, 2, 3, None], 300), "Int64"),
    },
    index=RNG.permutation(300),
)
RED = (FRAME["colour"] == "red").rename("red")


@parametrize_with_checks(
    [EvidenceClassifier(keep=1, epochs=1), EvidenceRegressor(keep=1, epochs=1)],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    needs_a_good_score = check.func.__name__ in ("check_classifiers_train", "check_regressors_train")
    check(clone(estimator).set_params(keep=2, epochs=3) if needs_a_good_score else estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("EvidenceClassifier", EvidenceClassifier(keep=1, epochs=1))


def test_a_frame_of_categories_and_blanks_is_explained_quietly(said, tmp_path):
    fitted = EvidenceClassifier(keep=1, epochs=5).fit(FRAME, RED)
    assert fitted.score(FRAME, RED) == 1
    assert ["gives the target away" in message for message in said] == [True], "warnings alone get through"
    assert fitted.explain(FRAME).summary().index.tolist() == ["colour"]
    assert fitted.model_.facts.test == 0
    joblib.dump(fitted, tmp_path / "fitted.joblib")
    fitted.model_.save(tmp_path / "fitted.tellwhy")
    for copy in joblib.load(tmp_path / "fitted.joblib"), tellwhy.load(tmp_path / "fitted.tellwhy"):
        assert list(copy.explain(FRAME)) == list(fitted.explain(FRAME))
    EvidenceClassifier(keep=1, epochs=1, verbose=True).fit(FRAME, RED)
    assert any(line.startswith("Rows:") for line in said)


def test_labels_are_taken_exactly_as_they_are():
    labels = FRAME["colour"].map({"red": "NA", "green": "a", "blue": "A"}).astype(str)
    fitted = EvidenceClassifier(keep=1, epochs=5).fit(FRAME, labels)
    assert fitted.classes_.tolist() == ["A", "NA", "a"]
    assert [row["prediction"] for row in fitted.explain(FRAME)] == fitted.predict(FRAME).tolist() == labels.tolist()


@pytest.mark.slow
def test_weights_move_the_prediction():
    x, y = np.random.default_rng(1).normal(size=(400, 1)), np.arange(400) % 2
    weights = np.where(y == 1, 9, 1)
    assert EvidenceClassifier(keep=1, epochs=5).fit(x, y, weights).predict_proba(x)[:, 1].mean() > 0.8
    assert EvidenceRegressor(keep=1, epochs=5).fit(x, y, weights).predict(x).mean() > 0.8
    with pytest.raises(InputError, match="negative"):
        EvidenceRegressor().fit(x, y, -weights)


@pytest.mark.slow
def test_pipelines_cross_validation_and_search():
    x = np.random.default_rng(2).normal(size=(300, 3))
    y = 1e9 + x[:, 0] + x[:, 1]
    steps = make_pipeline(StandardScaler(), EvidenceRegressor(epochs=6))
    search = GridSearchCV(steps, {"evidenceregressor__keep": [1, 2]}, cv=2, refit=False).fit(x, y)
    assert search.best_params_ == {"evidenceregressor__keep": 2} and search.best_score_ > 0.8
    assert cross_val_score(EvidenceClassifier(keep=1, epochs=20), FRAME, RED, cv=2, scoring="roc_auc").min() > 0.95


def test_a_fitted_estimator_is_audited_on_new_rows():
    labels = np.where(RED, "red", "not")
    fitted = EvidenceClassifier(keep=1, epochs=5).fit(FRAME[:200], labels[:200])
    found = tellwhy.audit(FRAME[:200], fitted, y=labels[:200], test=(FRAME[200:], labels[200:]), epochs=1)
    assert found["explanations"]["stepwise"]["own"]["accuracy"]["value"] == 1


def test_a_pickle_names_no_class_but_the_estimator_and_its_model():
    fitted = EvidenceClassifier(keep=1, epochs=1).fit(np.eye(12), np.arange(12) % 2)
    assert set(re.findall(rb"tellwhy[.\w]+", pickle.dumps(fitted, 2))) == {
        b"tellwhy.fitted.estimators",
        b"tellwhy.fitted.model",
    }
