"""The Shapley estimator: which subsets of units to evaluate, and how their values become each unit's effect.

Whoever uses a design supplies the value of a subset: a user's model with the other units hidden, or a masked predictor.
Either design's effects add up exactly to the value of all the units, less the value of none, which is the first subset.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

EXACT_UP_TO = 8
"""With more units than this, there are too many subsets to evaluate them all."""


@dataclass(frozen=True)
class AllSubsets:
    """Exact Shapley values."""

    count: int

    @property
    def masks(self) -> np.ndarray:
        """[subsets, count] booleans."""
        return (np.arange(2**self.count)[:, None] >> np.arange(self.count)) & 1 > 0

    def effects(self, values: np.ndarray) -> np.ndarray:
        """[subsets, ...] values to [count, ...] effects."""
        shares = [1 / (self.count * math.comb(self.count - 1, size)) for size in range(self.count)]
        share, sizes = np.array([*shares, 0.0]), self.masks.sum(1, keepdims=True)
        return np.tensordot(np.where(self.masks, share[sizes - 1], -share[sizes]), values - values[0], (0, 0))


@dataclass(frozen=True)
class Permutations:
    """An estimate from random orders, each paired with its reverse. One pair is exact up to pairwise interactions."""

    steps: np.ndarray
    """[orders, count] the step at which each unit is added."""

    @classmethod
    def paired(cls, places: np.ndarray) -> Self:
        """From [pairs, count] steps. The reverses make up the second half of the orders."""
        return cls(np.concatenate([places, places.max(initial=0) - places]))

    @classmethod
    def draw(cls, count: int, pairs: int, rng: np.random.Generator) -> Self:
        return cls.paired(rng.permuted(np.tile(np.arange(count), (pairs, 1)), axis=1))

    @property
    def length(self) -> int:
        """The subsets in one order, from none of the units to all."""
        return int(self.steps.max(initial=0)) + 2

    @property
    def masks(self) -> np.ndarray:
        """[orders * length, count] booleans."""
        return (self.steps[:, None] < np.arange(self.length)[:, None]).reshape(-1, self.steps.shape[1])

    def by_pair(self, values: np.ndarray) -> np.ndarray:
        """[orders * length, ...] values to [pairs, count, ...] independent estimates."""
        orders = np.arange(len(self.steps))[:, None]
        gains = np.diff(values.reshape(len(orders), self.length, *values.shape[1:]), axis=1)[orders, self.steps]
        return gains.reshape(2, -1, *gains.shape[1:]).mean(0)

    def effects(self, values: np.ndarray) -> np.ndarray:
        """[orders * length, ...] values to [count, ...] effects."""
        return self.by_pair(values).mean(0)
