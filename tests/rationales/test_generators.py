import itertools

import pytest
import torch

from tellwhy.fitted.base.gates import Bernoulli
from tellwhy.fitted.base.gradients import score_function
from tellwhy.fitted.methods.rationales.generators import FEATURES, Dependent
from tellwhy.fitted.methods.rationales.hardkuma import HardKuma
from tellwhy.fitted.methods.rationales.sizes import Penalties
from tellwhy.fitted.networks.text.rcnn import RCNNCell

WORDS = 4
MASKS = torch.tensor(list(itertools.product([0.0, 1.0], repeat=WORDS)))


def generator(gate):
    """A dependent gate whose earlier decisions weigh heavily, and one row of heads for it."""
    torch.manual_seed(1)
    dependent = Dependent(gate, RCNNCell(FEATURES + 1, 3))
    with torch.no_grad():
        dependent.cell.project.weight[:, -1] = 2
        dependent.recall.weight.fill_(0.6)
    return dependent, torch.randn(1, WORDS, dependent.heads) * 0.5


def logits_given(gate, heads, masks):
    """Equations 13 and 14, with the decisions forced."""
    heads, state, logits = heads.expand(len(masks), -1, -1), gate.cell.start(masks), []
    for t in range(WORDS):
        logits.append(heads[:, t, 0] + state[0] @ gate.recall.weight[0])
        state = gate.cell(torch.cat([heads[:, t, 1:], masks[:, t, None]], 1), state)
    return torch.stack(logits, 1)


def probabilities(gate, heads):
    p = logits_given(gate, heads, MASKS).sigmoid()
    return torch.where(MASKS > 0, p, 1 - p).prod(1)


def code(masks):
    return (masks @ torch.tensor([8.0, 4, 2, 1])).long()


@torch.no_grad()
def test_draws_follow_the_chain_rule():
    gate, heads = generator(Bernoulli())
    exact = probabilities(gate, heads)
    draw = gate.draw(heads.expand(40_000, -1, -1), torch.ones(40_000, WORDS))
    torch.testing.assert_close(code(draw.mask).bincount(minlength=16) / 40_000, exact, atol=0.008, rtol=0)
    torch.testing.assert_close(draw.log_prob.exp(), exact[code(draw.mask)])
    marginal = exact @ MASKS
    assert (torch.where(MASKS > 0, marginal, 1 - marginal).prod(1) - exact).abs().max() > 0.03


@pytest.mark.parametrize("samples", [1, 4])
def test_reinforce_matches_enumeration(samples):
    gate, heads = generator(Bernoulli())
    wanted = [heads.requires_grad_(), *gate.parameters()]
    losses, rows = torch.randn(16), 60_000 // samples
    omega = 0.8 * (MASKS.sum(1) + 2 * MASKS.diff().abs().sum(1)) / WORDS
    exact = torch.autograd.grad(probabilities(gate, heads) @ (losses + omega), wanted)
    present = torch.ones(rows, WORDS)

    def cost(masks):
        return losses[code(masks)] + Penalties(0.8, 2).sampled_cost(masks, present)

    surrogate, _ = score_function(gate, heads.expand(rows, -1, -1), present, cost, samples, baseline=1.0)
    for estimate, truth in zip(torch.autograd.grad(surrogate.mean(), wanted), exact, strict=True):
        assert (estimate - truth).norm() < 0.1 * truth.norm()


@pytest.mark.parametrize("threshold", [-0.5, 0.0, 0.7])
def test_the_test_time_rule_feeds_back_its_own_decisions(threshold):
    gate, heads = generator(Bernoulli())
    scores = gate.score(heads, torch.ones(1, WORDS), threshold)
    torch.testing.assert_close(scores, logits_given(gate, heads, (scores > threshold).float()))


@pytest.mark.parametrize("kind", [Bernoulli, HardKuma])
def test_padding_is_never_kept_and_changes_nothing(kind):
    gate, heads = generator(kind())
    present = torch.tensor([[1.0, 1, 0, 0]])
    draw = gate.draw(heads.expand(50, -1, -1), present.expand(50, -1))
    assert draw.mask[:, :2].any() and not draw.mask[:, 2:].any() and not draw.probability[:, 2:].any()
    torch.testing.assert_close(gate.score(heads, present)[:, :2], gate.score(heads[:, :2], present[:, :2]))


def test_a_dependent_hardkuma_gate_is_differentiable_through_its_history():
    gate, heads = generator(HardKuma())
    draw = gate.draw(heads.requires_grad_().expand(50, -1, -1), torch.ones(50, WORDS))
    (gradient,) = torch.autograd.grad(draw.mask[:, -1].sum(), heads)
    assert gradient[0, 0, :2].abs().min() > 0
