"""The contract between an overview, which tests patterns, and a kind of data, which proposes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tellwhy.adapters.masker import Masker

USUAL = 0.6
_MOST_CLASSES = 30
_LEAST_ALIKE = 3
"""Rows of a pattern's own class that lack it, for a control to come from those alone."""


class Judged(NamedTuple):
    levels: np.ndarray
    """[n, K] each class's log-odds. For a value, minus it and itself; for bare labels, one where it is given."""
    decided: np.ndarray


@dataclass(frozen=True)
class Sample:
    """Some rows, which are also their own background, and the model's answers for them."""

    masker: Masker
    ask: Callable[[Callable[[], Iterable[Any]]], Judged]
    """Calls the model on the batches that a function builds."""
    own: Judged
    labels: tuple[str, ...]
    rng: np.random.Generator
    attributions: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray, bool]] | None = None
    """For a table, from some rows and a number of calls: as many of the rows as those calls allow, the [rows, columns,
    K] attributions that ``explain`` gives them, and whether they are exact."""
    display_names: Mapping[str, str] = field(default_factory=dict)

    def mixed(self, rows: np.ndarray, taken: np.ndarray, background_rows: np.ndarray) -> Judged:
        """Each row, with the ``taken`` units from its background row. ``taken`` is [n, units] or [units]."""
        return self.ask(
            lambda: self.masker.batches(rows, ~np.broadcast_to(taken, (len(rows), taken.shape[-1])), background_rows)
        )

    def dealt(self, rows: np.ndarray, count: int) -> np.ndarray:
        """So many of the rows, in random order, with none repeated until all have come."""
        return np.resize(self.rng.permutation(rows), count)


class ColumnEffects(NamedTuple):
    """Attributions for as many rows as could be had. Each may be rough, so they serve only in means."""

    rows: np.ndarray
    values: np.ndarray
    """[rows, columns, K]"""
    units: list[str]
    names: list[str]
    """For display."""


class Trials(NamedTuple):
    real: Judged
    """With the pattern removed or pasted."""
    control: Judged | None
    """After a change of the same size and place that leaves the pattern as it was."""
    lenders: list[np.ndarray]
    """[n] for each role in which other rows took part."""
    controlled: np.ndarray | None = None
    """[n] the rows that the control changed, where they are others."""


@dataclass(eq=False)
class Pattern(ABC):
    sample: Sample
    kind: str
    name: str
    """For the middle of a sentence."""
    label: int
    shown: np.ndarray
    """[N] whether each row shows it, whatever its decision."""
    lettered: bool = field(default=False, kw_only=True)
    """Only examples can say what it is. So it is called by a letter, and ``name`` says where it lies."""

    @abstractmethod
    def removed(self, rows: np.ndarray, among: np.ndarray) -> Trials:
        """From ``rows`` that show it. Any content comes from rows ``among``, of which some do not."""

    @abstractmethod
    def pasted(self, rows: np.ndarray, among: np.ndarray) -> Trials | None:
        """Into ``rows`` that lack it. The first lender is its source. None where no row ``among`` can give it."""

    @abstractmethod
    def examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Each has its ``row``. ``rows`` show it, and begin with those that its removal moves most."""

    @property
    @abstractmethod
    def size(self) -> float:
        """Its units in a row, on average."""

    @property
    def carriers(self) -> np.ndarray:
        """[N] the rows that it is removed from, and pasted from."""
        return self.shown

    def reads(self, column: str) -> bool:
        return False

    @property
    def is_usual(self) -> bool:
        """Whether it is the ordinary state of things, and so may be only the absence of another pattern."""
        return bool(self.shown.mean() > USUAL)

    @property
    def is_mark(self) -> bool:
        """Whether rows plainly have it or lack it, as with a stamp. Anatomy is a matter of degree."""
        return False

    def overlap(self, other: "Pattern") -> tuple[float, float]:
        """The units that the two share: as a part of those that either has, and of the smaller one's."""
        return 0.0, 0.0


@dataclass(eq=False)
class Pinned(Pattern):
    """Some content of the same units in every row. Those units are the whole of it, so any other is a fair control."""

    units: np.ndarray

    @property
    def size(self) -> float:
        return float(self.units.sum())

    def where(self, rows: np.ndarray) -> np.ndarray:
        """[n, units] in rows that show it."""
        return np.tile(self.units, (len(rows), 1))

    def _with_and_without(self, rows: np.ndarray, among: np.ndarray) -> tuple[list[Judged], list[np.ndarray]]:
        carries = self.carriers[among]
        background_rows = [self.sample.dealt(among[side], len(rows)) for side in (carries, ~carries)]
        return [self.sample.mixed(rows, self.units, some) for some in background_rows], background_rows

    def removed(self, rows: np.ndarray, among: np.ndarray) -> Trials:
        (with_it, without), background_rows = self._with_and_without(rows, among)
        return Trials(without, with_it, background_rows[::-1])

    def pasted(self, rows: np.ndarray, among: np.ndarray) -> Trials | None:
        if not self.carriers[among].any():
            return None
        (with_it, without), background_rows = self._with_and_without(rows, among)
        return Trials(with_it, without, background_rows)

    def overlap(self, other: Pattern) -> tuple[float, float]:
        return _shared(self, other)


