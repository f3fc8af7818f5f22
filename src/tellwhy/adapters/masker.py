"""The contracts for building a model's inputs: the user's rows as they are, and with some of their units hidden."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tellwhy.core import Amount, Inputs, Units
from tellwhy.data.dataset import Dataset
from tellwhy.options import Settings


@dataclass(frozen=True)
class Effort:
    """How many of the model's inputs each step of explaining one row may take."""

    calls: int
    search: int
    """Background rows that guide the search."""
    check: int
    """Others, from which the printed figures come."""
    effects: int
    together: int
    """Rows whose inputs share calls. With one, a row's answers cannot depend on any other row."""
    audited: int
    """The most rows that an audit checks."""
    flips_within: Amount | None = None
    """How much evidence may be spent on making its removal change the decision. With None, it need only hold."""


class Masker(ABC):
    """Some rows, the background whose values stand in for their hidden units, and the model's input from both."""

    hiding: ClassVar[str]
    """Completes "With everything else ..."."""
    fallback: ClassVar[str | None] = None
    """The name of a second way to hide, which background row -1 asks for, and which serves where there is no
    background."""

    data: Dataset
    inputs: Inputs
    units: Units
    effort: Effort
    background_size: int = 0
    """How many background rows there are to draw on. With none, hiding has one outcome."""
    ties: np.ndarray | None = None
    """[units] the number of the set that each is in, where some are hidden only together."""

    @abstractmethod
    def count(self, row: int) -> int:
        """Its units."""

    @abstractmethod
    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterable[Any]:
        """The model's inputs, in batches: [n] rows, each with the units outside its mask taken from its background row.

        ``masks`` are [n, units] booleans. ``background_rows`` are [n], or for a table [n, units].
        """

    def whole(self, rows: np.ndarray) -> Iterable[Any]:
        """The rows as they were given, in batches. Each batch is a copy."""
        width = max(map(self.count, rows.tolist()), default=0)
        return self.batches(rows, np.ones((len(rows), width), bool), np.zeros(len(rows), np.intp))

    def describe_input(self, mask: np.ndarray) -> str:
        """Completes "an input that tellwhy made from the row, with ..."."""
        return f"{'some' if mask.any() else 'all'} of its {self.units.plural} {self.hiding}"

    def advice(self, row: int) -> str:
        """What is known of a row that the model failed on, as sentences that each begin with a space."""
        return ""

    def blocks(self, row: int) -> list[np.ndarray]:
        """[units] numbers that gather neighbours into blocks, for each scale from coarse to fine, short of units."""
        return []

    def slopes(
        self, row: int, masks: np.ndarray, background_rows: np.ndarray, weights: np.ndarray
    ) -> np.ndarray | None:
        """[n, units] how keeping each unit moves the model's weighted outputs, by its gradient, if it has one."""
        return None

    def places(self, masks: np.ndarray) -> np.ndarray:
        """Masks over the units of the modality that this was made to match, as masks over its own."""
        return masks


class Background(ABC):
    """The rows that hidden units are taken from, in the form that one model takes. It is made once, and pickles."""

    sample_size: ClassVar[int] = 32
    """How many of its rows show what the model's outputs are like."""
    checked_rows: ClassVar[int] = 2
    """How many of them the set-up checks use, for a model that gives numbers."""
    with_index = False
    """Whether each perturbed input has its row's label as its index, for a model that reads that."""

    @abstractmethod
    def masker(self, data: Dataset, settings: Settings) -> Masker:
        """For some rows to explain, which were read with these settings."""

    @abstractmethod
    def own_masker(self) -> Masker:
        """For its own rows."""

    def other_readings(self) -> Iterable[tuple[Masker, np.ndarray, str]]:
        """Where its file could as well be read in another way: its rows read so, those that differ, and the error for
        a model that gives them other answers."""
        return ()

    def try_another_way(self) -> bool:
        """Change how perturbed inputs are built, for a model that failed on the usual ones. False if there is no
        way."""
        return False
