"""Extra trees on a table's commonest sets of columns, blended into the evaluator where they read those better.

A set's trees learn from all the training rows, whichever rows that set was chosen for. So they know no code.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.context import AuditContext
from tellwhy.fitted.base import Rows

_TREES, _SCREENING_TREES = 24, 8
"""The number of trees for each of the evaluator's networks, and for screening a set of columns."""
_MOST_ROWS = 30_000
_MOST_SETS = 16
_LEAST_SHARE = 0.03
"""The share of an explanation's rows that must keep a set of columns for it to get trees."""
_LEAST_SAVING = 0.01
"""The share of the base rate's loss that trees must save."""
_BLENDS = [(0.0, 1), *itertools.product((0.2, 0.5, 0.8, 0.95), (1, 2, 4))]
"""The trees' weight, and a power that sharpens their probabilities, which are often too timid."""

Columns = tuple[int, ...]


class Forests:
    """``networks(rows, masks)`` gives [networks, n, heads, K] means. Trees serve the heads that have targets."""

    def __init__(self, context: AuditContext, networks: Callable[[Rows, Tensor], Tensor]) -> None:
        self.context, self.task, self._networks = context, context.task, networks
        self.train, self.val = context.training.train.sample(_MOST_ROWS), context.training.val
        self._y = self.val.y.unflatten(1, (-1, self.task.outputs))
        self._weight = torch.ones(len(self.val)) if self.val.weight is None else self.val.weight
        self._sets: dict[Columns, tuple[list[int], Tensor]] = {}
        """Each head's blend, and the trees' [networks, n, heads, K] means on the held-out rows."""
        self._screened = cache(self._screen)

    @property
    def used(self) -> bool:
        return bool(self._sets)

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        context = self.context
        return [
            context.training.over(rows, lambda batch: context.units.values(batch.x)).numpy()
            for rows in (self.train, self.val, context.held)
        ]

    def _grow(self, columns: Columns, trees: int, seed: int, asked: int) -> list[Tensor]:
        """[n, heads, K] for the validation rows, and if two are ``asked``, for the held-out rows."""
        from scipy.sparse import csr_array
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        known, *others = (table[:, columns] for table in self._tables[: 1 + asked])
        y, many = self.train.y.numpy(), self.task.outputs > 2
        weight = np.ones(len(y)) if self.train.weight is None else self.train.weight.numpy()
        first = y[:, : self.task.outputs]
        forest = (ExtraTreesClassifier if many else ExtraTreesRegressor)(trees, max_features=0.5, random_state=seed)
        forest.fit(known, first.argmax(1) if many else first[:, -1], weight)
        totals = [np.zeros((len(table), y.shape[1])) for table in others]
        for tree in forest.estimators_:
            leaves = csr_array((weight, (tree.apply(known), np.arange(len(y)))), (tree.tree_.node_count, len(y)))
            sums, sizes = leaves @ y, leaves.sum(1)[:, None]
            for total, at in zip(totals, map(tree.apply, others), strict=True):
                total += sums[at] / sizes[at]
        return [torch.from_numpy(total / trees).float().unflatten(1, (-1, self.task.outputs)) for total in totals]

    def _blend(self, networks: Tensor, trees: Tensor, weight: float, power: int) -> Tensor:
        return torch.lerp(networks, trees if self.task.regression else (power * trees.log()).softmax(-1), weight)

    def _blends(self, columns: Columns, trees: Tensor) -> Tensor:
        """[blends, n, heads, K] outputs on the validation rows."""
        mask = torch.zeros(len(self.val), self._tables[0].shape[1]).index_fill(1, torch.tensor(columns), 1.0)
        networks = self._networks(self.val, mask).mean(0)[:, : trees.shape[1]]
        return self.task.output(torch.stack([self._blend(networks, trees, *blend) for blend in _BLENDS]))

    def _losses(self, outputs: Tensor) -> Tensor:
        """[blends, n, heads]"""
        return self.task.loss(outputs, self._y) * self._weight[:, None]

    def _screen(self, columns: Columns) -> tuple[Tensor, Tensor]:
        """The first head's [blends, n] losses, with a few trees, which are the same at every seed; and the set's cost.

        That is its best blend's loss, or with many classes its error, since it competes on accuracy there.
        """
        outputs = self._blends(columns, self._grow(columns, _SCREENING_TREES, 0, 1)[0])
        losses = self._losses(outputs)[..., 0]
        least, best = losses.mean(1).min(0)
        right = self._y[:, 0].gather(1, outputs[best, :, 0].argmax(1, keepdim=True))[:, 0]
        return losses, 1 - (right * self._weight).mean() if self.task.outputs > 2 else least

    def costs(self, sets: Sequence[list[int]]) -> Tensor:
        return torch.stack([self._screened(tuple(sorted(columns)))[1] for columns in sets])

    def help_with(self, columns: Iterable[int]) -> bool:
        """Whether trees lower the loss on these columns enough to justify their time, by more than a standard error."""
        losses = self._screened(tuple(sorted(columns)))[0]
        saved = losses[0] - losses[losses.mean(1).argmin()]
        first = self.val.with_targets(self._y[:, 0])
        base = self.task.divergence(self.task.base(first).expand_as(first.y), first.y).mean()
        return bool(saved.mean() > max(_LEAST_SAVING * base, saved.std(correction=0) / len(saved) ** 0.5))

    def learn(self, fixed: Sequence[list[int]], explanations: Sequence[Tensor]) -> None:
        """Grow trees for the whole input and the ``fixed`` sets, and for the explanations' commonest, if they help."""
        sets = [tuple(sorted(columns)) for columns in (range(self._tables[0].shape[1]), *fixed)]
        if not any(map(self.help_with, sets)):
            return
        shares: dict[Columns, float] = {}
        for masks in explanations:
            for mask, count in zip(*masks.unique(dim=0, return_counts=True), strict=True):
                if (share := float(count) / len(masks)) >= _LEAST_SHARE and mask.any():
                    shares[_columns(mask)] = max(share, shares.get(_columns(mask), 0))
        common = sorted(shares, key=lambda columns: -shares[columns])[:_MOST_SETS]
        seeds = [self.context.training.loop.seed_for("trees", number) % 2**32 for number in range(2)]
        for columns in dict.fromkeys([*sets, *common]):
            on_val, on_held = map(torch.stack, zip(*(self._grow(columns, _TREES, s, 2) for s in seeds), strict=True))
            self._sets[columns] = (
                self._losses(self._blends(columns, on_val.mean(0))).mean(1).argmin(0).tolist(),
                on_held,
            )

    def blended(self, means: Tensor, masks: Tensor) -> Tensor:
        """The networks' means on the held-out rows, with the trees' blended in wherever a mask has any."""
        means, sizes = means.clone(), masks.sum(1)
        for columns, (blends, trees) in self._sets.items():
            rows = (masks[:, columns].sum(1) == len(columns)) & (sizes == len(columns))
            for head, blend in enumerate(blends):
                means[:, rows, head] = self._blend(means[:, rows, head], trees[:, rows, head], *_BLENDS[blend])
        return means


def _columns(mask: Tensor) -> Columns:
    return tuple(mask.nonzero()[:, 0].tolist())
