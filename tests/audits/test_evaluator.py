"""The evaluator: its luck, its rivals, what it may learn from, and the fixed control that it reads."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import ExtraTreesClassifier

import tellwhy
from tellwhy.audits.checks.leak import Leak, judge
from tellwhy.audits.scores import Scorer, difference
from tellwhy.core import Resampler, figure
from tellwhy.fitted.base import Task


def halves(rows, train):
    return np.where(np.arange(rows) < train, "train", "test")


def test_intervals_cover_the_luck_that_two_evaluators_share_with_no_row():
    """Each evaluator is off by an amount of its own on every row, which no resampling of the rows can see."""
    rng, resampler = np.random.default_rng(0), Resampler(np.arange(400))
    rows, covered = rng.normal(size=400), []
    for _ in range(300):
        each = rows + rng.normal(0, 0.1, (2, 1))
        figures = map(figure, (resampler.pooled_means(np.vstack([each.mean(0), each])), resampler.means(each.mean(0))))
        covered.append([one["low"] <= rows.mean() <= one["high"] for one in figures])
    with_luck, without = np.mean(covered, 0)
    assert with_luck > 0.93 > 0.88 > without


def test_luck_that_two_scores_share_leaves_their_difference_alone():
    torch.manual_seed(0)
    y = torch.eye(2)[torch.arange(500) % 2]
    scorer, outputs = (
        Scorer(Task(2), y, Resampler(np.arange(500))),
        torch.randn(500, 2) + y * torch.tensor([[[1.0]], [[0]], [[2]]]),
    )
    wide, narrow = (scorer.figures(one)["auroc"] for one in (outputs, outputs[0]))
    assert wide["value"] == narrow["value"]
    assert wide["low"] < narrow["low"] - 0.2
    assert wide["high"] <= 1
    assert difference(scorer.draws(outputs), scorer.draws(outputs))["auroc"] == {"value": 0, "low": 0, "high": 0}


class KnownGain:
    nats = 1.0

    def doubt(self, rows, least):
        return None


def judged(value, reach, control=0.0):
    reading, quiet = ({"value": middle, "low": middle - reach, "high": middle + reach} for middle in (value, control))
    findings = judge(Leak(reading, quiet), Leak(quiet, quiet), KnownGain(), 1000, False, True)
    return findings.verdicts["mask_leak"], findings.reasons["mask_leak"]


@pytest.mark.parametrize("reach", [0.0005, 0.002, 0.008])
def test_no_leak_passes_at_one_reading_and_fails_at_another_within_its_interval(reach):
    for leak in np.linspace(0, 0.1, 201):
        assert {judged(value, reach)[0] for value in (leak - reach, leak, leak + reach)} & {"pass", "fail"} != {
            "pass",
            "fail",
        }
    assert [judged(leak, reach)[0] for leak in (0, 0.1)] == ["pass", "fail"]


def test_a_real_but_small_leak_is_called_that():
    assert judged(0.012, 0.002)[0] == "pass"
    assert "real but small" in judged(0.012, 0.002)[1]
    assert "real but small" not in judged(0.001, 0.002)[1] + judged(0.012, 0.002, control=0.011)[1]


@pytest.fixture(scope="module")
def board():
    """A chessboard in two of five columns, which trees read far better than a small network does."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.random((3000, 5)), columns=["east", "north", "rain", "wind", "heat"])
    patches = rng.integers(3, size=(7, 7))
    y = patches[(7 * x["east"]).astype(int), (7 * x["north"]).astype(int)]
    masks = {
        "same": np.tile([1, 1, 0, 0, 0], (3000, 1)),
        "code": np.eye(5)[2 + y] + np.eye(5)[2 + (y + 1) % 3],
    }
    found = tellwhy.audit(x, y=y, masks=masks, split=halves(3000, 2000), epochs=4)
    trees = ExtraTreesClassifier(50, random_state=0).fit(x.iloc[:2000, :2], y[:2000])
    return found, trees.score(x.iloc[2000:, :2], y[2000:])


@pytest.mark.slow
def test_the_fixed_control_is_named_and_is_level_with_trees_on_its_columns(board, tmp_path):
    found, trees = board
    same = found["explanations"]["same"]
    assert sorted(same["fixed_mask"]["units"]) == ["east", "north"]
    assert same["controls"]["fixed"]["value"] > trees - 0.03
    assert same["versus"]["fixed"]["accuracy"]["value"] == 0
    assert "is not shown to do better than keeping" in same["remarks"][0]
    assert "the same in 100% of rows" in same["remarks"][1]
    found.save(tmp_path)
    assert "the same in 100% of rows" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_practising_on_a_codes_masks_does_not_teach_the_code(board):
    code = board[0]["explanations"]["code"]
    assert code["retained"]["value"] < 0.05
    assert code["leak_test"]["on_labels"]["low"] > 0.8
    assert len(code["remarks"]) == 1
    assert "does worse than keeping" in code["remarks"][0]


@pytest.mark.parametrize(
    ("shape", "recipe", "rival"),
    [((16,), "paper", "boosted trees"), ((16,), None, "itself"), ((4, 4), None, "a linear")],
)
def test_an_evaluator_that_trails_gives_no_verdict(shape, recipe, rival, said):
    x = np.random.default_rng(0).random((700, 16))
    options = {"y": x[:, 5] > x[:, 9], "split": halves(700, 300), "epochs": 1, "learning_rate": 1e-7}
    masks = np.eye(16)[1 * options["y"]].reshape(-1, *shape)
    found = tellwhy.audit(x.reshape(-1, *shape), masks=masks, recipe=recipe, **options)
    assert set(found["explanations"]["masks"]["verdicts"].values()) == {"inconclusive"}
    assert f"trails {rival}" in found["explanations"]["masks"]["reasons"]["mask_leak"]
    diagnosis, advice = found["evaluator"]["warning"].split("To strengthen it, ")
    assert advice.startswith("leave out `epochs`")
    assert any(message.startswith(f"{diagnosis}To strengthen it, leave out --epochs") for message in said)


def test_an_evaluator_that_trails_the_explained_model_leaves_only_the_verdict_on_that_model():
    def parity(rows):
        return 0.05 + 0.9 * (np.floor(500 * rows[:, 0]) % 2)

    x = np.random.default_rng(0).random((700, 2))
    found = tellwhy.audit(x, teacher=parity, masks=np.tile([1, 0], (700, 1)), split=halves(700, 300), epochs=2)
    entry = found["explanations"]["masks"]
    assert entry["verdicts"] == {"holds": "pass", "sufficiency": "inconclusive", "mask_leak": "inconclusive"}
    assert "trails the explained model" in entry["reasons"]["mask_leak"]
