"""Multiple-instance learning (MIL): each patch or window gets a score, and a row's output pools the best few.

It suits the question "is there one anywhere?". The scores learn from the rows' labels alone, and rank the evidence.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from tellwhy.core import InputError, Option
from tellwhy.fitted.base import Network, Schedule, TensorUnits
from tellwhy.fitted.training.plan import Plan, epochs_for

MIL = "mil"
_POOLED_SHARE = 1 / 32
_RANKING_STEP = 2**-10
"""Scores are rounded to this, so that equal patches tie in any batch and on any device."""


class UnitScores(NamedTuple):
    """[B, U, maps] from the whole input."""

    alone: Tensor
    """From each unit's own features."""
    in_context: Tensor


class UnitScorer(Network):
    """A predictor that scores the kept units from the kept values, and pools those scores without their places.

    With two classes there is one map of scores, for the class that is the ``finding``. The other class is its absence.
    With more, each class has a map.

    ``body`` learns from whole inputs, and is then frozen. ``correction`` learns from random masks to make up for the
    context that a mask hides, and has no part in the output when nothing is hidden.
    """

    body: nn.Module
    correction: nn.Module
    has_map: Tensor
    prior: Tensor
    sharpness: Tensor
    bias: Tensor

    def __init__(self, units: TensorUnits, outputs: int) -> None:
        super().__init__()
        if outputs == 1:
            raise InputError(f"{Option('network', MIL)} needs classes, and this target is a number. Leave it out.")
        self.units, self.maps = units, outputs if outputs > 2 else 1
        self.register_buffer("has_map", torch.ones(outputs))
        self.register_buffer("prior", torch.zeros(outputs))
        self.register_buffer("sharpness", torch.ones(()))
        self.register_buffer("bias", torch.zeros(outputs))

    @property
    def finding(self) -> int | None:
        return int(self.has_map.argmax()) if self.maps == 1 else None

    def whole_scores(self, prepared: Tensor) -> UnitScores:
        raise NotImplementedError

    def kept_scores(self, prepared: Tensor, mask: Tensor) -> Tensor:
        """[B, U, maps] from the kept units alone. Those of hidden units mean nothing."""
        raise NotImplementedError

    def present(self, prepared: Tensor) -> Tensor:
        return self.units.present(prepared)

    def shown_share(self, prepared: Tensor, mask: Tensor) -> Tensor:
        """[B, 1]"""
        present = self.present(prepared)
        return (mask * present).sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp_min(1)

    def augmented(self, x: Tensor) -> Tensor:
        return self.units.jitter(x)

    def smoothed(self, scores: Tensor) -> Tensor:
        """[B, U] scores, as they rank the evidence."""
        return scores

    def place_prior(self, ranking: Tensor, evidence: Tensor) -> Tensor | None:
        """[U] to add to the ranking, from that of training rows with the finding, and their evidence."""
        return None

    def pool(self, scores: Tensor, mask: Tensor, narrowed: float = 1.0) -> Tensor:
        """[B, maps] the mean of the best kept scores. A fraction in the mask is that fraction of a unit.

        As ``narrowed`` goes from 0 to 1, the number that are pooled falls from all the units to a few.
        """
        count = int(mask.shape[1])
        most = max(1.0, count * _POOLED_SHARE**narrowed)
        ranked, order = scores.float().transpose(1, 2).sort(dim=2, descending=True, stable=True)
        kept = mask[:, None].expand_as(ranked).gather(2, order)
        reached = kept.cumsum(2)
        weights = reached.clamp_max(most) - (reached - kept).clamp_max(most)
        return (weights * ranked).sum(2) / weights.sum(2).clamp_min(1e-6)

    def logits(self, scores: Tensor, mask: Tensor, narrowed: float = 1.0) -> Tensor:
        """[B, K]. With nothing kept, they are the base rate's."""
        pooled = self.sharpness * self.pool(scores, mask, narrowed) * self.has_map + self.bias
        return self.prior + mask.sum(1, keepdim=True).clamp_max(1) * (pooled - self.prior)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        mask = mask * self.present(prepared)
        return self.logits(self.kept_scores(prepared, mask), mask)

    def blank(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.prior[None]

    def ranking(self, prepared: Tensor) -> Tensor:
        """[B, U] from the whole input: the finding's scores, or those of the likeliest class."""
        scores = self.whole_scores(prepared).in_context.float()
        if self.maps > 1:
            likeliest = self.logits(scores, self.present(prepared)).argmax(1)
            scores = scores.gather(2, likeliest[:, None, None].expand_as(scores[..., :1]))
        return (self.smoothed(scores[..., 0]) / _RANKING_STEP).round() * _RANKING_STEP

    def train(self, mode: bool = True) -> Self:
        """A frozen body keeps its batch statistics too."""
        super().train(mode)
        self.body.train(mode and any(weights.requires_grad for weights in self.body.parameters()))
        return self


class ContextScorer(UnitScorer):
    """For networks whose ``prepare`` gives each unit's own features, after a first column that says it is there.

    ``context`` and ``correction`` take those features, with the hidden units' set to zero, and the mask.
    """

    def __init__(
        self, units: TensorUnits, outputs: int, encoder: nn.Module, width: int, context: type[nn.Module], *given: Any
    ) -> None:
        super().__init__(units, outputs)
        alone = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, self.maps))
        self.body = nn.ModuleDict({"encoder": encoder, "alone": alone, "context": context(*given, self.maps)})
        self.correction = context(*given, self.maps)

    def prepare(self, x: Tensor) -> Tensor:
        return self.body.get_submodule("encoder")(x)

    def present(self, prepared: Tensor) -> Tensor:
        return prepared[..., 0]

    def _scores(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.body.get_submodule("alone")(features), self.body.get_submodule("context")(features, mask)

    def whole_scores(self, prepared: Tensor) -> UnitScores:
        alone, context = self._scores(prepared[..., 1:] * prepared[..., :1], self.present(prepared))
        return UnitScores(alone, alone + context)

    def kept_scores(self, prepared: Tensor, mask: Tensor) -> Tensor:
        features, share = prepared[..., 1:], self.shown_share(prepared, mask)[..., None]
        shown = features * (mask > 0)[..., None]
        alone, context = self._scores(shown, mask)
        return alone + share * context + (1 - share) * self.correction(shown, mask)


class Ranker(Network):
    """The selector of a model whose predictor is a ``UnitScorer``: that network's own scores of the whole input."""

    def __init__(self, scorer: UnitScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def prepare(self, x: Tensor) -> Tensor:
        return self.scorer.prepare(x)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.scorer.ranking(prepared)[..., None]


def starting_at_zero(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


def mil_plan(rows: int, steps: int, batch: int, lr: float, effort: float = 1.0) -> Plan:
    """``full`` trains the body, and ``fine_tuning`` the correction. The other stages are an audit's.

    ``effort`` is below one where each new mask is costly.
    """

    def schedule(updates: float, size: int, rate: float, most: int) -> Schedule:
        size = min(size, max(4, rows // 8))
        epochs = epochs_for(int(updates), rows, size, 1, most)
        return Schedule(epochs, size, rate, 0.1, clip=None, share=min(1.0, updates * size / rows))

    under_masks = schedule(300 * effort, 16, 4e-3, 30)
    return Plan(
        full=schedule(max(steps, 2 * rows / batch), batch, lr, 80),
        masked=schedule(500 * effort**2, 8, 1e-3, 10),
        selector=schedule(400 * effort**2, 8, lr, 10),
        joint=under_masks,
        estimator="relaxed",
        fine_tuning=under_masks,
    )
