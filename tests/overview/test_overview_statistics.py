"""An overview's intervals and tests, on simulated trials; and the sets of values that it proposes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from tellwhy.core.intervals import Mean, difference_of, ratio_of
from tellwhy.direct.overviews import testing
from tellwhy.modalities.patterns.base import best_cut, best_split
from tellwhy.modalities.table.values import Values


@pytest.mark.parametrize("hits", [0, 30, 700, 2000])
def test_independent_trials_get_wilsons_interval(hits):
    ours, theirs = Mean.of((np.arange(2000) < hits) * 1.0).share(), binomtest(hits, 2000).proportion_ci(method="wilson")
    assert (ours["low"], ours["high"]) == pytest.approx(theirs, abs=1e-4)


def trials(rng, sources=12):
    """Each source has a potency of its own, and so has each control's donor. On average they are equal."""
    rows, source, donor = np.arange(240) % 80, np.arange(240) % sources, rng.permutation(240) % 40
    real, control = (rng.random(240) < rng.beta(1, 2, 40)[lender] for lender in (source, donor))
    return testing.Moves(rows, None, [], real, control, [rows, source, donor], 0.0)


def test_intervals_cover_where_few_sources_serve_many_trials():
    rng = np.random.default_rng(0)
    runs = [trials(rng) for _ in range(300)]
    ours = [one.share(one.real) for one in runs]
    plain = [Mean.of(one.real * 1.0).share() for one in runs]
    assert (
        np.mean([f["low"] < 1 / 3 < f["high"] for f in ours])
        > 0.92
        > 0.75
        > np.mean([f["low"] < 1 / 3 < f["high"] for f in plain])
    )


def test_of_many_patterns_with_no_effect_one_is_seldom_called_relied_on(monkeypatch):
    monkeypatch.setattr(testing.Tested, "strength", 0.0)
    monkeypatch.setattr(testing.Tested, "is_suspect_mark", False)
    rng, allowed, singly = np.random.default_rng(1), [], []
    for _ in range(100):
        tested = testing.judged([testing.Tested(None, None, 0.5, None, trials(rng)) for _ in range(12)])
        allowed.append(any(one.relied_on for one in tested))
        singly.append(any(one.pasted.p < 0.05 for one in tested))
    assert np.mean(allowed) <= 0.05 < np.mean(singly)


def share(hits, count):
    return Mean.of((np.arange(count) < hits) * 1.0).share()


@pytest.mark.parametrize(("first", "second"), [(0.79, 0.19), (0.05, 0.1)])
def test_intervals_of_a_ratio_and_of_a_difference_cover(first, second):
    rng = np.random.default_rng(0)
    pairs = [(share(rng.binomial(150, first), 150), share(rng.binomial(90, second), 90)) for _ in range(400)]
    for combine, truth in (ratio_of, first / second), (difference_of, first - second):
        found = [combine(*pair) for pair in pairs]
        assert 0.92 < np.mean([one["low"] < truth < (one["high"] or np.inf) for one in found]) < 0.985


def test_a_ratio_to_nothing_has_only_a_lower_end():
    ratio = ratio_of(share(100, 100), share(0, 100))
    assert (ratio["value"], ratio["high"]) == (None, None) and ratio["low"] == pytest.approx(1 / 0.038, rel=0.03)
    assert ratio_of(share(0, 100), share(0, 100)) is None


@pytest.mark.parametrize(
    ("moved", "count", "certainty"),
    [
        (80, 200, "clear"),
        (24, 200, "probable"),
        (14, 200, "small"),
        (1, 12, "unsettled"),
        (0, 6, "unsettled"),
        (0, 200, "ruled_out"),
    ],
)
def test_certainty_follows_the_interval(moved, count, certainty, monkeypatch):
    monkeypatch.setattr(testing, "_place", id)
    rows = np.arange(count)
    moves = testing.Moves(rows, None, [], rows < moved, np.zeros(count, bool), [rows], 0.0)
    assert testing.judged([testing.Tested(None, None, 0.5, None, moves)])[0].certainty == certainty


def test_scores_that_are_a_matter_of_degree_have_no_clean_split():
    scores = np.random.default_rng(0).normal(size=2000)
    assert best_split(scores, 5) == pytest.approx(2 / np.pi, abs=0.03)
    assert best_split(scores + 10 * (np.arange(2000) < 500), 5) > 0.9


def test_the_cut_falls_in_the_gap():
    scores = np.r_[np.linspace(0, 1, 70), np.linspace(3, 4, 30)]
    assert best_cut(scores, (scores > 2) | (np.arange(100) % 3 == 0), 5)[0] == 2


CELLS = st.one_of(
    *(
        st.lists(st.none() | one, min_size=2, max_size=40)
        for one in (st.integers(-5, 60), st.floats(-9, 9), st.text("ab", max_size=2))
    )
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(CELLS, st.randoms(use_true_random=False))
def test_bins_part_the_rows_and_the_best_set_has_the_higher_effects(cells, random):
    values, effects = Values.of(cells), np.array([random.random() for _ in cells])
    assert (np.sum([one.holds for one in values.bins(10)], 0) == 1).all()
    if (best := values.highest(effects)) is not None:
        assert effects[best[1].holds].mean() > effects.mean()
    assert all((effects - 0.5)[one.holds].mean() > 0 for one in values.raising(effects - 0.5))
