"""Algorithms 1 to 3 against answers that are worked out another way."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy
from torch import nn

from tellwhy.audits.checks.attention.algorithms import (
    adversarial,
    gradient_importance,
    jsd,
    kendall,
    kl,
    leave_one_out,
    permuted,
    same_top,
    tvd,
)
from tellwhy.audits.checks.attention.tokens import TokenInputs
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.methods.attention.attender import attendable, softmax_over
from tellwhy.fitted.methods.attention.networks import ENCODERS, SCORERS, AttentionNetwork
from tellwhy.modalities.text.units import KEY


class Table(nn.Embedding):
    """Padding gets a vector too, so that any use of it shows."""

    def forward(self, x):
        return super().forward(x[..., KEY])


def network(encoder="bilstm", scoring="additive", outputs=2, queried=False):
    torch.manual_seed(0)
    made = AttentionNetwork(Table(20, 6), 6, outputs, encoder=encoder, scoring=scoring, size=8, queried=queried)
    with torch.no_grad():
        for parameter in made.parameters():
            parameter.mul_(3)
    return made.eval()


def batch(*texts):
    """A negative id is a query's word."""
    tokens = [np.array([(abs(token), 0, token > 0) for token in text], int).reshape(-1, 3) for text in texts]
    return torch.from_numpy(TokenInputs([""] * len(texts), tokens).read(np.arange(len(texts))))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=8))
def test_distances_agree_with_scipy(pairs):
    counts = np.array([(1, 0), (0, 1), *pairs], float).T
    p, q = counts / counts.sum(1, keepdims=True)
    assert float(jsd(torch.tensor(p), torch.tensor(q))) == pytest.approx(jensenshannon(p, q) ** 2, abs=1e-9)
    assert float(tvd(torch.tensor(p), torch.tensor(q))) == pytest.approx(1 - np.minimum(p, q).sum())
    assert float(kl(torch.tensor(p), torch.tensor((p + q) / 2))) == pytest.approx(entropy(p, (p + q) / 2), abs=1e-9)


@pytest.mark.parametrize(("encoder", "scoring", "queried"), list(itertools.product(ENCODERS, SCORERS, (False, True))))
def test_padding_and_other_rows_change_nothing(encoder, scoring, queried):
    model, query = network(encoder, scoring, queried=queried), [-7, -8] * queried
    texts = [[*query, 1, 2, 3], [*query[:1], 4, 5, 6, 7, 8, 9, 1], [], [5]]
    outputs, attentions = model(batch(*texts))
    for text, output, attention in zip(texts, outputs, attentions, strict=True):
        alone, own = model(batch(text))
        assert torch.allclose(output, alone[0], atol=1e-5)
        assert torch.allclose(attention[: len(text)], own[0, : len(text)], atol=1e-5)
    assert attentions.sum(1).tolist() == pytest.approx([1, 1, 0, 1])
    assert not attentions[~attendable(batch(*texts))].any()


@pytest.mark.parametrize("scoring", SCORERS)
def test_a_query_steers_the_attention(scoring):
    attention = network("tokenwise", scoring, queried=True)(batch([-7, 1, 2, 3], [-9, 1, 2, 3]))[1]
    assert (attention[0] - attention[1]).abs().max() > 0.01


def test_the_bilstm_is_torchs_own():
    ours, theirs = network().encoder, nn.LSTM(6, 4, batch_first=True, bidirectional=True)
    reverse = {f"{name}_reverse": value for name, value in ours.backward.state_dict().items()}
    theirs.load_state_dict(ours.onward.state_dict() | reverse)
    words = torch.randn(1, 7, 6)
    assert torch.allclose(ours(words, torch.arange(7)[None] < 5)[:, :5], theirs(words[:, :5])[0], atol=1e-5)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_gradients_match_finite_differences_with_the_attention_held_still(outputs):
    model, task, x = network(outputs=outputs), Task(outputs), batch([1, 2, 3, 4], [5, 6])
    found = gradient_importance(model, task, x)
    held = model(x)[1][:, None, None]

    def scaled(token, by):
        embedded = model.embed(x) * (1 + by * (torch.arange(4) == token))[:, None]
        return task.mean(model.decode(model.encode(embedded, x), held)[:, 0])

    expected = torch.stack([((scaled(t, 0.005) - scaled(t, -0.005)) / 0.01).abs().sum(1) for t in range(4)], 1)
    assert expected.max() > 0.01
    assert torch.allclose(found, expected, atol=2e-4, rtol=0.01)


