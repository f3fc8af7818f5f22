"""AUROC on validation rows, with the standard errors that decisions about a fit need."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from tellwhy.fitted.base import Rows

_CLEAR_OF_CHANCE = 2.5
"""In standard errors."""


@dataclass(frozen=True)
class Auroc:
    """With more than two classes, the mean over classes of each against the rest. With a single class, 0.5."""

    value: float
    chance: float
    """The value that a guess would seldom exceed on these rows. It is above 1 where they are too few to tell."""
    influence: np.ndarray
    """Each group's part in the error of ``value`` (DeLong et al., 1988)."""

    @classmethod
    def of(cls, output: Tensor, rows: Rows) -> Self:
        from scipy.stats import rankdata

        labels, scores = rows.y.argmax(1).numpy(), output.double().log_softmax(1).numpy()
        if scores.shape[1] == 2:  # A probability near 1 would lose the order.
            scores = scores - scores[:, ::-1]
        groups = np.arange(len(rows)) if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
        if len(classes := np.unique(labels)) < 2:
            return cls(0.5, np.inf, np.zeros(groups.max() + 1))
        values, errors, influence = [], [], np.zeros(len(rows))
        for label in classes:
            has, ranks = labels == label, rankdata(scores[:, label])
            above = (ranks[has] - rankdata(scores[has, label])) / (~has).sum()
            below = 1 - (ranks[~has] - rankdata(scores[~has, label])) / has.sum()
            influence[has] += (above - above.mean()) / len(above)
            influence[~has] += (below - below.mean()) / len(below)
            values.append(above.mean())
            errors.append(np.sqrt((len(rows) + 1) / (12 * len(above) * len(below))))
        chance = 0.5 + _CLEAR_OF_CHANCE * np.mean(errors) / np.sqrt(len(classes) - 1)
        return cls(float(np.mean(values)), float(chance), np.bincount(groups, influence / len(classes)))

    @property
    def beats_chance(self) -> bool:
        return self.value > self.chance

    def leads(self, other: "Auroc", least: float, errors: float = 0.0) -> bool:
        """Whether it is ahead by more than ``least``, and by so many standard errors of the paired difference."""
        return self.value - other.value > max(least, errors * float(np.linalg.norm(self.influence - other.influence)))

    def __str__(self) -> str:
        return f"{self.value:.3f}"
