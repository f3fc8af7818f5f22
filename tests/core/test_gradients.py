from functools import partial
from itertools import product

import pytest
import torch

from tellwhy.fitted.base import gradients
from tellwhy.fitted.base.gates import Bernoulli, Concrete, anchor

LOGITS = torch.tensor([0.8, -1.2, 0.1])
DRAWS = 200_000


def cost(masks, weight=1.0):
    """Not linear in the mask, so that a relaxation alone is biased."""
    return weight * (masks @ torch.tensor([1.0, -2.0, 0.5]) - 0.3) ** 2 + masks.prod(-1)


def exact():
    logits, weight = LOGITS.clone().requires_grad_(), torch.tensor(1.0, requires_grad=True)
    masks = torch.tensor(list(product([0.0, 1.0], repeat=3)))
    chances = torch.where(masks > 0, logits.sigmoid(), 1 - logits.sigmoid()).prod(1)
    return torch.autograd.grad(chances @ cost(masks, weight), [logits, weight])


def estimate(estimator):
    torch.manual_seed(0)
    logits, weight = LOGITS.repeat(DRAWS, 1).requires_grad_(), torch.tensor(1.0, requires_grad=True)
    surrogate, _ = estimator(Bernoulli(), logits[..., None], torch.ones(DRAWS, 3), partial(cost, weight=weight))
    each, of_weight = torch.autograd.grad(surrogate.sum(), [logits, weight])
    return each.mean(0), each.std(0) / DRAWS**0.5, of_weight / DRAWS


@pytest.mark.parametrize(
    "estimator",
    [
        partial(gradients.score_function, samples=1),
        partial(gradients.score_function, samples=1, baseline=torch.tensor(1.5)),
        partial(gradients.score_function, samples=4),
        partial(gradients.rebar, temperature=0.1),
        partial(gradients.rebar, temperature=0.5),
    ],
    ids=["reinforce", "with a baseline", "leave one out", "rebar 0.1", "rebar 0.5"],
)
def test_unbiased_estimators_match_enumeration(estimator):
    mean, error, of_weight = estimate(estimator)
    truth, true_weight = exact()
    assert ((mean - truth).abs() < 4 * error).all()
    assert error.max() < 0.01
    assert of_weight == pytest.approx(true_weight.item(), rel=0.02), "the predictor must learn from hard masks alone"


def test_the_comparison_would_notice_a_bias():
    mean, error, _ = estimate(gradients.relaxed)
    assert ((mean - exact()[0]).abs() > 10 * error).any()


def test_rebar_stays_finite_when_the_gate_is_certain():
    logits = torch.tensor([[60.0, -60.0, 0.0]], requires_grad=True)
    gradients.rebar(Bernoulli(), logits[..., None], torch.ones(1, 3), cost, 0.1)[0].sum().backward()
    assert logits.grad.isfinite().all()


def test_anchor_meets_the_size_and_has_the_true_gradient():
    from scipy.optimize import brentq

    torch.manual_seed(0)
    logits = (2 * torch.randn(1, 6, dtype=torch.float64)).requires_grad_()
    present = torch.tensor([[1, 1, 1, 1, 1, 0.0]], dtype=torch.float64)

    def solved(values):
        return values - brentq(lambda shift: float(((values - shift).sigmoid() * present).sum()) - 2, -30, 30)

    shifted = anchor(logits, present, torch.tensor([2.0], dtype=torch.float64))
    assert torch.allclose(shifted, solved(logits.detach()), atol=2e-3)
    numeric = [(solved(logits.detach() + 1e-5 * step) - solved(logits.detach()))[0, 0] / 1e-5 for step in torch.eye(6)]
    assert torch.allclose(torch.autograd.grad(shifted[0, 0], logits)[0][0], torch.stack(numeric), atol=2e-3)


def test_a_cold_concrete_sample_follows_the_softmax_and_skips_padding():
    torch.manual_seed(0)
    heads, present = (
        torch.tensor([1.0, 0.0, -1.0, 5.0]).repeat(20_000, 1),
        torch.tensor([1, 1, 1, 0.0]).repeat(20_000, 1),
    )
    shares = Concrete().draw(heads[..., None], present, temperature=0.01).mask.mean(0)
    assert torch.allclose(shares, torch.tensor([*torch.tensor([1.0, 0, -1]).softmax(0), 0]), atol=0.01)
