import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.core.intervals import Resampler
from tellwhy.modalities.text.annotations import FIGURES, area_under_curve, marked_ranges, span_agreement, span_hits


def words(count):
    """Words of four letters, with a space after each."""
    return np.arange(count)[:, None] * 5 + np.array([0, 4])


def test_figures_worked_by_hand():
    masks = np.array([[1, 1, 0, 0, 1, 0], [1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]])
    gold = [np.array([[0, 19]]), None, np.array([[0, 4]]), np.array([[0, 4], [10, 14]])]
    found = span_agreement(masks, None, [words(6), words(6), words(2), words(3)], gold, Resampler(np.arange(4)))
    assert (found["rows"], found["rows_without_spans"], found["auprc"]) == (3, 1, None)
    expected = {
        "precision": (2 / 3 + 0 + 1) / 3,
        "recall": (2 / 4 + 0 + 1 / 2) / 3,
        "token_f1": (4 / 7 + 0 + 2 / 3) / 3,
        "iou_f1": 1 / 2,
        "pooled_precision": 3 / 4,
        "pooled_recall": 3 / 7,
    }
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)


def test_people_themselves_score_one_and_chance_scores_their_share():
    random = np.random.default_rng(0)
    starts = random.integers(0, 8, 200)
    marked = (np.arange(10) >= starts[:, None]) & (np.arange(10) < starts[:, None] + 3)
    gold = [np.array([[5 * start, 5 * start + 14]]) for start in starts]
    perfect = span_agreement(marked, marked * 1.0, [words(10)] * 200, gold, Resampler(np.arange(200)))
    assert [perfect[name]["low"] for name in FIGURES] == pytest.approx([1] * len(FIGURES), abs=0.03)
    probability = span_agreement(
        random.permuted(marked, axis=1), None, [words(10)] * 200, gold, Resampler(np.arange(200))
    )
    assert probability["precision"]["value"] == pytest.approx(0.3, abs=0.06)  # Over three standard errors.
    assert probability["iou_f1"]["low"] < probability["iou_f1"]["value"] < probability["iou_f1"]["high"] < 0.3


def test_with_no_spans_there_are_no_figures():
    found = span_agreement(
        np.ones((2, 1)), None, [words(1), words(0)], [np.zeros((0, 2)), None], Resampler(np.arange(2))
    )
    assert found == dict.fromkeys(FIGURES) | {"rows": 0, "rows_without_spans": 2}


def test_a_stray_letter_marks_no_word_and_a_phrase_marks_its_sentence():
    assert marked_ranges(words(4), np.array([[3, 14], [3, 14], [4, 5]])) == [(1, 3)]
    assert marked_ranges(np.array([[0, 80], [81, 160]]), np.array([[90, 99]])) == [(1, 2)]


def test_the_area_is_trapezoidal_and_takes_ties_and_infinities():
    marked = np.array([True, False, True, False])
    assert area_under_curve(marked, np.array([3, 2, 1, -np.inf])) == pytest.approx(1 / 2 + (1 / 2 + 2 / 3) / 4)
    assert area_under_curve(marked, np.zeros(4)) == pytest.approx(3 / 4)


def runs(flags):
    groups = itertools.groupby(range(len(flags)), flags.__getitem__)
    return [set(places) for kept, places in groups if kept]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=14))
def test_span_hits_match_set_arithmetic(pairs):
    chosen, marked = zip(*pairs, (False, True), strict=True)
    hits = sum(any(len(run & span) / len(run | span) >= 0.5 for span in runs(marked)) for run in runs(chosen))
    found = span_hits(np.array(chosen), [(min(span), max(span) + 1) for span in runs(marked)])
    assert found == pytest.approx((hits / max(len(runs(chosen)), 1), hits / len(runs(marked))))
