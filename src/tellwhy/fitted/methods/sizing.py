"""The rule that says, on validation rows, whether a selection is large enough."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tellwhy.fitted.base import Rows, Task

LOSS_ALLOWED = 0.03
"""The share of the whole input's gain in log-likelihood that counts as almost nothing."""
DRIFT_ALLOWED = 0.15
"""Labels can favour a small selection by accident, so its predictions must also stay this close to the full ones."""


class SizeRule:
    """Compares outputs on ``val`` with ``whole``, the outputs from the whole input."""

    def __init__(self, task: Task, val: Rows, whole: Tensor, tolerance: float | None = None) -> None:
        self.task, self.val, self.whole, self.tolerance = task, val, whole, tolerance
        base = task.base(val).expand_as(whole)
        self.gain = max(self.loss(base) - self.loss(whole), self.drift(base) / 2, 1e-6)
        """What the whole input gains over the base rate, in nats."""

    def _mean(self, values: Tensor) -> float:
        weight = torch.ones(len(values)) if self.val.weight is None else self.val.weight
        return float(weight @ values / weight.sum())

    def loss(self, output: Tensor) -> float:
        return self._mean(self.task.loss(output, self.val.y))

    def drift(self, output: Tensor) -> float:
        return self._mean(self.task.divergence(output, self.task.mean(self.whole)))

    def is_closer(self, output: Tensor, other: Tensor, margin: float = 0.0) -> bool:
        """Whether ``output`` drifts less than ``other``, by a standard error and a ``margin`` of the gain."""
        whole = self.task.mean(self.whole)
        lead = self.task.divergence(other, whole) - self.task.divergence(output, whole)
        return self._mean(lead) > float(lead.std(correction=0)) / len(lead) ** 0.5 + margin * self.gain + 1e-6

    def accuracy(self, output: Tensor) -> float:
        """Accuracy, or R² for a regression."""
        if self.task.regression:
            return 1 - self.loss(output) / max(self.loss(self.task.base(self.val).expand_as(output)), 1e-12)
        return self._mean((output.argmax(-1) == self.val.y.argmax(-1)).float())

    def accepts(self, output: Tensor) -> bool:
        if self.tolerance is not None:
            best = self.accuracy(self.whole)
            return self.accuracy(output) >= best - self.tolerance * abs(best)
        drift, lost = self.drift(output), self.loss(output) - self.loss(self.whole)
        return drift <= LOSS_ALLOWED * self.gain or (
            lost <= LOSS_ALLOWED * self.gain and drift <= DRIFT_ALLOWED * self.gain
        )

    def smallest(self, sizes: Sequence[int], output_at: Callable[[int], Tensor]) -> int | None:
        return next((size for size in sizes if self.accepts(output_at(size))), None)