@dataclass(eq=False)
class Roaming(Pattern):
    """Something with a place of its own in each row.

    Its units hold more than itself, such as the heart behind a tag. So its controls come from rows of its own class.
    """

    masks: np.ndarray

    @property
    def size(self) -> float:
        return float(self.masks.sum() / max(1, self.shown.sum()))

    def where(self, rows: np.ndarray) -> np.ndarray:
        return self.masks[rows]

    def _alike(self, among: np.ndarray, showing: bool) -> np.ndarray:
        rows = among[self.shown[among] == showing]
        alike = rows[self.sample.own.decided[rows] == self.label]
        return alike if len(alike) >= _LEAST_ALIKE else rows

    def removed(self, rows: np.ndarray, among: np.ndarray) -> Trials:
        sample, masks, others = self.sample, self.masks[rows], self._alike(among, showing=False)
        background_rows = sample.dealt(among[~self.shown[among]], len(rows))
        real = sample.mixed(rows, masks, background_rows)
        if (sample.own.decided[others] != self.label).any():
            return Trials(real, None, [background_rows])
        others = sample.dealt(others, len(rows))
        return Trials(real, sample.mixed(others, masks, background_rows), [background_rows, others], others)

    def pasted(self, rows: np.ndarray, among: np.ndarray) -> Trials | None:
        if not self.shown[among].any():
            return None
        background_rows = [self.sample.dealt(self._alike(among, showing), len(rows)) for showing in (True, False)]
        with_it, without = (self.sample.mixed(rows, self.masks[background_rows[0]], some) for some in background_rows)
        return Trials(with_it, without, background_rows)

    def overlap(self, other: Pattern) -> tuple[float, float]:
        return _shared(self, other)


def _shared(one: Pinned | Roaming, other: Pattern) -> tuple[float, float]:
    if not isinstance(other, Pinned | Roaming):
        return 0.0, 0.0
    placed = [pattern.shown for pattern in (one, other) if isinstance(pattern, Roaming)]
    rows = np.flatnonzero(np.all(placed, 0)) if placed else np.arange(1)
    first, second = one.where(rows), other.where(rows)
    both = (first & second).sum()
    return both / max(1, (first | second).sum()), both / max(1, min(first.sum(), second.sum()))


class Finder(ABC):
    """It proposes patterns from ``rows`` alone, with about ``calls`` of the model's inputs at most."""

    usual_rows: ClassVar[int]
    usual_calls: ClassVar[int]
    least_calls_a_row: ClassVar[int]

    def __init__(self, sample: Sample, rows: np.ndarray, calls: int) -> None:
        self.sample, self.rows, self.calls, self.decided = sample, rows, calls, sample.own.decided
        counts = np.bincount(self.decided[rows])
        self.classes: list[int] = [at for at in np.argsort(-counts)[:_MOST_CLASSES].tolist() if counts[at]]

    @abstractmethod
    def candidates(self) -> list[Pattern]:
        """The likeliest first."""

    @abstractmethod
    def suspected(self, given: Any) -> list[Pattern]:
        """The ways, such as one for each class, in which the model may rely on what a user names."""

    def column_effects(self) -> ColumnEffects | None:
        """Where units have names."""
        return None

    def units(self) -> list[dict[str, Any]]:
        """Where units have names: each one's importance, and its effect by value."""
        return []


def in_turn(lists: Iterable[list[Any]]) -> list[Any]:
    """The first of each list, then the second of each, and so on."""
    ranked = [(place, item) for items in lists for place, item in enumerate(items)]
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])]


def _correlations(values: np.ndarray) -> np.ndarray:
    """[n - 1] of some values with lying before each gap between them."""
    count, above = len(values), np.arange(1, len(values))
    return (values - values.mean()).cumsum()[:-1] / np.sqrt(above * (count - above)) / (values.std() or 1)


def _possible_cuts(ranked: np.ndarray, least: int) -> np.ndarray:
    """[n - 1] the gaps with at least ``least`` scores on each side, where there are so many."""
    count, above = len(ranked), np.arange(1, len(ranked))
    return (np.minimum(above, count - above) >= min(least, count // 2)) & (ranked[:-1] > ranked[1:])


def best_split(scores: np.ndarray, least: int) -> float:
    """The greatest share of the scores' variance that one line through them explains."""
    ranked = np.sort(scores)[::-1]
    return float(np.max(_correlations(ranked) ** 2, where=_possible_cuts(ranked, least), initial=0))


def best_cut(scores: np.ndarray, members: np.ndarray, least: int) -> tuple[float, float]:
    """A line that parts the scores cleanly, with ``members`` mostly above it; and from 0 to 1, how well it does both.

    At least ``least`` scores lie on each side, where there are so many.
    """
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    if not (possible := _possible_cuts(ranked, least)).any():
        return float(ranked[0]), 0.0
    quality = np.where(
        possible, _correlations(members[order].astype(float)).clip(1e-3) * _correlations(ranked) ** 2, -1
    )
    at = int(quality.argmax())
    return float(ranked[at : at + 2].mean()), float(quality[at])
