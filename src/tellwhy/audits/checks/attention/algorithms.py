"""Jain and Wallace's Algorithms 1 to 3: does attention rank tokens as other measures do, and could it be otherwise?

For the last two, the states are held still. ``predict`` takes M attentions for each text, [B, M, heads, T], to
[B, M, K] probabilities or values. ``attention`` is the model's own, [B, heads, T], and ``allowed`` [B, T] says where
it may go. Each head keeps its share of the whole. Distances work on the last axis, and broadcast.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tellwhy.fitted.base import Task
from tellwhy.fitted.methods.attention.attender import Attender, attendable, softmax_over
from tellwhy.fitted.training.devices import widest

MOST_JSD = math.log(2)
_FLOOR = 1e-12


Predict = Callable[[Tensor], Tensor]

PERMUTATIONS = 100
_CANDIDATES = 5
_PENALTY = 0.15
"""με."""
_RATE = 0.5


@torch.no_grad()
def permuted(predict: Predict, attention: Tensor, allowed: Tensor) -> Tensor:
    """[B] the median TVD over shuffles of the attention among a text's tokens. All heads are shuffled alike."""
    rows, width = allowed.shape
    random_keys = torch.rand(rows, PERMUTATIONS, width, device=allowed.device).masked_fill(~allowed[:, None], 2.0)
    # Both orders list the allowed tokens first, so weights move only among those.
    taken, given = random_keys.argsort(-1), (~allowed).byte().argsort(dim=-1, stable=True)
    source = torch.empty_like(taken).scatter(-1, given[:, None].expand_as(taken), taken)
    shuffled = attention[:, None].take_along_dim(source[:, :, None], -1)
    return tvd(predict(shuffled), predict(attention[:, None])).quantile(0.5, 1)


@torch.no_grad()
def adversarial(predict: Predict, attention: Tensor, allowed: Tensor, epsilon: float, steps: int) -> Tensor:
    """[B, heads, T] the attention furthest from the model's that was found to move the prediction by at most ε.

    With k candidates, it maximises

        Σ_i JSD(α_i, α̂) + (2 / k²) Σ_{i<j} JSD(α_i, α_j) − μ Σ_i max(0, TVD(ŷ(α_i), ŷ) − ε)

    Iterates swing across the bound, so the best one within it is kept; where there is none, the model's own. The
    authors take 500 AMSGrad steps at a rate of 0.01 with μ = 500. Longer steps that shrink, and μ = 0.15 / ε, come
    nearer to the true maximum, where that can be found by enumeration.
    """
    share, shown, target = (
        attention.sum(-1, keepdim=True)[:, None],
        attention.sum(1)[:, None],
        predict(attention[:, None]),
    )
    logits = 3 * torch.randn(len(attention), _CANDIDATES, *attention.shape[1:], device=attention.device)
    optimiser = torch.optim.Adam([logits.requires_grad_()], _RATE, betas=(0.8, 0.95))
    one, other = torch.triu_indices(_CANDIDATES, _CANDIDATES, 1, device=attention.device)
    best, furthest = attention.clone(), torch.zeros(len(attention), device=attention.device)
    rows = torch.arange(len(attention), device=attention.device)
    for step in range(steps):
        with torch.enable_grad():
            candidates = softmax_over(logits, allowed[:, None, None]) * share
            pooled = candidates.sum(2)
            apart, moved = jsd(pooled, shown), tvd(predict(candidates), target)
            variety = jsd(pooled.index_select(1, one), pooled.index_select(1, other)).sum() * 2 / _CANDIDATES**2
            loss = _PENALTY * (moved / epsilon - 1).relu().sum() - apart.sum() - variety
            (logits.grad,) = torch.autograd.grad(loss, logits)
        distance, which = (apart * (moved <= epsilon)).max(1)
        best = torch.where((distance > furthest)[:, None, None], candidates[rows, which], best)
        furthest = furthest.maximum(distance)
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        optimiser.step()
    return best


