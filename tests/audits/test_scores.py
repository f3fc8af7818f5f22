import numpy as np
import pytest
import torch
from sklearn import metrics

from tellwhy.audits.checks.differences import jaccard
from tellwhy.audits.scores import Scorer
from tellwhy.core.intervals import Resampler
from tellwhy.fitted.base.tasks import Task
from tellwhy.modalities.image.annotations import with_regions


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_match_scikit_learn_on_the_rows_and_on_a_resample(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=300)
    y = np.eye(classes)[labels]
    output = torch.tensor((y + rng.normal(size=y.shape)).round())  # Rounding makes ties.
    if classes > 2:
        output = output + torch.tensor(rng.normal(size=y.shape)) / 100
    p = output.softmax(1).numpy().round(12)
    resampler = Resampler(np.arange(300) // 3, rng.random(300) + 0.5)
    draws = Scorer(Task(classes), torch.tensor(y), resampler).draws(output)
    truth, ranked = (labels, p[:, 1]) if classes == 2 else (y, p)
    for line in (0, 7):
        weights = {"sample_weight": resampler.weights[line]}
        assert draws["auroc"][line] == pytest.approx(metrics.roc_auc_score(truth, ranked, **weights), abs=1e-5)
        assert draws["average_precision"][line] == pytest.approx(
            metrics.average_precision_score(truth, ranked, **weights), abs=1e-5
        )
        assert draws["accuracy"][line] == pytest.approx(
            metrics.accuracy_score(labels, p.argmax(1), **weights), abs=1e-5
        )
        assert draws["log_loss"][line] == pytest.approx(metrics.log_loss(labels, p, **weights), abs=1e-5)


def test_regression_scores_are_in_the_targets_units():
    y = torch.randn(200, 1, generator=torch.Generator().manual_seed(0))
    found = Scorer(Task(1), y, Resampler(np.arange(200)), scale=10).figures(0.5 * y + 0.1)
    assert found["r2"]["value"] == pytest.approx(metrics.r2_score(y, 0.5 * y + 0.1), abs=1e-5)
    assert found["rmse"]["value"] == pytest.approx(metrics.root_mean_squared_error(10 * y, 5 * y + 1), abs=1e-4)


def test_calibration_is_the_gap_between_claim_and_frequency():
    y = torch.eye(2)[(np.arange(1000) % 4 == 0).astype(int)]
    claims = torch.tensor([0.4, 0.6]).log().expand(1000, 2)
    assert Scorer(Task(2), y, Resampler(np.arange(1000))).figures(claims)["calibration"]["value"] == pytest.approx(
        0.35, abs=1e-4
    )


def test_one_class_has_no_auroc():
    assert Scorer(Task(2), torch.eye(2)[[1] * 9], Resampler(np.arange(9))).figures(torch.randn(9, 2))["auroc"] is None


def test_intervals_cover_the_truth_only_when_resampled_by_group():
    rng, groups, covered = np.random.default_rng(0), np.arange(400) // 5, []
    by_group, by_row = Resampler(groups), Resampler(np.arange(400))
    for _ in range(200):
        values = rng.normal(size=80)[groups]
        covered.append([found["low"] < 0 < found["high"] for found in (by_group.mean(values), by_row.mean(values))])
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.62], abs=0.07)


def test_agreement_with_regions_skips_unmarked_rows():
    masks, scores = torch.tensor([[1.0, 1, 0]] * 3), torch.tensor([[-2.0, -1, 9]] * 3)
    cover = torch.tensor([[1, 0.2, 0], [0, 0.6, 1], [torch.nan] * 3])
    found = with_regions(masks.numpy(), scores.numpy(), cover.numpy(), Resampler(np.arange(3)))
    assert (found["inside"]["value"], found["hit_rate"]["value"]) == pytest.approx((0.45, 0.5))
    assert jaccard(masks[:1], torch.tensor([[0.0, 1, 1]])).tolist() == pytest.approx([1 / 3])
