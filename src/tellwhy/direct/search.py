"""What the searches for one row's evidence share, and the contract of those that draw on background rows."""

from abc import ABC, abstractmethod

import numpy as np

from tellwhy.core import Amount
from tellwhy.direct.oracle import Queries, Row

FLIPS_WEIGHT = 0.6
SURE_ENOUGH = -0.1
"""An objective from which more evidence adds nothing that counts."""
NO_GAIN = 1e-4
_SOFTNESS = 0.25


def scaled(values: np.ndarray) -> np.ndarray:
    """To at most 1 in size, and without the last digits, which are a model's rounding."""
    return np.round(values / (np.abs(values).max() or 1), 4)


def objective_of(margins: np.ndarray, scale: float) -> np.ndarray:
    """How nearly the decision holds, plus how nearly it flips. It rises to zero.

    ``margins`` are [..., 2, trials], with the evidence kept and with it hidden. ``scale`` is about their spread.
    """
    return -np.logaddexp(0, margins * [[-1], [1]] / (_SOFTNESS * scale)).mean(-1) @ [1, FLIPS_WEIGHT]


def limits_of(row: Row, keep: Amount | None) -> tuple[int, int]:
    """The most units that may be kept; and how many of them may be spent on making the decision flip."""
    most, within = min(row.count, keep.ceiling(row.count)) if keep else row.count, row.masker.effort.flips_within
    return most, most if keep or within is None else min(most, within.ceiling(row.count))


class Search(ABC):
    """``kept`` is always usable, so that any step may stop at the limit of calls. ``aim`` is a share of
    ``background_rows``."""

    estimates: np.ndarray
    """After ``survey``: roughly how far each unit raises the output."""

    def __init__(self, row: Row, background_rows: np.ndarray, most: int, within: int) -> None:
        self.row, self.background_rows, self.most, self.within = row, background_rows, most, within
        self.kept, self.estimates = np.zeros(row.count, bool), np.zeros(row.count)

    @abstractmethod
    def survey(self) -> Queries[None]:
        """A first look at every unit."""

    @abstractmethod
    def adopt(self, kept: np.ndarray) -> Queries[None]:
        """Take this as the evidence so far."""

    @abstractmethod
    def grow(self, aim: float) -> Queries[None]:
        """Add units until the decision holds that often, or ``most`` are kept."""

    @abstractmethod
    def prune(self, aim: float) -> Queries[None]:
        """Drop the units that are not needed."""

    @abstractmethod
    def learn(self, background_rows: np.ndarray, margins: np.ndarray) -> float:
        """Take in the perturbed inputs of a check that the evidence failed. Gives how often it holds on all that it
        knows."""
