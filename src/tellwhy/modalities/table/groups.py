"""Columns that are kept, hidden and edited together: those that the user ties, and one-hot codes."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tellwhy.core.explanation import Factor
from tellwhy.modalities.table.containers import Cells2D, as_frame

_SEPARATORS = "_=:.- ["


class OneHot(NamedTuple):
    name: str
    columns: list[int]
    categories: list[str]


class ColumnGroups:
    """``numbers`` has each column's group. Groups are numbered in the order of their first columns."""

    def __init__(self, names: list[str], background: Cells2D, ties: list[list[int]], named: bool) -> None:
        tied = {column for tie in ties for column in tie}
        found = [
            one
            for one in _one_hots(names, background, named)
            if tied.isdisjoint(one.columns) or sorted(one.columns) in map(sorted, ties)
        ]
        numbers = np.arange(len(names))
        for columns in [*ties, *(one.columns for one in found)]:
            numbers[np.isin(numbers, numbers[columns])] = numbers[columns].min()
        self.numbers: np.ndarray = np.unique(numbers, return_inverse=True)[1]
        self.count, self.sizes = int(self.numbers.max()) + 1, np.bincount(self.numbers)
        self.one_hots = {int(self.numbers[one.columns[0]]): one for one in found}
        self.members = np.split(np.argsort(self.numbers, kind="stable"), self.sizes.cumsum()[:-1])

    def factors(self, names: list[str], titles: list[str]) -> tuple[Factor, ...]:
        """The groups, given each column's name and what readers are shown for it."""

        def factor(number: int, columns: tuple[int, ...]) -> Factor:
            if one := self.one_hots.get(number):
                return Factor(one.name, one.name, tuple(one.columns), tuple(one.categories))
            name, title = (" with ".join([words[at] for at in columns]) for words in (names, titles))
            return Factor(name, title, columns)

        return tuple(factor(number, tuple(members.tolist())) for number, members in enumerate(self.members))

    def by_column(self, values: np.ndarray, cells: Cells2D) -> np.ndarray:
        """[n, groups] to [n, columns]. A one-hot group's value goes to the column that is set, and others share
        theirs."""
        if self.count == len(self.numbers):
            return values
        shares = np.tile(1 / self.sizes[self.numbers], (len(values), 1))
        for one in self.one_hots.values():
            hot = _columns(cells, one.columns) == 1
            shares[:, one.columns] = np.where(
                hot.any(1, keepdims=True), hot / hot.sum(1, keepdims=True).clip(1), shares[:, one.columns]
            )
        return values[:, self.numbers] * shares + 0.0


def _columns(cells: Cells2D, columns: list[int]) -> np.ndarray:
    return (
        cells[:, columns]
        if isinstance(cells, np.ndarray)
        else cells.iloc[:, columns].to_numpy(np.float64, na_value=np.nan)
    )


def _one_hots(names: list[str], background: Cells2D, named: bool) -> Iterator[OneHot]:
    """Runs of neighbouring 0/1 columns of which no row has two set.

    Named columns must begin alike, as those of ``get_dummies`` do. In an array, every row must have exactly one set.
    """
    frame = as_frame(background)
    numeric = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "biuf"]
    values = _columns(frame, numeric)
    binary = {
        at: column == 1 for at, column in zip(numeric, values.T, strict=True) if ((column == 0) | (column == 1)).all()
    }
    start = 0
    while start < len(names):
        end, taken = start, np.zeros(len(frame), bool)
        while end in binary and not (taken & binary[end]).any():
            if (named and end > start and not _prefix(names[start : end + 1])) or (not named and taken.all()):
                break
            end, taken = end + 1, taken | binary[end]
        # Rare flags with one prefix, such as has_cat and has_yacht, may never meet by chance alone.
        expected = np.prod([1 - binary[at].mean() for at in range(start, end)]) * len(frame)
        exclusive = taken.all() or expected - (~taken).sum() >= 5
        if end - start > 1 and exclusive and (named or taken.all()):
            prefix = _prefix(names[start:end]) if named else ""
            label = prefix.rstrip(_SEPARATORS).removesuffix("[T") or f"{names[start]} to {names[end - 1]}"
            yield OneHot(
                label, list(range(start, end)), [name.removeprefix(prefix).rstrip("]") for name in names[start:end]]
            )
            start = end
        else:
            start += 1


def _prefix(names: list[str]) -> str:
    """What the names begin with, up to a separator."""
    common = "".join(
        same[0] for same in itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    )
    return common[: max(map(common.rfind, _SEPARATORS)) + 1]
