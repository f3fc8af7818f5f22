"""Masks of an explanation's size that cannot leak: random, the best fixed one, and an adaptive one."""

from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.audits.evaluator import Evaluator
from tellwhy.fitted.base import Batch, Rows, top
from tellwhy.fitted.methods.fixed import MOST_SEARCHED, FixedMasks

_TREE_ROWS = 20_000
_END_ROWS = 4000


class Controls:
    """Makes the control masks. ``focus`` is a typical number of kept units."""

    def __init__(self, evaluator: Evaluator, focus: int) -> None:
        self.evaluator, self.context, self.focus = evaluator, evaluator.context, focus
        self._of_size, self._end = cache(self._search), cache(self._better_end)

    def random(self, sizes: Tensor) -> Tensor:
        return top(self.context.noise("random control"), sizes, self.context.present)

    @cached_property
    def _fixed(self) -> FixedMasks:
        return FixedMasks(
            self.evaluator.network, self.context.units, self.context.task, self.evaluator.training, self.focus
        )

    def _search(self, size: int) -> list[int]:
        chosen, forests = self._fixed.of_size(size), self.evaluator.forests
        if forests is not None and size <= MOST_SEARCHED and forests.help_with(chosen):
            return self._fixed.improved(chosen, forests.costs)
        return chosen

    def fixed_units(self, sizes: Tensor) -> list[int]:
        return self._of_size(max(1, round(float(sizes.mean()))))

    def fixed(self, sizes: Tensor, rows: Rows | None = None) -> Tensor:
        """The same units for every row, chosen on training rows. For text, the first or the last words.

        ``sizes`` are of the held-out rows. Other ``rows`` get as many units, or as large a share of their words.
        """
        context = self.context
        present = context.present if rows is None else context.present_in(rows)
        if context.units.count is not None:
            return torch.zeros_like(present).index_fill(1, torch.tensor(self.fixed_units(sizes)), 1.0) * present
        kept = sizes if rows is None else _share_of(present, self._share(sizes))
        return top(self.end(sizes) * present.cumsum(1), kept, present)

    def _share(self, sizes: Tensor) -> float:
        return float(sizes.sum() / self.context.present.sum().clamp_min(1))

    def end(self, sizes: Tensor) -> int:
        """Which end of a text is more informative: -1 for its first words, and 1 for its last."""
        return self._end(self._share(sizes))

    def _better_end(self, share: float) -> int:
        context = self.context

        def loss(direction: int) -> float:
            def of(batch: Batch) -> Tensor:
                present = context.units.present(batch.x)
                mask = top(direction * present.cumsum(1), _share_of(present, share), present)
                return context.task.loss(self.evaluator.on_labels(batch.x, mask), batch.y)

            return float(context.training.over(context.training.train.sample(_END_ROWS), of).mean())

        return min((-1, 1), key=loss)

    def adaptive(self, sizes: Tensor) -> Tensor:
        """Each unit is chosen from the values kept before it, so whatever the leak test reads here is error."""
        if self.context.units.count is None:
            return self._adaptive_words(sizes)
        size = max(1, round(float(sizes.mean())))
        tree, leaves = self._tree
        spare = [*self._of_size(size), *self._fixed.ranking]
        masks = torch.zeros_like(self.context.present)
        paths: dict[int, tuple[int, ...]] = {0: ()}
        for node in range(tree.node_count):  # A parent always comes before its children.
            if tree.children_left[node] >= 0:
                path = (*paths[node], int(tree.feature[node]))
                paths |= {tree.children_left[node]: path, tree.children_right[node]: path}
        for leaf in np.unique(leaves):
            units = list(dict.fromkeys([*paths[leaf], *spare]))[:size]
            masks[torch.from_numpy(np.flatnonzero(leaves == leaf))[:, None], torch.tensor(units)] = 1
        return masks * self.context.present

    @cached_property
    def _tree(self) -> tuple[Any, np.ndarray]:
        """A decision tree over one number for each unit, and the leaf of each held-out row."""
        from sklearn.tree import DecisionTreeRegressor

        train = self.evaluator.training.train.sample(_TREE_ROWS)
        values = self._unit_values(train)
        features = None if values.shape[1] <= 50 else 0.2
        tree = DecisionTreeRegressor(min_samples_leaf=5, max_depth=64, max_features=features, random_state=0)
        tree.fit(values, train.y.numpy())
        return tree.tree_, tree.apply(self._unit_values(self.context.held))

    def _unit_values(self, rows: Rows) -> np.ndarray:
        return self.context.training.over(rows, lambda batch: self.context.units.values(batch.x)).numpy()

    def _adaptive_words(self, sizes: Tensor) -> Tensor:
        """For text: half the words at random; then their neighbours if the output is high, else more at random."""
        present, noise = self.context.present, self.context.noise("adaptive control")
        sizes = _share_of(present, self._share(sizes))
        first = top(noise, (sizes / 2).ceil(), present)
        output = self.evaluator.read(first).reference[0]
        above_average = self.context.task.mean(output)[:, -1:] > self.evaluator.train_reference[:, -1].mean()
        beside = functional.max_pool1d(first[:, None], 3, 1, 1)[:, 0]
        return top(4 * first + 2 * beside * above_average + noise, sizes, present)


def _share_of(present: Tensor, share: float) -> Tensor:
    return (share * present.sum(1)).round().clamp_min(1)
