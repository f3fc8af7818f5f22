import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tellwhy.study import statistics

quick = settings(derandomize=True, deadline=None, max_examples=60)
ranking = st.lists(st.integers(1, 4), min_size=4, max_size=4)


@quick
@given(ranking, ranking)
def test_ranks_and_tau_match_scipy(first, second):
    expected = stats.kendalltau(first, second).statistic
    assert statistics.tau(np.array(first), np.array(second)) == pytest.approx(expected, nan_ok=True)


def test_holm_by_hand():
    assert statistics.holm(np.array([0.04, 0.01, 0.03, 0.005])) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert statistics.holm(np.array([0.9, 0.6])).tolist() == [1, 1]


def test_thirds_that_are_equal_tie():
    sums = stats.rankdata(np.random.default_rng(0).random((40, 3, 4)), axis=-1).sum(axis=1)
    first = statistics.pairs(sums / 3, list("abcd"))[0]
    assert first["p"] == pytest.approx(stats.wilcoxon(sums[:, 0], sums[:, 1]).pvalue, rel=1e-12)


@pytest.mark.filterwarnings("error")
def test_ties_throughout_are_no_evidence_and_too_little_is_no_test():
    tied = np.full((20, 3), 2.0)
    assert statistics.friedman(tied)["p"] == 1
    assert [pair["p_holm"] for pair in statistics.pairs(tied, list("abc"))] == [1, 1, 1]
    assert statistics.friedman(tied[:, :2]) is None and statistics.friedman(tied[:1]) is None
    assert statistics.pairs(tied[:1], list("abc")) == []


@pytest.mark.slow
def test_a_null_simulation_rejects_about_five_percent_where_pooling_does_not():
    """No method is better, but on each case both simulated readers see the same luck."""
    rng = np.random.default_rng(0)
    rejected = []
    for _ in range(600):
        ranks = stats.rankdata(np.round(rng.normal(size=(50, 1, 4)) + 0.7 * rng.normal(size=(50, 2, 4))), axis=-1)
        means = statistics.case_means(ranks)
        pair = statistics.pairs(means[:, :2], ["a", "b"])[0]["p"]
        rejected.append([statistics.friedman(means)["p"], pair, statistics.friedman(ranks.reshape(100, 4))["p"]])
    friedman, wilcoxon, pooled = np.mean(np.array(rejected) < 0.05, axis=0)
    assert 0.025 < friedman < 0.075 and 0.025 < wilcoxon < 0.075
    assert pooled > 0.12
