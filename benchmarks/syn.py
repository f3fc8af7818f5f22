"""The synthetic sets of Chen et al. (2018) and Yoon et al. (2019), in which the true evidence of every row is known."""

from typing import NamedTuple

import numpy as np

_USES = {"A": [0, 1], "B": [2, 3, 4, 5], "C": [6, 7, 8, 9]}
_RULES = {1: ("A", "A"), 2: ("B", "B"), 3: ("C", "C"), 4: ("A", "B"), 5: ("A", "C"), 6: ("B", "C")}
CONTROL = 10
"""In Syn4, 5 and 6 this column's sign chooses between two rules."""


class Synthetic(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    """[N, D] the columns that each row's probability depends on."""


def probability(number: int, x: np.ndarray) -> np.ndarray:
    """P(y = 1) for [..., D] rows."""
    rules = {
        "A": x[..., 0] * x[..., 1],
        "B": np.square(x[..., 2:6]).sum(-1) - 4,
        "C": -10 * np.sin(0.2 * x[..., 6]) + np.abs(x[..., 7]) + x[..., 8] + np.exp(-x[..., 9]) - 2.4,
    }
    first, second = _RULES[number]
    return 1 / (1 + np.exp(np.where(x[..., CONTROL] < 0, rules[first], rules[second]).clip(max=80)))


def synthetic(number: int, rows: int, columns: int = 11, seed: int = 0) -> Synthetic:
    """Syn1 to Syn6: independent standard normal columns, and labels drawn from ``probability``."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns))
    first, second = (np.isin(np.arange(columns), _USES[rule]) for rule in _RULES[number])
    truth = np.where(x[:, [CONTROL]] < 0, first, second)
    truth[:, CONTROL] = number > 3
    return Synthetic(x, (rng.random(rows) < probability(number, x)).astype(int), truth)
