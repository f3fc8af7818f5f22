"""Each library's trees: the explainer predicts what the model predicts, and its values are the Shapley values."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars
import pytest
import xgboost
from exact.exact_checks import check, frame, numbers, own_prediction
from scipy import sparse
from sklearn import ensemble, tree

from tellwhy.direct.exact import Unsupported, exact_explainer


def xgb(task, **options):
    kind = xgboost.XGBClassifier if task else xgboost.XGBRegressor
    return kind(**{"n_estimators": 8, "max_depth": 4, "n_jobs": 1} | options)


def lgb(task, **options):
    kind = lightgbm.LGBMClassifier if task else lightgbm.LGBMRegressor
    small = {"n_estimators": 8, "min_child_samples": 5, "min_data_per_group": 5, "cat_smooth": 1}
    return kind(**small | {"n_jobs": 1, "verbose": -1} | options)


def cat(task, **options):
    kind = catboost.CatBoostClassifier if task else catboost.CatBoostRegressor
    return kind(
        **{"iterations": 8, "depth": 4, "thread_count": 1, "silent": True, "allow_writing_files": False} | options
    )


def hist(task, **options):
    kind = ensemble.HistGradientBoostingClassifier if task else ensemble.HistGradientBoostingRegressor
    return kind(**{"max_iter": 8, "min_samples_leaf": 5, "random_state": 0} | options)


def boosting(task, **options):
    kind = ensemble.GradientBoostingClassifier if task else ensemble.GradientBoostingRegressor
    return kind(**{"n_estimators": 8, "random_state": 0} | options)


def decision_tree(task):
    return (tree.DecisionTreeClassifier if task else tree.DecisionTreeRegressor)(random_state=0)


def forest(task):
    return (ensemble.RandomForestClassifier if task else ensemble.RandomForestRegressor)(4, random_state=0)


def extra_trees(task):
    return (ensemble.ExtraTreesClassifier if task else ensemble.ExtraTreesRegressor)(4, random_state=0)


def scale_of(make, task):
    return "value" if not task else "probability" if make in (decision_tree, forest, extra_trees) else "log-odds"


def on_thresholds(engine, table):
    """Rows whose numbers lie on the forest's thresholds, or one float32 or float64 step to either side of them."""
    splits, random = engine.form.splits, np.random.default_rng(0)
    rows = np.tile(table, (4, 1))
    for feature in range(table.shape[1]):
        cuts = splits.threshold[(splits.feature == feature) & (np.abs(splits.threshold) < 1e30)]
        steps = [np.nextafter(cuts.astype(kind), kind(to)) for kind in (np.float32, np.float64) for to in (-9, 9)]
        rows[:, feature] = random.choice(np.concatenate([cuts, cuts.astype(np.float32), *steps]), len(rows))
    return rows


@pytest.mark.parametrize("task", [0, 2, 3])
@pytest.mark.parametrize("make", [xgb, lgb, cat, hist, boosting, decision_tree, forest, extra_trees])
def test_numbers_with_missing_values_and_on_thresholds(make, task):
    table, target = numbers(task, missing=make is not boosting)
    model = make(task).fit(table, target)
    if make is not boosting:
        table[::7, 3] = np.nan  # This column had no missing values in training.
    engine = check(model, table, scale_of(make, task))
    assert engine.base.shape == (3 if task == 3 else 1,)
    check(model, on_thresholds(engine, table), engine.scale)