def test_leaving_out_matches_deleting_by_hand():
    model, texts = network(outputs=3, queried=True), [[-9, 1, 2, 3, 4], [-8, 5, 6], [-9, 7], []]
    found = leave_one_out(model, Task(3), batch(*texts), most=10, at_once=12)
    expected = torch.full((4, 5), torch.nan)
    for row, text in enumerate(texts[:2]):
        for gone in range(1, len(text)):
            whole, without = (model(batch(one))[0].softmax(-1) for one in (text, text[:gone] + text[gone + 1 :]))
            expected[row, gone] = (whole - without).abs().sum() / 2
    assert torch.allclose(found.float(), expected, atol=1e-5, equal_nan=True)
    assert (~leave_one_out(model, Task(3), batch(*texts), 3, 12).isnan()).sum(1).tolist() == [3, 2, 0, 0]


def test_correlations_that_do_not_exist_are_nan():
    rising, nan = np.array([1.0, 2, 3, 4]), np.nan
    assert kendall(rising, np.array([1, 1, 2, nan])) == pytest.approx(2 / math.sqrt(3 * 2))
    assert kendall(rising, np.array([2, 1, nan, nan])) == -1
    assert math.isnan(kendall(rising, np.ones(4))) and math.isnan(kendall(rising, np.array([1, nan, nan, nan])))
    assert [same_top(rising, rising), same_top(rising, rising[::-1]), same_top(np.ones(4), rising)] == [1, 0, 0.25]
    assert math.isnan(same_top(rising, np.zeros(4))) and math.isnan(same_top(rising, np.array([nan, 1, 2, 3])))


def test_shuffles_are_uniform_over_a_texts_own_tokens():
    torch.manual_seed(0)
    allowed, seen = torch.tensor([[False, True, True, True, False]]), []
    attention = torch.tensor([[[0, 0.4, 0.2, 0.1, 0], [0, 0.04, 0.02, 0.01, 0]]])

    def predict(attentions):
        seen.append(attentions)
        return attentions[:, :, 0, 1:2]

    # The first token's weight moves by 0, 0.2 or 0.3, each a third of the time.
    assert permuted(predict, attention, allowed).item() == pytest.approx(0.2)
    shuffles = max(seen, key=torch.numel)[0]
    assert len(shuffles) == 100 and len(shuffles.unique(dim=0)) == 6
    assert not shuffles[..., [0, 4]].any() and torch.allclose(shuffles[:, 0], 10 * shuffles[:, 1])


def furthest_by_enumeration(attention, votes, epsilon):
    """JSD is convex, so its maximum is at a corner: one token, or two that put the prediction on its bound."""
    probability = 1 / (1 + math.exp(-attention @ votes))
    low, high = (
        math.log(p / (1 - p)) for p in (max(probability - epsilon, 1e-12), min(probability + epsilon, 1 - 1e-12))
    )
    one = np.eye(len(votes))
    corners = [one[i] for i, vote in enumerate(votes) if low <= vote <= high]
    for (i, j), bound in itertools.product(itertools.combinations(range(len(votes)), 2), (low, high)):
        if 0 <= (share := (bound - votes[j]) / (votes[i] - votes[j])) <= 1:
            corners.append(share * one[i] + (1 - share) * one[j])
    return max(jensenshannon(corner, attention) ** 2 for corner in corners)


def test_the_adversary_keeps_within_its_bound_and_nears_the_true_maximum():
    torch.manual_seed(0)
    allowed = torch.arange(9) < torch.randint(2, 9, (30, 1))
    attention, votes = softmax_over(torch.randn(30, 9), allowed)[:, None], 2 * torch.randn(30, 9, 1)

    def predict(attentions):
        return (attentions[:, :, 0] @ votes).sigmoid()

    rival = adversarial(predict, attention, allowed, 0.01, 200)
    assert (predict(rival[:, None]) - predict(attention[:, None])).abs().max() <= 0.01 + 1e-6
    assert not rival[:, 0][~allowed].any() and rival.sum((1, 2)).tolist() == pytest.approx([1] * 30, abs=1e-5)
    found = jsd(rival[:, 0], attention[:, 0]).numpy()
    rows = zip(attention[:, 0].double().numpy(), votes[..., 0].double().numpy(), allowed.numpy(), strict=True)
    best = np.array([furthest_by_enumeration(own[real], vote[real], 0.01) for own, vote, real in rows])
    assert (found <= best + 1e-4).all() and found.mean() > 0.9 * best.mean()


def test_token_weights_are_shared_among_the_words_that_they_cover():
    inputs = TokenInputs(["ab cdef, g"], [np.array([(9, 0, 0), (1, 0, 2), (2, 2, 5), (3, 5, 8), (9, 0, 0)])])
    pooled = inputs.pool(0, np.array([0, 0.1, 0.3, 0.6, 0]), np.array([(0, 2), (3, 7), (7, 8), (9, 10)]))
    assert pooled == pytest.approx([0.1, 0.3 + 0.4, 0.2, 0])
