"""The contract of a search for one row's evidence."""

from abc import ABC, abstractmethod

import numpy as np

from tellwhy.direct.oracle import Queries, Row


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
