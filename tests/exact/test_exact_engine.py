"""The mathematics on generated forests, and what the explainer promises for every model."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from exact.exact_checks import check, frame, numbers, shapley_by_definition
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from tellwhy.direct.exact import Unsupported, engine, exact_explainer, links
from tellwhy.direct.exact.trees import terms
from tellwhy.direct.exact.trees.forest import Tree, build_forest
from tellwhy.direct.exact.trees.shapley import TreeShapley

# With these limits, terms have tables, stored patterns, neither, or some of each.
LIMITS = [(10**7, 10**6), (0, 10**6), (0, 0), (2000, 500)]


@pytest.fixture(params=LIMITS, ids=str)
def limits(request, monkeypatch):
    monkeypatch.setattr(terms, "TABLE_ENTRIES", request.param[0])
    monkeypatch.setattr(terms, "STORED_PATTERNS", request.param[1])


def random_tree(random, columns, splits, outputs):
    """A tree that tests small integers, so that many values lie on thresholds and some paths are contradictory."""
    left = np.full(2 * splits + 1, -1)
    for made in range(splits):
        left[random.choice(np.flatnonzero(left[: 2 * made + 1] < 0)[-4:])] = 2 * made + 1
    size = len(left)
    categories = {n: np.flatnonzero(random.random(10) < 0.5) for n in np.flatnonzero(left > 0) if random.random() < 0.2}
    tests = random.integers(0, columns, size), random.integers(0, 3, size), random.random(size) < 0.5
    value = random.normal(size=(size, outputs)) * (random.random((size, outputs)) < 0.8)
    return Tree(left, left + 1, *tests, value, 0, categories)


@pytest.mark.parametrize("seed", range(6))
def test_generated_forests_have_the_shapley_values(seed, limits):
    random = np.random.default_rng(seed)
    outputs = 1 + 2 * (seed % 2)
    trees = [random_tree(random, 10, splits, outputs) for splits in (0, 1, 1, 3, 8, 30, 40)]
    forest, columns = build_forest(trees, np.ones(outputs), links.VALUE)
    table = random.choice([0, 1, 2, 3, np.nan], (50, len(columns)))
    players = np.arange(len(columns)) if seed < 3 else random.permutation(len(columns)) % 5
    shapley = TreeShapley(forest, table[:40], players, players.max() + 1)
    found = shapley(table[40:], 1)
    np.testing.assert_array_equal(np.concatenate([shapley(row[None], 1) for row in table[40:]]), found)
    np.testing.assert_allclose(found, shapley_by_definition(forest.output, table[40:], table[:40], players), atol=1e-11)


def test_a_wide_path_shares_its_value_equally():
    def explain(width):
        table = np.vstack([np.ones(width), 1 - np.eye(width)])
        model = DecisionTreeRegressor(random_state=0).fit(table, table.min(axis=1))
        return exact_explainer(model, np.zeros((20, width))).attributions(table[:1])

    np.testing.assert_allclose(explain(62), 1 / 62)
    with pytest.raises(Unsupported, match="more than 62 different columns"):
        explain(63)


def test_results_do_not_depend_on_batches_threads_or_pickling(limits, monkeypatch):
    table, target = numbers(3, rows=600)
    model = RandomForestClassifier(3, random_state=0).fit(table, target)
    explainer = exact_explainer(model, table[:50], threads=1)
    expected = explainer.attributions(table)
    np.testing.assert_array_equal(explainer.attributions(table[7:8]), expected[7:8])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(explainer)).attributions(table), expected)
    monkeypatch.setattr(engine, "BATCH_CELLS", 1)
    np.testing.assert_array_equal(exact_explainer(model, table[:50], threads=2).attributions(table), expected)
    assert explainer.attributions(table[:0]).shape == (0, 4, 3)


@pytest.mark.parametrize("model", [DecisionTreeRegressor(random_state=0), Ridge()])
def test_ignored_columns_and_groups(model):
    table, target = numbers(0, missing=False)
    model.fit(table * [1, 0, 1, 1], target)
    assert not check(model, table, "value").attributions(table)[:, 1].any()
    grouped = check(model, table, "value", groups=[1, 2, 0, 1]).attributions(table)
    np.testing.assert_array_equal(exact_explainer(model, table[:20], [7, 90, -1, 7]).attributions(table), grouped)


def test_wrong_input():
    table, target = frame(0)
    table = table[["amount", "size"]].fillna(0)
    model = Ridge().fit(table, target)
    with pytest.raises(ValueError, match="same columns"):
        exact_explainer(model, table).attributions(table[["size", "amount"]])
    with pytest.raises(ValueError, match="one integer for each"):
        exact_explainer(model, table, [0])
    for other, background in [(len, table), (DecisionTreeRegressor(), table), (model, ["text"]), (model, table[:0])]:
        with pytest.raises(Unsupported):
            exact_explainer(other, background)
    with pytest.raises(Unsupported, match="several targets"):
        exact_explainer(Ridge().fit(table, table), table)


def test_a_linear_model_imports_no_other_library():
    script = """
import sys, numpy, sklearn.linear_model
from tellwhy.direct.exact import exact_explainer
table = numpy.eye(3)
exact_explainer(sklearn.linear_model.Ridge().fit(table, [1, 2, 3]), table).attributions(table)
assert not {"torch", "numba", "xgboost", "lightgbm", "catboost"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
