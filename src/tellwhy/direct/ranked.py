"""Ranking units and keeping the best, for costly models of many units.

The model's gradients rank them where it has any. Otherwise blocks are weighed from coarse to fine, each twice: by
what it adds to the evidence so far, and by what the rest loses without it.
"""

from itertools import chain

import numpy as np

from tellwhy.core.budget import ladder
from tellwhy.direct.oracle import Queries
from tellwhy.direct.search import Search

_STEPS = 80
_COMPARISON_ROWS = 12
"""Background rows by which whole sets are compared. Blocks are weighed on others."""
_NARROWING = 2.5
"""Each scale looks at this many times fewer units than the one before."""
_FLIPS_WEIGHT = 0.6
_SOFTNESS = 0.25
"""As a share of the spread of margins."""
_SURE = -0.1
"""A objective from which more evidence adds nothing that counts."""
_NOTHING = 1e-4


def _scaled(values: np.ndarray) -> np.ndarray:
    """To at most 1 in size, and without the last digits, which are a model's rounding."""
    return np.round(values / (np.abs(values).max() or 1), 4)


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
        if not self._follow_gradients():
            yield from self._narrow()

    def _follow_gradients(self) -> bool:
        """Keep the best units so far, and also hide them; add both gradients to the scores, as in Frank and Wolfe."""
        row, total = self.row, np.zeros(self.row.count)
        steps, weights = min(_STEPS, row.left // 12), np.repeat([1, _FLIPS_WEIGHT], 2)
        for step in range(steps):
            # The first steps take random halves, so that every unit is seen.
            size, noise = (row.count // 2, 9.0) if step < 4 else (self.within, 0.05)
            masks = (row.rng.normal(0, noise, (2, row.count)) - _scaled(total)).argsort(1).argsort(1) < size
            slopes = row.slopes(np.vstack([masks, ~masks]), row.rng.choice(self.background_rows, 4))
            if slopes is None or not (step or slopes.any()):
                return False
            total += weights @ (slopes / np.abs(slopes).sum(1, keepdims=True).clip(1e-30))
        self.estimates, self.order = total, np.argsort(-_scaled(total), kind="stable")
        return steps > 0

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
            score[seen], depth[seen] = _scaled(now) + _scaled(score[seen]) * (now != 0) / 4, level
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
        # The rest of a text is long, and so costly to ask about: what counts clearly against is spared that.
        asked = (
            adds >= np.median(adds)
            if len(blocks) > 8 and not self.row.masker.background_size
            else np.ones(len(blocks), bool)
        )
        rest = yield from self.row.ask(~np.vstack([context, context ^ blocks[asked]]), background_rows)
        loses, more = np.zeros((2, len(blocks)))
        loses[asked], more[asked] = (sign[asked] * (side[0] - side[1:]).mean(1) for side in rest)
        return _scaled(adds) + _FLIPS_WEIGHT * _scaled(loses), estimates + more

    def _both(self, masks: np.ndarray) -> Queries[np.ndarray]:
        """[masks, 2, comparison rows] margins."""
        outcome = yield from self.row.ask(np.vstack([masks, ~masks]), self.comparison_rows)
        return outcome.margin.reshape(2, len(masks), len(self.comparison_rows)).swapaxes(0, 1)

    def _objective(self, margins: np.ndarray) -> np.ndarray:
        """How nearly the decision holds, plus how nearly it flips. It rises to zero."""
        return -np.logaddexp(0, margins * [[-1], [1]] / (_SOFTNESS * self.scale)).mean(-1) @ [1, _FLIPS_WEIGHT]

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
            objective = np.where(holds | ~holds.any(), self._objective(margins), -np.inf)
            best = np.flatnonzero(objective >= min(objective.max() - _NOTHING, _SURE))[0]
            self.kept, self.margins = masks[best], margins[best]
            if holds.any():
                return

    def prune(self, aim: float) -> Queries[None]:
        """First, at one stroke, those that never moved the model; then one by one, the weakest first.

        They go if nothing is lost, or if the decision still both holds and flips surely.
        """
        least = min(self._objective(self.margins) - _NOTHING, _SURE)
        needed = np.minimum(self._shares(self.margins), aim)
        singly = (np.arange(self.row.count) == unit for unit in self.order[self.kept[self.order]][::-1])
        for some in chain([self.estimates == 0], singly):
            if not (self.kept & some).any():
                continue
            mask = self.kept & ~some
            margins = (yield from self._both(mask[None]))[0]
            if self._objective(margins) >= least and (self._shares(margins) >= needed).all():
                self.kept, self.margins = mask, margins
