from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tellwhy.audits.ranking import ranking_scores
from tellwhy.fitted.base.rows import Batch
from tellwhy.fitted.base.tasks import Task


def by_definition(ranked):
    ranks = [rank for rank, relevant in enumerate(ranked, 1) if relevant]
    return np.mean([found / rank for found, rank in enumerate(ranks, 1)]), 1 / ranks[0], ranked[0], sum(ranked[:5]) / 5


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=5), st.integers(0, 3))
def test_figures_are_the_mean_over_every_order_of_the_ties(others, score):
    candidates = [*others, (score, True)]
    orders = (sorted(order, key=lambda pair: -pair[0]) for order in permutations(candidates))
    expected = np.mean([by_definition([relevant for _, relevant in order]) for order in orders], 0)
    figures = ranking_scores(*np.array(candidates, float).T, np.zeros(len(candidates)))
    assert [figures[name][0] for name in ("map", "mrr", "p@1", "p@5")] == pytest.approx(expected)


def test_each_query_is_scored_on_its_first_row():
    figures = ranking_scores(np.array([0.1, 0.9, 0.5, 0.8, 0.2]), np.array([1, 1, 0, 0, 0]), np.array([7, 3, 5, 7, 3]))
    np.testing.assert_array_equal(figures["map"], [0.5, 1, np.nan, np.nan, np.nan])


def test_the_hinge_compares_only_a_querys_own_candidates(prepared):
    made = prepared(task="retrieval", query="query")
    x = made.read(["a", "b c", "d", "e", "f", "g"], ["one", "one", "one", "one", "two words", "three"])
    scores, y = torch.tensor([0.5, 3.0, 0.2, -1.0, 9.0, 0.0]), torch.eye(2)[[1, 1, 0, 0, 0, 1]]
    output = torch.stack([torch.zeros(6), scores], 1)
    loss = made.factory.task(2).batch_loss(output, Batch(x, y, torch.ones(6), torch.arange(6)))
    assert (loss - Task(2).loss(output, y)).tolist() == pytest.approx([0.7, 0, 0, 0, 0, 0])
