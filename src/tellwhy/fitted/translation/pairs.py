"""Sentences and their translations, from a table or from line-aligned files. White space divides the words."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, PathLike, digests, warn
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import column_named, counted, spelling
from tellwhy.data.tables.decoding import read_lines

_LONGEST_MEAN_WORD = 20
_LISTED = 10


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else "" if pd.isna(cell) is True else spelling(cell)


@dataclass(frozen=True)
class Pairs:
    table: Source
    source_column: str
    target_column: str | None = None

    @classmethod
    def from_lines(cls, source: PathLike, target: PathLike | None, encoding: str | None) -> Self:
        columns = {"source": read_lines(source, encoding)}
        count = len(columns["source"])
        if target is not None:
            columns["target"] = read_lines(target, encoding)
            if (other := len(columns["target"])) != count:
                raise InputError(
                    f"{source} has {counted(count, 'line')} and {target} has {other:,}, so line "
                    f"{min(count, other) + 1} of {source if count > other else target} has no partner. "
                    "Give files with one sentence on each line, in step."
                )
        table = Source(pd.DataFrame(columns, dtype=object), str(source), np.arange(count) + 1)
        return cls(table, "source", None if target is None else "target")

    def __len__(self) -> int:
        return len(self.table)

    def _cells(self, column: str | None) -> list[str]:
        return [] if column is None else [_text(cell) for cell in column_named(self.table, column).tolist()]

    def texts(self) -> Iterator[tuple[str, str]]:
        return zip(self._cells(self.source_column), self._cells(self.target_column), strict=True)

    @cached_property
    def sources(self) -> list[list[str]]:
        return [text.split() for text in self._cells(self.source_column)]

    @cached_property
    def targets(self) -> list[list[str]]:
        return [text.split() for text in self._cells(self.target_column)]

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.table.take(rows), self.source_column, self.target_column)

    def where(self, rows: Sequence[int]) -> str:
        """Name the first few of these rows in a message."""
        numbers = [row if self.table.lines is None else self.table.lines[row] for row in rows[1:_LISTED]]
        more = f" and {len(rows) - _LISTED:,} more" if len(rows) > _LISTED else ""
        return ", ".join([self.table.where(rows[0]), *map(str, numbers)]) + more

    def faults(self, longest: int, fate: str) -> dict[int, str]:
        """The rows with an empty or over-long side. The user is told which they are, and their ``fate``."""
        faults: dict[int, str] = {}
        for side in (self.sources, self.targets):
            for row, words in enumerate(side):
                if not words:
                    faults[row] = "empty"
                elif len(words) > longest or sum(map(len, words)) > _LONGEST_MEAN_WORD * longest:
                    faults.setdefault(row, "too long")
        limit = f"more than {longest} words or {_LONGEST_MEAN_WORD * longest:,} characters"
        for fault, what, remedy in [
            ("empty", "an empty sentence", ""),
            ("too long", f"a sentence of {limit}", f" Split them, or raise {Option('longest')}."),
        ]:
            if rows := sorted(row for row in faults if faults[row] == fault):
                warn(f"{fate.capitalize()} {counted(len(rows), 'row')} with {what}: {self.where(rows)}.{remedy}")
        return faults

    def usable(self, longest: int) -> np.ndarray:
        """The rows that can be learnt from or scored."""
        rows = np.delete(np.arange(len(self)), list(self.faults(longest, "leaving out")))
        if not len(rows):
            raise InputError(f"{self.table.name} has no usable pair: each has a side that is empty or too long.")
        return rows

    def fingerprints(self) -> np.ndarray:
        """[N] uint64 digests of the source sentences: to have seen any translation is to have learnt the row."""
        texts = (unicodedata.normalize("NFC", " ".join(words)).encode(errors="replace") for words in self.sources)
        return digests(texts)
