"""The contract of a search for one row's evidence."""

from abc import ABC, abstractmethod

import numpy as np

from tellwhy.direct.oracle import Asking, Row


class Search(ABC):
    """``kept`` is always usable, so that any step may stop at the limit of calls. ``aim`` is a share of ``donors``."""

    lean: np.ndarray
    """After ``survey``: roughly how far each unit raises the level."""

    def __init__(self, row: Row, donors: np.ndarray, most: int, within: int) -> None:
        self.row, self.donors, self.most, self.within = row, donors, most, within
        self.kept, self.lean = np.zeros(row.count, bool), np.zeros(row.count)

    @abstractmethod
    def survey(self) -> Asking[None]:
        """A first look at every unit."""

    @abstractmethod
    def adopt(self, kept: np.ndarray) -> Asking[None]:
        """Take this as the evidence so far."""

    @abstractmethod
    def grow(self, aim: float) -> Asking[None]:
        """Add units until the decision holds that often, or ``most`` are kept."""

    @abstractmethod
    def prune(self, aim: float) -> Asking[None]:
        """Drop the units that are not needed."""

    @abstractmethod
    def learn(self, donors: np.ndarray, margins: np.ndarray) -> float:
        """Take in the fill-ins of a check that the evidence failed. Gives how often it holds on all that it knows."""
