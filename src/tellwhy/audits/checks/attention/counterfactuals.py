"""Jain and Wallace's Algorithms 2 and 3: with the states held still, what would other attention have predicted?

``predict`` takes M attentions for each text, [B, M, heads, T], to [B, M, K] probabilities or values. ``attention`` is
the model's own, [B, heads, T], and ``allowed`` [B, T] says where it may go. Each head keeps its share of the whole.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tellwhy.audits.checks.attention.distances import jsd, tvd
from tellwhy.methods.attention.attender import softmax_over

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
    luck = torch.rand(rows, PERMUTATIONS, width, device=allowed.device).masked_fill(~allowed[:, None], 2.0)
    # Both orders list the allowed tokens first, so weights move only among those.
    taken, given = luck.argsort(-1), (~allowed).byte().argsort(dim=-1, stable=True)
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
