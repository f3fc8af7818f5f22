"""95% intervals over groups of rows: from a bootstrap whose resamples serve every figure, so that differences are
paired; or, where small p-values are needed, from a clustered variance.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

Figure = dict[str, float] | None
_CELLS = 8_000_000


def figure(draws: np.ndarray) -> Figure:
    """From a statistic on the rows as they are, followed by the same on each resample. None where it is undefined."""
    value, resampled = draws[0], draws[1:][np.isfinite(draws[1:])]
    if not np.isfinite(value) or not len(resampled):
        return None
    low, high = np.quantile(resampled, [0.025, 0.975])
    return {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}


class Resampler:
    def __init__(self, groups: np.ndarray, weights: np.ndarray | None = None, seed: int = 0) -> None:
        import pandas as pd  # Here, so that the command's help does not wait for it.

        group = pd.factorize(groups)[0]
        self.groups = count = int(group.max(initial=-1)) + 1
        rng = np.random.default_rng(seed)
        resamples = min(1000, max(200, _CELLS // max(len(group), 1)))
        self.weights = np.ones((resamples + 1, len(group)), np.float32)
        """[1 + resamples, n] how much each row counts. The first line is the rows as they are."""
        for line in self.weights[1:] if count else ():
            line[:] = np.bincount(rng.integers(count, size=count), minlength=count)[group]
        if weights is not None:
            self.weights *= weights
        self._noise = np.append(0, rng.standard_normal(resamples))

    def with_training_variance(self, draws: np.ndarray, difference: float) -> np.ndarray:
        """Widen the draws of a statistic of two pooled models by its difference between the two alone.

        That difference is twice the pool's own standard error, which allows for judging it from a single pair. The
        widening is linear, so differences between statistics stay paired.
        """
        return draws + self._noise[: len(draws)] * np.nan_to_num(difference)

    def unresampled(self) -> Self:
        """The rows as they are, and no more."""
        part = copy.copy(self)
        part.weights = self.weights[:1]
        return part

    def pooled_means(self, values: np.ndarray) -> np.ndarray:
        """``means`` of [n] values; or of [3, n], from a pool and then from each of its two models."""
        if values.ndim == 1:
            return self.means(values)
        first, second = (self.unresampled().means(one)[0] for one in values[1:])
        return self.with_training_variance(self.means(values[0]), first - second)

    def take(self, positions: np.ndarray) -> Self:
        """The same resamples, for some of the rows."""
        part = copy.copy(self)
        part.weights = self.weights[:, positions]
        return part

    def ratios(self, above: Any, below: Any) -> np.ndarray:
        """Draws of Σ above / Σ below. Rows where either is NaN are left out."""
        above, below = np.broadcast_arrays(np.asarray(above, np.float64), np.asarray(below, np.float64))
        known = ~(np.isnan(above) | np.isnan(below))
        terms = np.where(known, [above, below], 0).T
        totals = np.concatenate([part @ terms for part in np.array_split(self.weights, 16)])
        with np.errstate(divide="ignore", invalid="ignore"):
            return totals[:, 0] / totals[:, 1]

    def means(self, values: Any) -> np.ndarray:
        return self.ratios(values, 1.0)

    def mean(self, values: Any) -> Figure:
        return figure(self.means(values))

    def ratio(self, above: Any, below: Any) -> Figure:
        return figure(self.ratios(above, below))

    def figure(self, statistic: Callable[[np.ndarray], float]) -> Figure:
        """Any function of the [n] row weights."""
        return figure(np.array([statistic(line) for line in self.weights], np.float64))


class Mean(NamedTuple):
    """Of trials that are not independent, where a bootstrap's few resamples could not show a small p-value."""

    value: float
    variance: float
    worth: float
    """How many independent trials they are worth."""
    groups: int

    @classmethod
    def of(cls, values: np.ndarray, *roles: np.ndarray) -> Self:
        """Trials with the same number in any of the [n] ``roles`` go together (Cameron, Gelbach and Miller 2011)."""
        count, errors = len(values), (values - values.mean()) / len(values)
        roles = tuple(np.unique(role, return_inverse=True)[1] for role in roles)
        alone, groups = (errors**2).sum(), min((int(role.max()) + 1 for role in roles), default=count)
        variance = alone + sum(max(0, (np.bincount(role, errors) ** 2).sum() - alone) for role in roles)
        worth = count * alone / variance if variance > 1e-20 else groups
        return cls(float(values.mean()), float(variance * groups / max(1, groups - 1)), worth, groups)

    def _reach(self) -> float:
        from scipy.stats import t

        return float(t.ppf(0.975, max(1, self.groups - 1)))

    def figure(self) -> dict[str, float]:
        reach = self._reach() * self.variance**0.5
        return {"value": self.value, "low": self.value - reach, "high": self.value + reach}

    def share(self) -> dict[str, float]:
        """Of trials that are 0 or 1: Wilson's interval."""
        pull = self._reach() ** 2 / self.worth
        middle, reach = self.value + pull / 2, (pull * self.value * (1 - self.value) + pull**2 / 4) ** 0.5
        low, high = ((middle + sign * reach) / (1 + pull) for sign in (-1, 1))
        return {"value": self.value, "low": min(max(low, 0.0), self.value), "high": max(min(high, 1.0), self.value)}

    def p_of_equal_share(self, other: "Mean") -> float:
        """Two-sided, with the variance that the two shares would have if they were equal."""
        from scipy.stats import t

        pooled = (self.value * self.worth + other.value * other.worth) / (self.worth + other.worth)
        variance = pooled * (1 - pooled) * (1 / self.worth + 1 / other.worth)
        freedom = min(self.groups, other.groups) - 1
        return float(2 * t.sf(abs(self.value - other.value) / variance**0.5, freedom)) if variance and freedom else 1.0


def difference_of(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    """Of two independent estimates, from their own intervals (Newcombe's method)."""
    value = one["value"] - other["value"]
    down = np.hypot(one["value"] - one["low"], other["high"] - other["value"])
    up = np.hypot(one["high"] - one["value"], other["value"] - other["low"])
    return {"value": value, "low": value - float(down), "high": value + float(up)}


def ratio_of(one: dict[str, float], other: dict[str, float]) -> dict[str, float | None] | None:
    """Of two independent shares, from their own intervals (the MOVER method). What is infinite is None."""

    def lowest(above: dict[str, float], below: dict[str, float]) -> float:
        product = above["value"] * below["value"]
        first, second = (
            share[end] * (2 * share["value"] - share[end]) for share, end in ((above, "low"), (below, "high"))
        )
        return first and float(first / (product + max(0, product**2 - first * second) ** 0.5))

    if not one["value"] and not other["value"]:
        return None
    inverse = lowest(other, one)
    value = one["value"] / other["value"] if other["value"] else None
    return {"value": value, "low": lowest(one, other), "high": 1 / inverse if inverse else None}


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down correction: the i-th smallest of m is multiplied by m - i + 1, and the order is kept."""
    order = np.argsort(p)
    corrected = np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)
