"""Order-free effects: Shapley values over a row's kept units, with the masked predictor as the value of a subset."""

from collections.abc import Callable

import torch
from torch import Tensor

from tellwhy.core.shapley import EXACT_UP_TO, AllSubsets, Permutations
from tellwhy.fitted.base import Evidence, EvidenceNetwork

_PAIRS = 16


def _design(kept: int) -> AllSubsets | Permutations:
    """The orders depend on the number of units alone, so that a row's effects do not depend on its batch."""
    if kept <= EXACT_UP_TO:
        return AllSubsets(kept)
    draws = torch.rand(_PAIRS, kept, generator=torch.Generator().manual_seed(kept))
    return Permutations.paired(draws.argsort(1).numpy())


def with_shapley(explainer: EvidenceNetwork, x: Tensor, evidence: Evidence) -> Evidence:
    effect, base = torch.zeros_like(evidence.mask), torch.zeros_like(evidence.mask[:, 0])
    counts = evidence.mask.sum(1).long()
    for kept in counts.unique().tolist():
        rows = (counts == kept).nonzero()[:, 0]
        units = evidence.mask[rows].nonzero()[:, 1].view(len(rows), kept)
        design = _design(kept)
        value = _valuer(explainer, x[rows], units, evidence.output[rows])
        values = torch.stack([value(subset) for subset in effect.new_tensor(design.masks)])
        effect[rows[:, None], units], base[rows] = (
            effect.new_tensor(design.effects(values.numpy(force=True)).T),
            values[0],
        )
    return evidence._replace(details=evidence.details | {"effect": effect}, base=base)


def _valuer(explainer: EvidenceNetwork, x: Tensor, units: Tensor, final: Tensor) -> Callable[[Tensor], Tensor]:
    nothing = torch.zeros_like(explainer.units.present(x))
    return lambda subset: explainer.task.signed(
        explainer.read(x, nothing.scatter(1, units, subset.expand_as(units))), final
    )
