"""Stepwise on tables: evidence that follows the row, networks that suit the data, and what fit says of the result."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import tellwhy
from tellwhy.data.request import Request
from tellwhy.fitted.base import Rows, Task
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.networks.table.networks import TableNetwork
from tellwhy.fitted.pipeline import prepare
from tellwhy.options import Settings


@pytest.mark.slow
def test_the_second_column_follows_the_first_and_the_whole_row_is_still_read(said):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 6))
    x[:, 0] = branch = rng.integers(4, size=2000)
    y = 2 * branch + (x[np.arange(2000), 1 + branch] > 0)
    model = tellwhy.fit(x[:1500], y[:1500], keep=2, holdout=0, epochs=15)
    masks = model.explain(x[1500:]).masks()
    assert masks[:, 0].all() and masks[np.arange(500), 1 + branch[1500:]].mean() > 0.95
    assert min(np.mean(model.predict(x[1500:], full=full) == y[1500:]) for full in (False, True)) > 0.9
    assert model.explain(x[1500:], keep=1).masks()[:, 0].all()
    assert not any("the same columns" in message or "Other evidence" in message for message in said)


def test_few_rows_of_many_small_effects_are_read_as_well_as_by_logistic_regression(said):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2300, 20))
    y = x @ rng.normal(0, 0.7, 20) + rng.logistic(size=2300) > 0
    model = tellwhy.fit(x[:300], y[:300], keep=2, holdout=0, epochs=5)
    theirs = log_loss(y[300:], LogisticRegression().fit(x[:300], y[:300]).predict_proba(x[300:]))
    assert log_loss(y[300:], model.predict_proba(x[300:], full=True)) < theirs + 0.04
    (loss,) = (message for message in said if message.startswith("The evidence loses"))
    assert "--method realx" in loss and "--keep 4" in loss and "--glance" not in loss


def test_fit_says_when_all_rows_get_the_same_and_when_other_columns_would_serve(said):
    rng = np.random.default_rng(0)
    size = rng.normal(size=400)
    frame = pd.DataFrame({"radius": size, "noise": rng.normal(size=400), "area": size + rng.normal(0, 0.02, 400)})
    tellwhy.fit(frame, size + rng.normal(0, 0.3, 400) > 0, keep=1, epochs=3)
    assert any(message.startswith("Nearly all rows get the same columns") for message in said)
    (other,) = (message for message in said if message.startswith("Other evidence would serve as well"))
    assert ("radius" in other) != ("area" in other) and "noise" not in other


@pytest.mark.parametrize(
    ("rows", "classes", "network"), [(200, 2, "linear"), (2000, 3, None), (4500, 2, None), (4500, 3, "wide")]
)
def test_the_network_suits_the_rows_and_classes(rows, classes, network):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    assert prepare(Request.parse(Settings, x, np.arange(rows) % classes, None, {})).factory.settings.network == network


def test_a_selector_starts_from_the_columns_that_a_pruned_predictor_uses():
    levels = [3] + [0] * 29
    predictor, selector = TableNetwork(levels, 2), TableNetwork(levels, 1, per_unit=True)
    assert predictor.in_use() is None
    with torch.no_grad():
        predictor._first_weights()[:, 2:-1] = 0  # Numbers come first, so the last is the category, column 0.
    assert predictor.in_use().nonzero().flatten().tolist() == [0, 1, 2]
    selector.follow(predictor)
    x, mask = torch.zeros(2, 30), torch.ones(2, 30)
    x[1, 3:] = 2
    first, second = selector(x, mask)[..., 0]
    assert torch.equal(first, second) and first[3:].max() < first[:3].min()


def test_a_lead_within_a_standard_error_is_no_lead():
    whole = torch.zeros(100, 1)
    rule = SizeRule(Task(1), Rows(None, np.arange(100), whole), whole)
    lucky = torch.cat([torch.zeros(52, 1), torch.full((48, 1), 2**0.5)])
    assert rule.drift(lucky) < rule.drift(whole + 1)
    assert not rule.is_closer(lucky, whole + 1) and rule.is_closer(whole + 0.9, whole + 1)


@pytest.mark.slow
def test_on_a_small_table_of_twins_two_seeds_show_the_same_columns():
    """Six columns are near copies of the cause, so any of them would serve. Both seeds learn from the same rows."""
    rng = np.random.default_rng(0)
    cause = rng.normal(size=400)
    x, y = cause[:, None] + rng.normal(0, 0.02, (400, 6)), cause + rng.normal(0, 0.3, 400) > 0
    options = {"split": np.repeat(["train", "val"], [300, 100]), "holdout": 0, "keep": 1, "epochs": 25}
    first, second = (tellwhy.fit(x, y, seed=seed, **options).explain(x).masks() for seed in (0, 1))
    assert first.any(0).sum() == 1 and np.array_equal(first, second)


def test_a_twin_does_not_take_a_useful_columns_place():
    rng = np.random.default_rng(0)
    height, age = rng.normal(size=(2, 300))
    frame = pd.DataFrame({"height": height, "again": height + rng.normal(0, 0.02, 300), "age": age})
    model = tellwhy.fit(frame, 2 * height + age > 0, keep=2, epochs=4)
    assert model.explain(frame).masks()[:, 2].any()
