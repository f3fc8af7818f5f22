"""The best mask that is the same for every row: the control that any adaptive selection has to beat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor, nn

from tellwhy.fitted.base import Batch, Network, Objective, Placed, Task, repeat, weighted_mean
from tellwhy.fitted.base.gates import anchor, logistic_noise, relax
from tellwhy.fitted.base.units import TensorUnits
from tellwhy.fitted.training.plan import TrainingContext

Losses = Callable[[Sequence[list[int]]], Tensor]
"""A loss for each set of units."""

MOST_SEARCHED = 12
_SEARCHED_UNITS = 150
_SEARCHED_CELLS = 50_000


class FixedMasks:
    """Finds, for any size, the units that serve ``predictor`` best on the context's training rows.

    Narrow tables are searched directly. Otherwise one ranking is learnt by gradient, for sizes around ``focus``.
    """

    def __init__(
        self, predictor: Network, units: TensorUnits, task: Task, training: TrainingContext, focus: int | None = None
    ) -> None:
        assert units.count is not None
        self.count = units.count
        self._found: dict[int, list[int]] = {}
        self._steady, self._steadiness = predictor.steady_order(), training.plan.steadiness
        self._search = training.plan.cheap and self.count <= _SEARCHED_UNITS
        if self._search:
            self._losses = _mask_losses(predictor, task, training, min(4000, max(800, _SEARCHED_CELLS // self.count)))
            self.ranking = self._eliminate(predictor.in_use())
        else:
            objective = _Ranking(predictor, units, task, focus)
            epochs = max(1, training.plan.selector.epochs // 2)
            schedule = replace(training.plan.selector, epochs=epochs, lr=0.3, weight_decay=0.0, patience=None)
            training.loop("fixed mask", objective, training.train, None, schedule)
            self._logits = objective.logits.detach()
            self.ranking = self._logits.argsort(descending=True, stable=True).tolist()

    def start(self, selector: Network) -> None:
        """Initialise a selector from the learnt ranking, if it is of a kind that allows that."""
        if isinstance(selector, Placed) and not self._search:
            selector.start_from(self._logits - self._logits.quantile(0.9))

    def of_size(self, size: int) -> list[int]:
        """Unit numbers, the most useful first."""
        if not self._search or size >= self.count or size > MOST_SEARCHED:
            return self.ranking[:size]
        if size not in self._found:
            smaller = self.of_size(size - 1) if size > 1 else []
            grown = [[*smaller, unit] for unit in self.ranking[: size + 12] if unit not in smaller]
            self._found[size] = self.improved(_best([self.ranking[:size], *grown], self._losses), self._losses)
        return self._steadied(self._found[size])

    def _steadied(self, best: list[int]) -> list[int]:
        """The predictor's own first units, where they lose little against the best that were found."""
        if len(steady := self._steady[: len(best)]) < len(best):
            return best
        none, ours, theirs = self._losses([[], best, steady])
        return steady if theirs - ours <= self._steadiness * (none - ours) else best

    def _eliminate(self, used: Tensor | None) -> list[int]:
        """Backward elimination, which, unlike adding units one by one, sees pairs that only work together."""
        left = list(range(self.count)) if used is None else used.nonzero()[:, 0].tolist()
        dropped = [unit for unit in range(self.count) if unit not in left]
        while len(left) > 1:
            without = self._losses([[other for other in left if other != unit] for unit in left])
            least = [left[i] for i in without.argsort(stable=True)[: max(1, (len(left) - 10) // 2)]]
            dropped += least
            left = [unit for unit in left if unit not in least]
        return left + dropped[::-1]

    def improved(self, chosen: list[int], losses: Losses) -> list[int]:
        """Swap one unit at a time while that helps."""
        for _ in range(3):
            spare = [unit for unit in self.ranking if unit not in chosen][:4]
            swaps = [[*chosen[:i], *chosen[i + 1 :], unit] for i in range(len(chosen)) for unit in spare]
            if (better := _best([chosen, *swaps], losses)) == chosen:
                break
            chosen = better
        return sorted(chosen, key=self.ranking.index)


def _best(sets: Sequence[list[int]], losses: Losses) -> list[int]:
    return sets[int(losses(sets).argmin())]


def _mask_losses(predictor: Network, task: Task, training: TrainingContext, most: int) -> Losses:
    rows = training.train.sample(most)
    batch = next(rows.batches(training.loop.device, len(rows)))
    with torch.no_grad():
        prepared = predictor.prepare(batch.x)

    @cache
    @torch.no_grad()
    def loss(units: frozenset[int]) -> float:
        mask = torch.zeros(1, batch.x.shape[1], device=batch.x.device)
        mask[0, sorted(units)] = 1
        output = predictor.read(prepared, repeat(mask, len(prepared)))[:, : task.outputs]
        return float(weighted_mean(task.loss(output, batch.y), batch))

    return lambda sets: torch.tensor([loss(frozenset(units)) for units in sets])


class _Ranking(Objective):
    frozen = ("predictor",)

    def __init__(self, predictor: Network, units: TensorUnits, task: Task, focus: int | None) -> None:
        super().__init__()
        self.predictor, self.units, self.task, self.focus = predictor, units, task, focus
        self.logits = nn.Parameter(torch.zeros(units.count or 0))

    def forward(self, batch: Batch) -> Tensor:
        present = self.units.present(batch.x)
        count, draw = present.shape[1], torch.rand(len(present), device=present.device)
        sizes = (0.6 * count) ** draw if self.focus is None else self.focus * (2.5 * draw).clamp_max(1)
        sizes = sizes.round().clamp(1, count)
        noisy = anchor(self.logits.expand_as(present), present, sizes) + logistic_noise(present)
        mask = relax(noisy, self.progress)
        output = self.predictor(self.units.jitter(batch.x), mask)[:, : self.task.outputs]
        return weighted_mean(self.task.loss(output, batch.y), batch)
