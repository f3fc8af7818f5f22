"""Order-free effects: Shapley values over a row's kept units, with the masked predictor as the value of a subset."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from tellwhy.core import Evidence, Explainer

EXACT_UP_TO = 8
ORDERS = 32


@cache
def design(kept: int) -> tuple[Tensor, Tensor]:
    """[S, kept] subsets, and the [S, kept] weights that turn their values into Shapley values. The first is empty.

    Up to ``EXACT_UP_TO`` units, every subset. Beyond, the prefixes of fixed random orders and their reverses, which is
    an estimate, but still sums exactly to the prediction.
    """
    if kept <= EXACT_UP_TO:
        subsets = (torch.arange(2**kept)[:, None] >> torch.arange(kept)) & 1
        share = torch.tensor([1 / (kept * math.comb(kept - 1, size)) for size in range(kept)] + [0.0])
        sizes = subsets.sum(1, keepdim=True)
        return subsets.float(), torch.where(subsets > 0, share[sizes - 1], -share[sizes])
    places = torch.rand(ORDERS // 2, kept, generator=torch.Generator().manual_seed(kept)).argsort(1)
    places = torch.cat([places, kept - 1 - places])[:, None]
    steps = torch.arange(kept + 1)[:, None]
    weights = ((places == steps - 1).float() - (places == steps).float()) / ORDERS
    return (places < steps).float().flatten(0, 1), weights.flatten(0, 1)


def with_shapley(explainer: Explainer, x: Tensor, evidence: Evidence) -> Evidence:
    effect, base = torch.zeros_like(evidence.mask), torch.zeros_like(evidence.mask[:, 0])
    counts = evidence.mask.sum(1).long()
    for kept in counts.unique().tolist():
        rows = (counts == kept).nonzero()[:, 0]
        units = evidence.mask[rows].nonzero()[:, 1].view(len(rows), kept)
        subsets, weights = (part.to(x.device) for part in design(kept))
        value = _valuer(explainer, x[rows], units, evidence.output[rows])
        values = torch.stack([value(subset) for subset in subsets], 1)
        effect[rows[:, None], units], base[rows] = values @ weights, values[:, 0]
    return evidence._replace(details=evidence.details | {"effect": effect}, base=base)


def _valuer(explainer: Explainer, x: Tensor, units: Tensor, final: Tensor) -> Callable[[Tensor], Tensor]:
    nothing = torch.zeros_like(explainer.units.present(x))
    return lambda subset: explainer.task.signed(
        explainer.read(x, nothing.scatter(1, units, subset.expand_as(units))), final
    )