@pytest.mark.parametrize(
    ("model", "task", "scale"),
    [
        (xgb(0, objective="count:poisson"), 0, "log-value"),
        (xgb(0, objective="reg:tweedie"), 0, "log-value"),
        (xgb(0, objective="reg:absoluteerror"), 0, "value"),
        (xgb(0, objective="reg:logistic"), 2, "log-odds"),
        (xgb(3, objective="multi:softmax", num_parallel_tree=2, subsample=0.7), 3, "log-odds"),
        (xgb(2, objective="multi:softprob", num_class=2), 2, "log-odds"),
        (xgb(2, booster="dart", rate_drop=0.5), 2, "log-odds"),
        (xgb(2, tree_method="exact", gamma=2), 2, "log-odds"),
        (xgb(2, missing=0.1), 2, "log-odds"),
        (lgb(0, objective="poisson"), 0, "log-value"),
        (lgb(0, objective="quantile"), 0, "value"),
        (lgb(0, objective="cross_entropy"), 2, "log-odds"),
        (lgb(2, sigmoid=0.7), 2, "log-odds"),
        (lgb(3, objective="multiclassova"), 3, "log-odds"),
        (lgb(3, boosting_type="rf", subsample=0.6, subsample_freq=1), 3, "log-odds"),
        (lgb(2, boosting_type="dart"), 2, "log-odds"),
        (lgb(2, zero_as_missing=True), 2, "log-odds"),
        (lgb(2, use_missing=False), 2, "log-odds"),
        (cat(0, loss_function="Poisson"), 0, "log-value"),
        (cat(2, nan_mode="Max"), 2, "log-odds"),
        (cat(2, loss_function="MultiClass"), 2, "log-odds"),
        (cat(3, loss_function="MultiClassOneVsAll"), 3, "log-odds"),
        (cat(3, grow_policy="Lossguide"), 3, "log-odds"),
        (hist(0, loss="gamma"), 0, "log-value"),
        (boosting(2, loss="exponential"), 2, "log-odds"),
        (boosting(3, init="zero"), 3, "log-odds"),
    ],
)
def test_objectives_and_options(model, task, scale):
    table, target = numbers(task, missing=not isinstance(model, ensemble.GradientBoostingClassifier))
    check(model.fit(table, target), table, scale)


@pytest.mark.parametrize("task", [0, 3])
@pytest.mark.parametrize(
    ("make", "options"), [(xgb, {"enable_categorical": True}), (lgb, {}), (hist, {})], ids=["xgb", "lgb", "hist"]
)
def test_native_categories_in_any_order(make, options, task):
    table, target = frame(task)
    model = make(task, **options).fit(table, target)
    engine = check(model, table, scale_of(make, task))
    assert (engine.form.splits.set_start >= 0).any()
    other = table.assign(word=table["word"].cat.set_categories(["pear", "lime", "apple"] + ["new"] * (make is not xgb)))
    other.iloc[::5, 1] = other["word"].cat.categories[-1]
    engine = pickle.loads(pickle.dumps(engine))
    np.testing.assert_allclose(engine.predict(other), own_prediction(model, other), atol=1e-5)


def test_xgboost_categories_beyond_ascii():
    table, target = frame(2)
    table["word"] = table["word"].cat.rename_categories({"apple": "äpfel", "fig": "无花果"})
    check(xgb(2, enable_categorical=True).fit(table, target), table, "log-odds")


@pytest.mark.parametrize(("make", "options"), [(lgb, {}), (hist, {"categorical_features": [2]})])
def test_categories_as_codes_in_an_array(make, options):
    table, target = numbers(2)
    table[:, 2] = np.abs(table[:, 2] * 20).round()
    model = make(2, **options).fit(table, target, **{"categorical_feature": [2]} if make is lgb else {})
    table[::9, 2], table[1::9, 2], table[2::9, 2] = 500, -3, np.nan
    check(model, table, "log-odds")


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_catboost_one_hot_categories(policy):
    table, target = frame(2)
    table = table.assign(word=table["word"].astype(object).fillna("näh"), code=table["code"].astype(int))
    table["flag"] = target == (np.arange(len(target)) % 5 > 0)
    model = cat(2, cat_features=["word", "code", "flag"], one_hot_max_size=10, grow_policy=policy, iterations=20)
    model.fit(table, target)
    table.iloc[22, 1] = "unseen"
    check(model, table[["size", "word", "amount", "code", "flag"]], "log-odds")
    engine = check(model, table, "log-odds")
    table.iloc[23, 1] = "unseen too"
    np.testing.assert_allclose(pickle.loads(pickle.dumps(engine)).predict(table), model.predict_proba(table))


