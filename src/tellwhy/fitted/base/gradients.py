"""Gradient estimators: plain functions of a gate and a cost.

Each returns a [B] surrogate whose value is a sampled cost, and whose gradient estimates that of the expected cost.
``cost`` takes [M, B, U] masks and returns [M, B], so that several masks share one pass. Parameters inside the cost get
the ordinary gradient at the sampled masks.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tellwhy.fitted.base.gates import Gate, bernoulli_log_prob, logistic_noise, relax
from tellwhy.fitted.base.network import repeat

Cost = Callable[[Tensor], Tensor]


def pathwise(gate: Gate, heads: Tensor, present: Tensor, cost: Cost) -> tuple[Tensor, Tensor]:
    """For reparameterised gates. Like the others, it also returns each unit's probability of being kept."""
    draw = gate.draw(heads, present)
    return cost(draw.mask[None])[0], draw.probability


def score_function(
    gate: Gate, heads: Tensor, present: Tensor, cost: Cost, samples: int = 4, baseline: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """REINFORCE, unbiased. With several samples, each one's baseline is the mean cost of the others."""
    draw = gate.draw(repeat(heads, samples), repeat(present, samples))
    costs = cost(draw.mask.detach().view(samples, *present.shape))
    if samples > 1:
        baseline = (costs.sum(0) - costs) / (samples - 1)
    log_prob = draw.log_prob.view(samples, -1)
    surrogate = costs + (costs - baseline).detach() * (log_prob - log_prob.detach())
    return surrogate.mean(0), draw.probability.view(samples, *present.shape).mean(0)


def relaxed(gate: Gate, heads: Tensor, present: Tensor, cost: Cost, progress: float = 0.0) -> tuple[Tensor, Tensor]:
    """Biased: the cost itself sees a relaxed Bernoulli mask. A convolution's gradient is more telling there than at 0
    or 1.

    Only for a frozen predictor, since one that learns would read the fractions as a code.
    """
    logits = gate.score(heads, present)
    return cost((relax(logits + logistic_noise(logits), progress) * present)[None])[0], logits.sigmoid() * present


def rebar(gate: Gate, heads: Tensor, present: Tensor, cost: Cost, temperature: float = 0.5) -> tuple[Tensor, Tensor]:
    """REBAR (Tucker et al. 2017) for independent Bernoulli gates, unbiased.

    With logit a, p = σ(a), and u, v uniform:

        z = a + logit(u)      s = 1[z > 0]      v' = v(1 − p) if s = 0, else vp + 1 − p      z~ = a + logit(v')
        g = [h(s) − h(σ(z~/τ))] ∇log q(s) + ∇h(σ(z/τ)) − ∇h(σ(z~/τ))

    This corrects equations 8 to 11 of Jethani et al. The gradient must flow through the p inside v'.
    """
    logits = gate.score(heads, present)
    leaf = logits.detach().requires_grad_()
    z = leaf + logistic_noise(leaf)
    mask = (z > 0).float()
    # a + logit(v') in a form that stays finite as p nears 0 or 1: ±log(1 + odds(v) / P(the other outcome)).
    sign = 2 * mask - 1
    softplus = torch.nn.functional.softplus
    conditional = sign * softplus(logistic_noise(leaf) + softplus(sign * leaf))
    soft = (torch.stack([z, conditional]) / temperature).sigmoid()
    hard, (free, tied) = cost((mask * present)[None])[0], cost(soft * present)
    estimate = (hard - tied).detach() * bernoulli_log_prob(leaf, mask, present) + free - tied
    # Taken apart from the main backward pass, so that the relaxed masks never train a predictor inside the cost.
    (gradient,) = torch.autograd.grad(estimate.sum(), leaf)
    pull = (gradient * logits).sum(-1)
    return hard + (pull - pull.detach()), logits.sigmoid() * present
