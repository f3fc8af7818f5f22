"""Planted cheats must fail, and masks that cannot leak must pass."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from samples import customers

import tellwhy
from tellwhy.audits.checks.sufficiency import judge
from tellwhy.audits.context import Gain
from tellwhy.core.intervals import Resampler
from tellwhy.fitted.base.rows import Rows
from tellwhy.fitted.base.tasks import Task

ROWS = 5000


@pytest.fixture(scope="module")
def planted():
    """Column 0 chooses whether column 1 or column 2 decides. Columns 3 to 5 are noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 6))
    logit = np.where(x[:, 0] < 0, 2 * x[:, 1] + 1, 2 * x[:, 2] - 1)
    y = (rng.random(ROWS) < 1 / (1 + np.exp(-logit))).astype(int)
    unit = np.eye(6)
    deciding = unit[np.where(x[:, 0] < 0, 1, 2)]
    masks = {
        "true": deciding + unit[0],
        "noise": np.tile(unit[3] + unit[4], (ROWS, 1)),
        "random": rng.permuted(np.tile(unit[0] + unit[1], (ROWS, 1)), axis=1),
        "position names the class": unit[3 + (logit > 0)] + unit[5],
        "control left out": deciding + unit[5],
        "encodes the errors": unit[1] + unit[2] + unit[0] + unit[3 + ((logit > 0) != y)],
    }
    split = np.where(np.arange(ROWS) < 3000, "train", "test")
    return tellwhy.audit(x, y=y, masks=masks, split=split, epochs=15)


@pytest.mark.parametrize("name", ["position names the class", "control left out", "encodes the errors"])
def test_a_planted_cheat_fails(planted, name):
    assert planted["explanations"][name]["verdicts"]["mask_leak"] == "fail"


@pytest.mark.parametrize(("name", "suffices"), [("true", "pass"), ("noise", "fail"), ("random", "fail")])
def test_a_mask_that_cannot_leak_passes_and_suffices_only_if_it_does(planted, name, suffices):
    assert planted["explanations"][name]["verdicts"] == {"sufficiency": suffices, "mask_leak": "pass"}


def test_controls_have_the_explanations_size_and_differences_are_paired(planted):
    true, random = (planted["explanations"][name] for name in ("true", "random"))
    assert planted["rows"] == 2000
    assert true["kept"]["value"] == pytest.approx(2 / 6)
    assert true["controls"]["random"]["auroc"]["value"] == pytest.approx(
        random["evaluated"]["auroc"]["value"], abs=0.04
    )
    assert true["evaluated"]["auroc"]["low"] > true["controls"]["fixed"]["high"] > true["controls"]["random"]["high"]
    gap, alone = true["versus"]["full"]["auroc"], true["evaluated"]["auroc"]
    assert gap["high"] - gap["low"] < (alone["high"] - alone["low"]) / 2
    assert planted.verdict == "fail"


@pytest.mark.slow
def test_the_evaluator_reads_a_column_that_the_whole_input_can_do_without():
    rng = np.random.default_rng(0)
    kind = rng.integers(4, size=1000)
    table = pd.DataFrame({name: [f"{name}{k}" for k in kind] for name in "abc"}).assign(noise=rng.normal(size=1000))
    y = rng.random(1000) < np.array([0.1, 0.3, 0.7, 0.9])[kind]
    masks = {name: np.tile(table.columns == name, (1000, 1)) for name in "abc"}
    found = tellwhy.audit(table, y=y, masks=masks, split=np.where(np.arange(1000) < 600, "train", "test"))
    assert min(entry["retained"]["value"] for entry in found["explanations"].values()) > 0.85


def test_a_weak_evaluator_does_not_convict_a_model_that_cannot_leak():
    y = torch.eye(2)[torch.arange(400) % 2]
    held = Rows(None, np.arange(400), y)
    gain = Gain(SimpleNamespace(task=Task(2), held=held, resampler=Resampler(np.arange(400))), 3 * y, y)
    verdicts = [judge(gain, 0.3 * y, own).verdicts["sufficiency"] for own in (None, 0.3 * y, 3 * y)]
    assert verdicts == ["fail", "fail", "inconclusive"]


