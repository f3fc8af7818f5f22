"""What a table's sentence says must be true of the model, and must agree with the record."""

import re

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import tellwhy
from tellwhy.direct.tables.sentences import Fact, categories_in_words, edit_in_words, sentence

RNG = np.random.default_rng(0)
X = pd.DataFrame({"debt": RNG.beta(2, 5, 2000), "income": RNG.lognormal(10.7, 0.6, 2000).round(2)})
RISK = 6 * X.debt - np.log(X.income) + 8.5


def test_a_change_works_as_it_is_printed():
    model = xgboost.XGBClassifier(n_estimators=15, max_depth=3, n_jobs=1).fit(X, RISK > 0)
    found, edited = tellwhy.explain(X[:60], model, background=X, change=True), X[:60].copy()
    for at, record in enumerate(found):
        for name, value in re.findall(r"(\w+) changed from \S+ to ([\d.,]*\d)", record["sentence"]):
            edited.loc[at, name] = float(value.replace(",", ""))
    assert (model.predict(edited) != model.predict(X[:60])).all()


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (0.1, 0.21192609, ("0.1", "0.211927")),
        (0.46913911, 0.21192699, ("0.469139", "0.211926")),
        (151_095.3, 22_528.76, ("151,095.3", "22,528.76")),
        (-3, -1.00000001, ("-3", "-1")),
        (0.5, 2, ("0.5", "2")),
        (None, 0.21192609, ("blank", "0.211927")),
        ("rent", "own", ("rent", "own")),
    ],
)
def test_an_edit_is_never_rounded_back_towards_the_old_value(before, after, words):
    assert edit_in_words(before, after) == words


def test_a_row_that_has_the_wanted_class_is_not_told_that_no_change_was_found():
    model = LogisticRegression().fit(X[["debt"]], X.debt > 0.3)
    rows = pd.DataFrame({"debt": [0.05, 0.6]})
    there, not_yet = tellwhy.explain(rows, model, background=X[["debt"]], change=True, change_to=False, freeze=["debt"])
    assert there["change"] is None and "No allowed change" not in there["sentence"]
    assert not_yet["change"] is None and "No allowed change" in not_yet["sentence"]


@pytest.mark.parametrize("compiled", [True, False])
def test_a_range_that_most_rows_meet_is_not_given_as_the_reason(compiled):
    model = DecisionTreeClassifier().fit(X, (X.debt > 0.4) & (X.income < 80_000))
    row = pd.DataFrame({"debt": [0.55], "income": 61_000.0})
    (record,) = tellwhy.explain(row, model if compiled else lambda rows: model.predict_proba(rows), background=X)
    debt, income = record["evidence"]
    assert income["effect"] > 0 and income["range"][0] is None and (X.income <= income["range"][1]).mean() > 0.7
    assert f"debt (0.55) is {debt['range'][0]} or more" in record["sentence"]
    assert "income is 61,000" in record["sentence"] or "income (61,000)." in record["sentence"]
    assert " or less" not in record["sentence"]


def test_the_sentence_passes_over_no_stronger_column_on_either_side():
    evidence = [Fact("debt", 0.2, 0.5), Fact("late", 1, -0.9, "1 or less"), Fact("home", "rent", -0.4)]
    others = [Fact("income", 90_000, 0.8), Fact("age", 30, -0.2)]
    assert sentence({"prediction": "good", "held": True}, evidence, others, None) == (
        "The model predicts good. The main reason is that income is 90,000. A smaller factor is debt (0.2). "
        "This assumes that late is 1 or less. Against it: late (1), home (rent) and age (30)."
    )


def test_sets_of_categories_are_in_plain_words():
    assert categories_in_words(tuple("abc"), ["y", "z"]) == "neither y nor z"
    assert categories_in_words(tuple("abc"), list("xyz")) == "a, b or c"
    assert categories_in_words(tuple("abcde"), list("xyz")) == "a or one of 4 others"


def test_evidence_begins_with_the_strongest_support():
    """The steady column is needless for a bound, since only the skewed one ever falls far."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"steady": rng.normal(size=3000), "skewed": -20.0 * (rng.random(3000) < 0.07)})
    row = pd.DataFrame({"steady": [2.0], "skewed": 0.0})
    (record,) = tellwhy.explain(row, LinearRegression().fit(x, x.sum(axis=1)), background=x)
    assert record["attributions"]["steady"] > record["attributions"]["skewed"] > 0
    assert [entry["unit"] for entry in record["evidence"]] == ["steady", "skewed"]


def test_a_one_hot_group_lists_the_column_that_is_set_first():
    x = pd.get_dummies(pd.DataFrame({"state": RNG.choice(list("abcdef"), 600)}))
    (record,) = tellwhy.explain(x[x.state_e][:1], DecisionTreeClassifier().fit(x, x.state_e), background=x)
    assert [entry["unit"] for entry in record["evidence"]][:2] == ["state_e", "state_a"]
