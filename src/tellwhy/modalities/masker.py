"""The contract for asking a teacher about rows with some of their units filled in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tellwhy.core import Amount, Inputs, Units


@dataclass(frozen=True)
class Effort:
    """How many of the teacher's inputs each step of explaining one row may take."""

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
    """Some rows, the background whose values stand in for their hidden units, and the teacher's input from both."""

    hiding: ClassVar[str]
    """Completes "With everything else ..."."""
    fallback: ClassVar[str | None] = None
    """The name of a second way to hide, which donor -1 asks for, and which serves where there is no background."""

    inputs: Inputs
    units: Units
    effort: Effort
    donors: int = 0
    """How many background rows there are to draw on. With none, hiding has one outcome."""
    ties: np.ndarray | None = None
    """[units] the number of the set that each is in, where some are hidden only together."""

    @abstractmethod
    def count(self, row: int) -> int:
        """Its units."""

    @abstractmethod
    def batches(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Any:
        """The teacher's inputs, in batches: [n] rows, each with the units outside its mask taken from its donor.

        ``masks`` are [n, units] booleans. ``donors`` are [n], or for ``shifts`` [n, units].
        """

    def whole(self, rows: np.ndarray) -> Any:
        """The rows themselves, in batches."""
        width = max(map(self.count, rows.tolist()), default=0)
        return self.batches(rows, np.ones((len(rows), width), bool), np.zeros(len(rows), np.intp))

    def sample(self) -> Any:
        """Some of the background, in batches, on which to see what the teacher's outputs are like."""
        count, width = min(self.donors, self.effort.search), self.count(0)
        if not count:
            return self.whole(np.arange(1))
        return self.batches(np.zeros(count, np.intp), np.zeros((count, width), bool), np.arange(count))

    def blocks(self, row: int) -> list[np.ndarray]:
        """[units] numbers that gather neighbours into blocks, for each scale from coarse to fine, short of units."""
        return []

    def slopes(self, row: int, masks: np.ndarray, donors: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """[n, units] how keeping each unit moves the teacher's weighted outputs, by its gradient, if it has one."""
        return None

    def places(self, masks: np.ndarray) -> np.ndarray:
        """Masks over the units of the modality that this was made to match, as masks over its own."""
        return masks

    def shifts(self, row: int) -> np.ndarray:
        """[donors, units] how far each donor's value is from the row's, signed. 0 if equal, NaN where forbidden."""
        raise NotImplementedError

    def edit(self, row: int, unit: int, donor: int) -> dict[str, Any]:
        raise NotImplementedError
