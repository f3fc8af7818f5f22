"""Ranking a signal's windows and keeping the best.

Blocks are weighed from coarse to fine, each twice: by what it adds to the evidence so far, and by what the rest loses
without it.
"""

from itertools import chain

import numpy as np

from tellwhy.core.budget import ladder
from tellwhy.direct.oracle import Queries
from tellwhy.direct.search import FLIPS_WEIGHT, NO_GAIN, SURE_ENOUGH, Search, objective_of, scaled

_COMPARISON_ROWS = 12
"""Background rows by which whole sets are compared. Blocks are weighed on others."""
_NARROWING = 2.5
"""Each scale looks at this many times fewer units than the one before."""


class Ranked(Search):
    margins: np.ndarray
    """[2, comparison rows] with the evidence kept, and with the evidence hidden."""

    def survey(self) -> Queries[None]:
        row = self.row
        self.comparison_rows, self.order = (
            self.background_rows[: min(_COMPARISON_ROWS, max(1, row.left // 80))],
            np.arange(row.count),
        )
        self.margins = (yield from self._both(self.kept[None]))[0]
        self.scale = max(float(self.margins.std()), float(self.margins[1, 0]) / 2, 1e-9)
        yield from self._narrow()

    def _narrow(self) -> Queries[None]:
        row = self.row
        scales = [*row.masker.blocks(row.number), np.arange(row.count)]
        score, depth = np.zeros((2, row.count))
        active, context = ~self.kept, self.kept
        spare = max(row.left // 3, row.left - 2 * len(self.comparison_rows) * (len(self._sizes(0)) + 5))
        budgets = spare * np.arange(1, len(scales) + 1) / sum(range(len(scales) + 1))
        for level, (labels, calls) in enumerate(zip(scales, budgets.astype(int), strict=True)):
            numbers = list(dict.fromkeys(labels[self.order[active[self.order]]].tolist()))
            blocks = labels == np.array(numbers[: max(2, calls // 2 - 1)])[:, None]
            background_rows = np.roll(self.background_rows[::-1], -16 * level)[: max(1, calls // (2 * len(blocks) + 2))]
            objective, estimates = yield from self._weigh(blocks, context, background_rows)
            seen, per_unit = blocks.any(0), blocks / blocks.sum(1, keepdims=True)
            now = (objective @ per_unit)[seen]
            score[seen], depth[seen] = scaled(now) + scaled(score[seen]) * (now != 0) / 4, level
            self.estimates[seen] = (estimates @ per_unit)[seen]
            self.order = np.lexsort([labels, -score, -depth * (score > 0)])
            sizes = self.within * _NARROWING ** (len(scales) - 1 - level), self.within
            active, context = (np.isin(labels, labels[self.order[: int(size)]]) for size in sizes)
            context &= score > 0

    def _weigh(
        self, blocks: np.ndarray, context: np.ndarray, background_rows: np.ndarray
    ) -> Queries[tuple[np.ndarray, np.ndarray]]:
        """Each block's objective, on a scale of its own, and its effect on the output."""
        sign = np.where((blocks & context).any(1), -1, 1)
        kept = yield from self.row.ask(np.vstack([context, context ^ blocks]), background_rows)
        adds, estimates = (sign * (side[1:] - side[0]).mean(1) for side in kept)
        rest = yield from self.row.ask(~np.vstack([context, context ^ blocks]), background_rows)
        loses, more = (sign * (side[0] - side[1:]).mean(1) for side in rest)
        return scaled(adds) + FLIPS_WEIGHT * scaled(loses), estimates + more

    def _both(self, masks: np.ndarray) -> Queries[np.ndarray]:
        """[masks, 2, comparison rows] margins."""
        outcome = yield from self.row.ask(np.vstack([masks, ~masks]), self.comparison_rows)
        return outcome.margin.reshape(2, len(masks), len(self.comparison_rows)).swapaxes(0, 1)

    @staticmethod
    def _shares(margins: np.ndarray) -> np.ndarray:
        """[..., 2] how often it holds, and how often it flips."""
        return (margins * [[1], [-1]] > 0).mean(-1)

    def adopt(self, kept: np.ndarray) -> Queries[None]:
        self.kept, self.margins = kept, (yield from self._both(kept[None]))[0]

    def learn(self, background_rows: np.ndarray, margins: np.ndarray) -> float:
        """The comparison rows gain the perturbed inputs under which it failed worst. Their flips are taken to be like
        the others'."""
        worst = np.argsort(margins, kind="stable")[:4]
        self.comparison_rows = np.concatenate([self.comparison_rows, background_rows[worst]])
        self.margins = np.hstack([self.margins, [margins[worst], np.resize(self.margins[1], len(worst))]])
        return float((self.margins[0] > 0).mean())

    def _sizes(self, start: int) -> list[list[int]]:
        """In rounds. Up to ``within`` units are spent on flipping too. Beyond that, only on holding."""
        small = sorted({-(-self.within // part) for part in (1, 2, 4, 8)} | {2 * self.within // 3})
        large = ([size] for size in ladder(self.most)[::-2][::-1] if size > max(start, self.within))
        return [[size for size in small if size > start], *large]

    def grow(self, aim: float) -> Queries[None]:
        masks, margins = self.kept[None], self.margins[None]
        places = np.where(self.kept, -1, np.argsort(self.order)).argsort().argsort()
        for some in self._sizes(int(self.kept.sum())):
            more = places < np.array(some, int)[:, None]
            masks, margins = np.vstack([masks, more]), np.vstack([margins, (yield from self._both(more))])
            holds = self._shares(margins)[:, 0] >= aim
            objective = np.where(holds | ~holds.any(), objective_of(margins, self.scale), -np.inf)
            best = np.flatnonzero(objective >= min(objective.max() - NO_GAIN, SURE_ENOUGH))[0]
            self.kept, self.margins = masks[best], margins[best]
            if holds.any():
                return

    def prune(self, aim: float) -> Queries[None]:
        """First, at one stroke, those that never moved the model; then one by one, the weakest first.

        They go if nothing is lost, or if the decision still both holds and flips surely.
        """
        least = min(objective_of(self.margins, self.scale) - NO_GAIN, SURE_ENOUGH)
        needed = np.minimum(self._shares(self.margins), aim)
        singly = (np.arange(self.row.count) == unit for unit in self.order[self.kept[self.order]][::-1])
        for some in chain([self.estimates == 0], singly):
            if not (self.kept & some).any():
                continue
            mask = self.kept & ~some
            margins = (yield from self._both(mask[None]))[0]
            if objective_of(margins, self.scale) >= least and (self._shares(margins) >= needed).all():
                self.kept, self.margins = mask, margins