_ROUNDING = 1e-5
"""A change in the outputs below this is float32's noise, and must not break a tie."""


def gradient_importance(network: Attender, task: Task, x: Tensor) -> Tensor:
    """[B, T] Σ_k |e_t · ∂ŷ_k/∂e_t|. The attention is held still, so the gradient passes through the states alone."""
    embedded = network.embed(x).detach().requires_grad_()
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):  # cuDNN has no backward pass in eval mode.
        states = network.encode(embedded, x)
        means = precise_mean(task, network.decode(states, network.attend(states).detach()[:, None])[:, 0]).sum(0)
        if not means.requires_grad:
            return torch.zeros(x.shape[:2], device=x.device)
        # Of two classes, one's gradient is the other's negative.
        outputs, times = (means[:1], 2) if len(means) == 2 else (means, 1)
        slopes = (torch.autograd.grad(one, embedded, retain_graph=True, materialize_grads=True)[0] for one in outputs)
        return times * torch.stack([(slope * embedded).sum(-1).abs() for slope in slopes]).sum(0).detach()


@torch.no_grad()
def leave_one_out(network: Attender, task: Task, x: Tensor, most: int, at_once: int) -> Tensor:
    """[B, T] the TVD that deleting each token causes, with the rest encoded afresh. NaN where none was deleted.

    A text of more than ``most`` tokens has that many tried, drawn at random.
    """
    output = network(x)[0]
    allowed, width = attendable(x), x.shape[1]
    tried = allowed & (allowed.sum(1, keepdim=True) > 1)
    random_keys = torch.rand(tried.shape, device=x.device) * tried
    tried &= random_keys >= random_keys.topk(min(most, width)).values[:, -1:]
    change = widest(torch.full(x.shape[:2], torch.nan, device=x.device))
    places = torch.arange(width - 1, device=x.device)
    for pairs in tried.nonzero().split(max(1, at_once // width)) if tried.any() else ():
        row, gone = pairs.T
        without = network(x[row[:, None], places + (places >= gone[:, None])])[0]
        moved = (without - output[row]).abs().amax(-1) > _ROUNDING
        change[row, gone] = tvd(precise_mean(task, without), precise_mean(task, output[row])) * moved
    return change


def precise_mean(task: Task, output: Tensor) -> Tensor:
    """``Task.mean`` in float64 if it can be had, in which confident predictions still differ."""
    return widest(output) if task.regression else widest(output).softmax(-1)


def kendall(first: np.ndarray, second: np.ndarray) -> float:
    """τ-b over the places where neither is NaN. It is NaN where fewer than two are left, or either is constant."""
    from scipy.stats import kendalltau

    both = ~(np.isnan(first) | np.isnan(second))
    first, second = first[both], second[both]
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.nan
    return float(kendalltau(first, second, method="auto" if len(first) < 3 else "asymptotic").statistic)


def same_top(attention: np.ndarray, change: np.ndarray) -> float:
    """One if no deletion moves the prediction more than that of the most attended token.

    It is NaN where none moves it, or some were not tried.
    """
    if np.isnan(change).any() or not change.any():
        return np.nan
    return float(np.mean(change[attention == attention.max()] == change.max()))


def tvd(p: Tensor, q: Tensor) -> Tensor:
    """½ Σ |p − q| between probabilities. With one output, the distance of two values."""
    return (p - q).abs().sum(-1) * (1.0 if p.shape[-1] == 1 else 0.5)


def jsd(p: Tensor, q: Tensor) -> Tensor:
    """½ KL(p ‖ m) + ½ KL(q ‖ m) with m = (p + q) / 2, in nats."""
    return (_entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2).clamp_min(0)


def kl(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q), with a floor under q."""
    return -_entropy(p) - (p * (q + _FLOOR).log()).sum(-1)


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + _FLOOR).log()).sum(-1)
