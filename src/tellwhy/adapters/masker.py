"""The contracts for building a model's inputs: the user's rows as they are, and with some of their units hidden."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

import numpy as np

from tellwhy.adapters.base import Tracer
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
    fills: tuple[str, ...] = ()
    """The names of the ways to hide that need no background row. Background rows -1, -2 and so on ask for them."""
    for_checks: tuple[str, ...] = ()
    """Those among them that no search may use."""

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

    def reduced(self) -> "tuple[Masker, str] | None":
        """Where rows are their own background and are large: a masker of smaller copies, and what to call them."""
        return None

    @abstractmethod
    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterable[Any]:
        """The model's inputs, in batches: [n] rows, each with the units outside its mask taken from its background row.

        ``masks`` are [n, units] booleans. ``background_rows`` are [n], or for a table [n, units].
        """

    def fill_numbers(self, *, checking: bool) -> np.ndarray:
        """The ``fills`` for checks, or the others, as background rows."""
        return -1 - np.flatnonzero(np.isin(self.fills, self.for_checks) == checking)

    def fill_name(self, background_row: int) -> str:
        """Any other background row than a fill's asks for the first, where there is no background."""
        return self.fills[max(0, -1 - background_row)]

    def other_rows(self, row: int) -> np.ndarray:
        """The background rows that may hide a row's units."""
        return np.arange(self.background_size)

    def whole(self, rows: np.ndarray) -> Iterable[Any]:
        """The rows as they were given, in batches. Each batch is a copy."""
        width = max(map(self.count, rows.tolist()), default=0)
        return self.batches(rows, np.ones((len(rows), width), bool), np.zeros(len(rows), np.intp))

    def is_whole(self, mask: np.ndarray, background_row: int) -> bool:
        """Whether that input is the row as it is, whose prediction is known."""
        return bool(mask.all())

    def describe_input(self, mask: np.ndarray) -> str:
        """Completes "an input that tellwhy made from the row, with ..."."""
        return f"{'some' if mask.any() else 'all'} of its {self.units.plural} {self.hiding}"

    def advice(self, row: int) -> str:
        """What is known of a row that the model failed on, as sentences that each begin with a space."""
        return ""

    def blocks(self, row: int) -> list[np.ndarray]:
        """[units] numbers that gather neighbours into blocks, for each scale from coarse to fine, short of units."""
        return []

    def tracer(self) -> Tracer | None:
        """A new one, for the inputs of one row, where the model has gradients that are worth following."""
        return None

    def by_unit(self, row: int, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[units] sums of what a ``tracer`` gave for the input with this mask."""
        raise NotImplementedError

    def other_columns(self) -> dict[str, np.ndarray]:
        """For the records: what reaches the model beside the units, and is never hidden."""
        return {}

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


def unlike(inputs: Inputs, row: int, background: Inputs) -> np.ndarray:
    """The background's rows that are no copy of this one, since a row cannot hide its own units."""
    return np.flatnonzero(background.fingerprints() != inputs.fingerprints()[row])


def by_shape(inputs: Iterable[Any], rows: np.ndarray) -> Iterator[tuple[list[Any], np.ndarray]]:
    """Runs of inputs that can be stacked, with their rows."""
    for _, alike in groupby(zip(inputs, rows, strict=True), lambda pair: getattr(pair[0], "shape", None)):
        some, owners = zip(*alike, strict=True)
        yield list(some), np.array(owners)