def test_early_stopping_follows_each_predict():
    table, target = numbers(3)
    train, held_out = (table[:150], target[:150]), (table[150:], target[150:])
    model = xgb(3, n_estimators=40, learning_rate=1, early_stopping_rounds=3)
    model.fit(*train, eval_set=[held_out], verbose=False)
    booster = model.get_booster()
    stopped, whole = check(model, table, "log-odds"), check(booster, table, "log-odds", booster.inplace_predict)
    assert len(stopped.form.roots) < len(whole.form.roots)

    options = {"objective": "multiclass", "num_class": 3, "learning_rate": 1, "early_stopping_round": 3, "verbose": -1}
    valid = [lightgbm.Dataset(*held_out)]
    booster = lightgbm.train(options, lightgbm.Dataset(*train), valid_sets=valid, keep_training_booster=True)
    assert len(check(booster, table, "log-odds").form.roots) < booster.num_trees()

    check(cat(3, iterations=40, learning_rate=1).fit(*train, eval_set=held_out), table, "log-odds")
    check(hist(3, max_iter=40, learning_rate=1, early_stopping=True, n_iter_no_change=2).fit(*train), table, "log-odds")


@pytest.mark.parametrize("make", [xgb, lgb, cat, forest])
def test_sparse_matrices(make):
    table, target = numbers(2, missing=False)
    table = sparse.csr_matrix(np.where(np.abs(table) < 0.5, 0, table))
    table.data[::11] = 0  # For XGBoost a stored zero is a number, and an absent entry is missing.
    model = make(2).fit(table.copy(), target)
    engine = check(model, table, scale_of(make, 2))
    np.testing.assert_array_equal(engine.attributions(table.tocsc()), engine.attributions(sparse.coo_array(table)))


@pytest.mark.parametrize("make", [xgb, lgb, cat, hist, forest])
@pytest.mark.parametrize("kind", ["polars", "nullable", "large integers"])
def test_other_containers(make, kind):
    table, target = numbers(2, missing=kind != "large integers")
    if kind == "polars":
        table = polars.DataFrame(table, schema=list("abcd"), nan_to_null=True)
    elif kind == "nullable":
        table = pd.DataFrame(table * 10, columns=list("abcd")).round().astype({"c": "Int64", "d": "Float64"})
    else:
        table = (table * 10).astype(np.int64) + 2**25
    check(make(2).fit(table, target), table, scale_of(make, 2))


@pytest.mark.parametrize(("make", "options"), [(xgb, {"enable_categorical": True}), (hist, {})])
def test_polars_categories(make, options):
    table, target = frame(2)
    table = polars.from_pandas(table.drop(columns="code"))
    check(make(2, **options).fit(table, target), table, "log-odds")


@pytest.mark.parametrize("make", [xgb, lgb, forest])
def test_agreement_with_shap(make):
    import shap

    table = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    model = make(0).fit(table, table[:, 0] * table[:, 1] + np.abs(table[:, 2:]).sum(axis=1))
    rows = np.random.default_rng(1).normal(size=(70, 6)).astype(np.float32)
    expected = shap.TreeExplainer(model, rows[:50]).shap_values(rows[50:])
    np.testing.assert_allclose(exact_explainer(model, rows[:50]).attributions(rows[50:])[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("model", [xgb(0, gamma=1e9), lgb(0, min_child_samples=500), hist(0, min_samples_leaf=500)])
def test_trees_without_splits(model):
    table, target = numbers(0)
    engine = exact_explainer(model.fit(table, target), table[:20])
    np.testing.assert_allclose(engine.predict(table)[:, 0], model.predict(table), rtol=1e-6)
    assert not engine.attributions(table).any()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (xgboost.XGBRegressor(booster="gblinear", n_estimators=2), "linear booster"),
        (xgb(0, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]), "several targets"),
        (xgb(3, multi_strategy="multi_output_tree"), "multi_output_tree"),
        (lgb(0, linear_tree=True), "linear trees"),
        (lgb(0, reg_sqrt=True), "regression sqrt"),
        (boosting(0, init=tree.DecisionTreeRegressor(max_depth=1)), "init="),
        (ensemble.AdaBoostRegressor(n_estimators=2), "AdaBoostRegressor is not one of"),
    ],
)
def test_unsupported_models_say_why(model, reason):
    table, target = numbers(3, missing=False)
    with pytest.raises(Unsupported, match=reason):
        exact_explainer(model.fit(table, target), table[:20])


def test_catboost_target_statistics_are_unsupported():
    table, target = frame(2)
    table = table[["amount", "code"]]
    with pytest.raises(Unsupported, match="one_hot_max_size"):
        exact_explainer(cat(2, cat_features=["code"], one_hot_max_size=2).fit(table, target), table[:20])
