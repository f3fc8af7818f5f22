"""Masks of an explanation's size that cannot leak: random, the best fixed one, and an adaptive one."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.audits.evaluator import Evaluator
from tellwhy.core import Batch, Rows, top
from tellwhy.methods.fixed import FixedMasks

_TREE_ROWS = 20_000


class Controls:
    """``focus`` is a typical number of kept units."""

    def __init__(self, evaluator: Evaluator, focus: int) -> None:
        self.evaluator, self.context, self.focus = evaluator, evaluator.context, focus

    def random(self, sizes: Tensor) -> Tensor:
        return top(self.context.noise("random control"), sizes, self.context.present)

    @cached_property
    def _fixed(self) -> FixedMasks:
        return FixedMasks(
            self.evaluator.network, self.context.units, self.context.task, self.evaluator.training, self.focus
        )

    def fixed_units(self, sizes: Tensor) -> list[int]:
        return self._fixed.of_size(max(1, round(float(sizes.mean()))))

    def fixed(self, sizes: Tensor) -> Tensor:
        """The same units for every row, chosen on training rows. For text, the first or the last words."""
        context = self.context
        if context.units.count is not None:
            return torch.zeros_like(context.present).index_fill(1, torch.tensor(self.fixed_units(sizes)), 1.0)
        share = float(sizes.sum() / context.present.sum().clamp_min(1))

        def loss(direction: int) -> float:
            def of(batch: Batch) -> Tensor:
                present = context.units.present(batch.x)
                mask = top(direction * present.cumsum(1), (share * present.sum(1)).round().clamp_min(1), present)
                return context.task.loss(self.evaluator.on_labels(batch.x, mask), batch.y)

            return float(context.training.over(context.training.val, of).mean())

        return top(min((-1, 1), key=loss) * context.present.cumsum(1), sizes, context.present)

    def adaptive(self, sizes: Tensor) -> Tensor:
        """Each unit is chosen from the values kept before it, so whatever the leak test reads here is error."""
        if self.context.units.count is None:
            return self._second_look(sizes)
        size = max(1, round(float(sizes.mean())))
        tree, leaves = self._tree
        spare = [*self._fixed.of_size(size), *self._fixed.ranking]
        masks = torch.zeros_like(self.context.present)
        paths: dict[int, tuple[int, ...]] = {0: ()}
        for node in range(tree.node_count):  # A parent always comes before its children.
            if tree.children_left[node] >= 0:
                path = (*paths[node], int(tree.feature[node]))
                paths |= {tree.children_left[node]: path, tree.children_right[node]: path}
        for leaf in np.unique(leaves):
            units = list(dict.fromkeys([*paths[leaf], *spare]))[:size]
            masks[torch.from_numpy(np.flatnonzero(leaves == leaf))[:, None], torch.tensor(units)] = 1
        return masks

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

    def _second_look(self, sizes: Tensor) -> Tensor:
        """For text: half the words at random; then their neighbours if they lean one way, else more at random."""
        present, noise = self.context.present, self.context.noise("adaptive control")
        share = sizes.sum() / present.sum().clamp_min(1)
        sizes = (share * present.sum(1)).round().clamp_min(1)
        first = top(noise, (sizes / 2).ceil(), present)
        output = self.evaluator.read(first)[1]
        leaning = self.context.task.mean(output)[:, -1:] > self.evaluator.train_reference[:, -1].mean()
        beside = functional.max_pool1d(first[:, None], 3, 1, 1)[:, 0]
        return top(4 * first + 2 * beside * leaning + noise, sizes, present)
