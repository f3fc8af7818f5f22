"""Stability of any explainer: the local Lipschitz estimate of Alvarez-Melis and Jaakkola (2018). Lower is steadier.

    L(x) = max ‖a(x) − a(x′)‖ / ‖b(x) − b(x′)‖    over x′ near x

a is the attribution, and b is the input itself or its concepts. Each search finds a lower bound, so only estimates from
the same search compare. A row with no x′ at a nonzero distance gets NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Resampler

Explain = Callable[[Tensor], tuple[Tensor, Tensor]]
"""Maps [B, ...] points to their [B, ...] a and b. A row's answer must not depend on the other rows."""

NEIGHBOURS = 10
_NEAREST = 0.1
"""Offsets stay above this share of the radius. Closer in, rounding would be taken for instability."""
_ZERO = 1e-5


def ratios(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    """[B] ‖Δa‖ / ‖Δb‖, or −1 where b does not move."""
    above, below = ((one - other).flatten(1).norm(dim=1) for one, other in zip(first, second, strict=True))
    return torch.where(below > _ZERO, above / below.clamp_min(_ZERO), -1.0)


class _Ball:
    """Offsets of the ``movable`` entries, whose root mean square is at most ``radius``."""

    def __init__(self, movable: Tensor, radius: float) -> None:
        self.movable = movable
        self.reach = radius * self._length(movable.float())

    def _length(self, offset: Tensor) -> Tensor:
        return offset.flatten(1).norm(dim=1).view(-1, *[1] * (offset.dim() - 1))

    def step(self, direction: Tensor, share: float) -> Tensor:
        direction = direction * self.movable
        return share * self.reach * direction / self._length(direction).clamp_min(1e-30)

    def project(self, offset: Tensor) -> Tensor:
        return self.step(offset, 1.0) * (self._length(offset) / self.reach.clamp_min(1e-30)).clamp(_NEAREST, 1)


def by_ascent(explain: Explain, x: Tensor, movable: Tensor, radius: float, steps: int = 10, starts: int = 2) -> Tensor:
    """[B] estimates by projected gradient ascent from random offsets, where ``explain`` is differentiable."""
    ball, best = _Ball(movable, radius), x.new_full((len(x),), -1.0)
    with torch.no_grad():
        here = explain(x)
    for _ in range(starts):
        offset = ball.step(torch.randn_like(x), 0.5)
        for step in range(steps):
            with torch.enable_grad():
                ratio = ratios(explain(x + offset.requires_grad_()), here)
                (slope,) = torch.autograd.grad(ratio.sum(), offset)
            best = best.maximum(ratio.detach())
            offset = ball.project(offset.detach() + ball.step(slope, 0.5 * (1 - step / steps)))
    return best.masked_fill(best < 0, torch.nan)


def by_random_search(
    change: Callable[[Tensor], Tensor], x: Tensor, movable: Tensor, radius: float, tries: int
) -> Tensor:
    """[B] for an explainer that can only be called: random offsets, then ever smaller changes to the best one.

    ``change`` takes the moved points to their [B] ‖Δa‖, and b is the input.
    """
    ball, best, kept = _Ball(movable, radius), x.new_zeros(len(x)), torch.zeros_like(x)
    for attempt in range(tries):
        noise, done = torch.randn_like(x), attempt / tries
        offset = ball.step(noise, 1.0) if done < 0.25 else ball.project(kept + ball.step(noise, 1.1 - done))
        ratio = change(x + offset) / offset.flatten(1).norm(dim=1)
        kept = torch.where((ratio > best).view_as(ball.reach), offset, kept)
        best = best.maximum(ratio)
    return best.masked_fill(ball.reach.flatten() == 0, torch.nan)


def by_neighbours(attribution: Tensor, basis: Tensor, places: Tensor) -> Tensor:
    """[N] for discrete inputs: over each row's nearest other rows by ``places`` [N, n]. Copies count once."""
    distinct, which = places.unique(dim=0, return_inverse=True)
    first = torch.zeros(len(distinct), dtype=torch.int64).scatter_reduce(
        0, which, torch.arange(len(which)), "amin", include_self=False
    )
    apart = torch.cdist(distinct, distinct).fill_diagonal_(torch.inf)
    best = attribution.new_full((len(places),), -1.0)
    for other in first[apart.topk(min(NEIGHBOURS, len(distinct) - 1), largest=False).indices[which]].T:
        best = best.maximum(ratios((attribution, basis), (attribution[other], basis[other])))
    return best.masked_fill(best < 0, torch.nan)


def summarise(estimates: Tensor, attribution: Tensor, resampler: Resampler) -> dict[str, Any]:
    """``relative`` is over the attributions' root mean square length, so that their unit does not matter."""
    values = estimates.double().numpy()
    known = values[~np.isnan(values)]
    size = float(attribution.flatten(1).square().sum(1).mean().sqrt())
    return {
        "mean": resampler.mean(values),
        "relative": resampler.mean(values / size) if size else None,
        "median": float(np.median(known)) if len(known) else None,
        "highest": float(known.max()) if len(known) else None,
        "rows": len(known),
        "undefined": len(values) - len(known),
    }
