"""Jain and Wallace's Algorithm 1: does attention rank the tokens as other measures of importance do?"""

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.checks.attention.distances import tvd
from tellwhy.core.tasks import Task
from tellwhy.methods.attention.attender import Attender, attendable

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
    luck = torch.rand(tried.shape, device=x.device) * tried
    tried &= luck >= luck.topk(min(most, width)).values[:, -1:]
    change = torch.full(x.shape[:2], torch.nan, dtype=torch.float64, device=x.device)
    places = torch.arange(width - 1, device=x.device)
    for pairs in tried.nonzero().split(max(1, at_once // width)) if tried.any() else ():
        row, gone = pairs.T
        without = network(x[row[:, None], places + (places >= gone[:, None])])[0]
        moved = (without - output[row]).abs().amax(-1) > _ROUNDING
        change[row, gone] = tvd(precise_mean(task, without), precise_mean(task, output[row])) * moved
    return change


def precise_mean(task: Task, output: Tensor) -> Tensor:
    """``Task.mean`` in float64, in which confident predictions still differ."""
    return output.double() if task.regression else output.double().softmax(-1)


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
