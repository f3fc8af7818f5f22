"""Linear models, and pipelines whose features are traced back to input columns."""

import pickle

import numpy as np
import pandas as pd
import polars
import pytest
import xgboost
from exact.exact_checks import check, frame, numbers
from scipy import sparse
from sklearn import linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from tellwhy.direct.exact import Unsupported, exact_explainer

FINAL = {
    "linear": (linear_model.LogisticRegression, "log-odds"),
    "forest": (lambda: RandomForestClassifier(5, random_state=0), "probability"),
    "xgboost": (lambda: xgboost.XGBClassifier(n_estimators=8, n_jobs=1), "log-odds"),
}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, pd.DataFrame])
@pytest.mark.parametrize(
    ("model", "task", "scale"),
    [
        (linear_model.LinearRegression(fit_intercept=False), 0, "value"),
        (linear_model.Lasso(0.02), 0, "value"),
        (linear_model.PoissonRegressor(), 0, "log-value"),
        (linear_model.LogisticRegression(), 2, "log-odds"),
        (linear_model.LogisticRegression(), 3, "log-odds"),
        (linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0), 3, "log-odds"),
        (linear_model.RidgeClassifier(), 3, "score"),
        (svm.LinearSVC(), 2, "score"),
        (svm.SVC(kernel="linear"), 2, "score"),
    ],
)
def test_linear_models(model, task, scale, container):
    table, target = numbers(task, missing=False)
    table = container(table)
    check(model.fit(table, target), table, scale)


@pytest.mark.parametrize("final", FINAL)
@pytest.mark.parametrize(
    ("encoder", "sparse_threshold"),
    [
        (OneHotEncoder(handle_unknown="ignore"), 0),
        (OneHotEncoder(drop="first"), 1),
        (preprocessing.OrdinalEncoder(encoded_missing_value=-1), 0),
        (preprocessing.TargetEncoder(), 0),
    ],
)
def test_steps_that_act_column_by_column(encoder, sparse_threshold, final):
    table, target = frame(2)
    numeric = make_pipeline(SimpleImputer(add_indicator=True), FunctionTransformer(np.tanh), StandardScaler())
    steps = (encoder, ["code", "word"]), (numeric, ["size", "amount"]), (preprocessing.SplineTransformer(), ["size"])
    columns = make_column_transformer(*steps, sparse_threshold=sparse_threshold)
    make, scale = FINAL[final]
    check(make_pipeline(columns, "passthrough", SelectKBest(k=9), make()).fit(table, target), table, scale)


@pytest.mark.parametrize("final", FINAL)
@pytest.mark.parametrize("named", [True, False])
def test_features_that_are_constant_in_the_background(final, named):
    """The background lacks three words, any missing amount, and all but one code."""
    table, target = frame(2, rows=1000)
    steps = (OneHotEncoder(), ["word", "code"]), (SimpleImputer(add_indicator=True), ["amount", "size"])
    unnamed = [] if named else [FunctionTransformer(abs)]
    make, scale = FINAL[final]
    model = make_pipeline(make_column_transformer(*steps), *unnamed, make()).fit(table, target)
    plain = table[table["word"].isin(["fig", "lime"]) & table["amount"].notna() & (table["code"] == 5)]
    rows = pd.concat([table[table["amount"].isna()][:4], table[:8]])
    check(model, plain, scale, rows=rows)

    engine = exact_explainer(model, plain[:20])
    guessed = engine.players
    one_by_one = np.concatenate([engine.attributions(rows[i : i + 1]) for i in range(len(rows))])
    np.testing.assert_allclose(one_by_one, exact_explainer(model, plain[:20]).attributions(rows), atol=1e-12)
    assert (engine.players == guessed).all() == named


def test_a_model_that_uses_no_column():
    table, target = numbers(0, missing=False)
    engine = exact_explainer(make_pipeline(StandardScaler(), linear_model.Lasso(99)).fit(table, target), table[:20])
    np.testing.assert_allclose(engine.output(table), target.mean())
    np.testing.assert_array_equal(engine.attributions(table), np.zeros((300, 4, 1)))


def test_searches_and_nested_pipelines():
    table, target = numbers(3)
    inner = GridSearchCV(make_pipeline(StandardScaler(), FINAL["linear"][0]()), {"logisticregression__C": [1, 9]}, cv=2)
    outer = GridSearchCV(make_pipeline(SimpleImputer(), inner), {"simpleimputer__strategy": ["mean"]}, cv=2)
    engine = check(outer.fit(table, target), table, "log-odds")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine)).attributions(table), engine.attributions(table))


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_frames_between_the_steps(output):
    table, target = frame(2)
    table = table.drop(columns="code").astype({"word": str})
    columns = make_column_transformer((OneHotEncoder(sparse_output=False), ["word"]), remainder="passthrough")
    table = polars.from_pandas(table) if output == "polars" else table
    model = make_pipeline(columns.set_output(transform=output), FINAL["xgboost"][0]())
    check(model.fit(table, target), table, "log-odds")


def test_steps_that_work_in_place_leave_the_tables_alone():
    table, target = numbers(2, missing=False)
    model = make_pipeline(StandardScaler(copy=False), linear_model.LogisticRegression()).fit(table.copy(), target)
    before = table.copy()
    exact_explainer(model, table[:20]).attributions(table)
    np.testing.assert_array_equal(table, before)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (make_pipeline(SimpleImputer(), PCA(2)), "combines several columns"),
        (make_pipeline(SimpleImputer(), preprocessing.PolynomialFeatures()), "combines several columns"),
        (make_pipeline(SimpleImputer(), preprocessing.Normalizer()), "combines several columns"),
        (KNNImputer(), "combines several columns"),
        (FunctionTransformer(lambda x: np.nan_to_num(x - np.nanmean(x, axis=0))), "other rows in its batch"),
    ],
)
def test_steps_that_mix_are_unsupported(step, reason):
    table, target = numbers(2)
    with pytest.raises(Unsupported, match=reason):
        exact_explainer(make_pipeline(step, linear_model.LogisticRegression()).fit(table, target), table[:20])


def test_mixing_that_the_background_hides_is_found_later():
    table, target = numbers(2, missing=False)
    model = make_pipeline(preprocessing.PolynomialFeatures(), linear_model.LogisticRegression()).fit(table, target)
    engine = exact_explainer(model, table[:20] * [1, 0, 0, 0])
    with pytest.raises(Unsupported, match="combines several columns"):
        engine.attributions(table)


@pytest.mark.parametrize("final", FINAL)
def test_a_step_may_mix_the_columns_of_one_group(final):
    table, target = numbers(2, missing=False)
    make, scale = FINAL[final]
    product = FunctionTransformer(lambda x: np.column_stack([x, x[:, 0] * x[:, 2]]))
    check(make_pipeline(product, make()).fit(table, target), table, scale, groups=[1, 0, 1, 2])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (svm.SVC(), "SVC is not one of"),
        (svm.SVC(kernel="linear"), "do not follow from its coefficients"),
        (linear_model.SGDClassifier("modified_huber", random_state=0), "do not follow from its coefficients"),
    ],
)
def test_models_that_only_look_linear(model, reason):
    table, target = numbers(3, missing=False)
    with pytest.raises(Unsupported, match=reason):
        exact_explainer(model.fit(table, target), table[:20])