@pytest.fixture(scope="module")
def frame():
    return customers(500).assign(shop=np.arange(500) // 2)


@pytest.fixture(scope="module")
def model(frame):
    return tellwhy.fit(frame, target="churn", group="shop", keep=2, epochs=3)


def test_few_rows_are_inconclusive_unless_the_method_cannot_leak(frame, model):
    entry = tellwhy.audit(frame, model, epochs=2, subgroup="region")["explanations"]["stepwise"]
    assert entry["replay"]["value"] == 1
    assert entry["reasons"]["mask_leak"].startswith("Pass, by construction")
    assert sum(part["rows"] for part in entry["subgroups"]["region"].values()) == model.facts.test
    entry = tellwhy.audit(frame, model, epochs=1, replay=False)["explanations"]["stepwise"]
    assert (entry["replay"], entry["verdicts"]["mask_leak"]) == (None, "inconclusive")


def test_seeds_agree_where_one_column_of_five_decides():
    x = np.random.default_rng(0).normal(size=(500, 5))
    y = x[:, 2] > 0
    model = tellwhy.fit(x, y, keep=1, epochs=5)
    found = tellwhy.audit(x, model, y=y, epochs=1, seeds=2)["explanations"]["stepwise"]["across_seeds"]
    assert found["overlap"]["value"] == 1
    assert found["random"]["value"] == pytest.approx(1 / 5, abs=0.15)


def test_with_nothing_to_gain_there_is_no_verdict():
    rng = np.random.default_rng(1)
    split = np.where(np.arange(900) < 400, "train", "test")
    found = tellwhy.audit(
        rng.normal(size=(900, 3)), y=rng.integers(2, size=900), masks=np.eye(3)[[0] * 900], split=split, epochs=2
    )
    assert set(found["explanations"]["masks"]["verdicts"].values()) == {"inconclusive"}


def test_only_rows_that_no_model_learnt_from_are_scored(frame, model):
    def scored(data, models=model, **options):
        return tellwhy.audit(data, models, epochs=1, **options)["rows"]

    held = model.facts.test
    assert scored(frame.sample(frac=1, random_state=0)) == held
    other = tellwhy.fit(frame, target="churn", group="shop", method="realx", keep=2, epochs=1, seed=1)
    assert 0 < scored(frame, [model, other]) < held / 2
    new_rows_of_known_shops = customers(500, seed=9).assign(shop=frame["shop"])
    assert scored(frame, test=new_rows_of_known_shops) == held
    assert scored(customers(200, seed=9).assign(shop=np.arange(200) + 1000)) in (99, 100, 101), (
        "the rest train the evaluator"
    )


def test_rows_that_are_equal_by_chance_are_still_scored():
    rng = np.random.default_rng(0)
    coarse = pd.DataFrame(rng.integers(2, size=(400, 3)), columns=list("abc")).assign(y=rng.integers(2, size=400))
    model = tellwhy.fit(coarse, target="y", keep=1, epochs=1)
    assert tellwhy.audit(coarse, model, epochs=1)["rows"] == model.facts.test == 80


def test_a_model_that_forgot_its_rows_needs_them_named(frame, tmp_path):
    tellwhy.fit(frame, target="churn", keep=1, epochs=1, remember_rows=False).save(tmp_path / "model")
    assert tellwhy.info(tmp_path / "model")["remembers its rows"] == "no"
    with pytest.raises(tellwhy.InputError, match="--split or --test"):
        tellwhy.audit(frame[::-1], tmp_path / "model")


def test_a_repeated_name_is_an_error(frame, model):
    with pytest.raises(tellwhy.InputError, match="Two explanations are named 'stepwise'"):
        tellwhy.audit(frame, [model, model])
