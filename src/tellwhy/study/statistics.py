"""From readers' rankings to the paper's Table 2, with tests.

``ranks`` is always [cases, readers, methods], with ties at their average rank and NaN for a reading not yet made.
The case is the unit of every error and test. Readers of one case see the same evidence, so their readings are not
independent: they are averaged first.
"""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from tellwhy.core.intervals import holm

_DIGITS = 9  # Thirds that are equal on paper must tie in a rank test.


def case_means(ranks: np.ndarray) -> np.ndarray:
    """[cases that anyone has read, methods]."""
    return np.nanmean(ranks[~np.isnan(ranks).all(axis=(1, 2))], axis=1)


def mean_and_error(values: np.ndarray) -> dict[str, Any]:
    """The mean of [cases] and its standard error, each None where there are too few."""
    count = len(values)
    return {
        "value": float(values.mean()) if count else None,
        "standard_error": float(values.std(ddof=1) / np.sqrt(count)) if count > 1 else None,
        "cases": count,
    }


def friedman(means: np.ndarray) -> dict[str, float] | None:
    """Whether the methods differ at all, by the chi-squared approximation. It needs three methods and two cases."""
    cases, methods = means.shape
    if methods < 3 or cases < 2:
        return None
    statistic, p = stats.friedmanchisquare(*means.T) if np.ptp(means, axis=1).any() else (0, 1)
    return {"statistic": float(statistic), "degrees_of_freedom": methods - 1, "p": float(p)}


def pairs(means: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    """A two-sided Wilcoxon signed-rank test for each pair of methods. Cases where the two tie are left out of it."""
    if len(means) < 2:
        return []
    tests: list[dict[str, Any]] = []
    for first, second in combinations(range(len(names)), 2):
        gap = np.round(means[:, first] - means[:, second], _DIGITS)
        statistic, p = stats.wilcoxon(gap) if gap.any() else (0, 1)
        pair = {"first": names[first], "second": names[second], "difference": mean_and_error(gap)}
        tests.append({**pair, "statistic": float(statistic), "p": float(p)})
    corrected = holm(np.array([pair["p"] for pair in tests]))
    return [{**pair, "p_holm": float(p)} for pair, p in zip(tests, corrected, strict=True)]


def tau(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Kendall's tau-b between rankings along the last axis. NaN where one is missing or ties every method."""
    a, b = (np.sign(ranks[..., :, None] - ranks[..., None, :]) for ranks in (first, second))
    both, left, right = ((x * y).sum(axis=(-1, -2)) for x, y in ((a, b), (a, a), (b, b)))
    with np.errstate(invalid="ignore"):
        return both / np.sqrt(left * right)


def agreement(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Mean tau-b between two [cases, pairs of readings, methods] arrays, averaged within each case first."""
    return mean_and_error(case_means(tau(first, second)[..., None])[:, 0])
