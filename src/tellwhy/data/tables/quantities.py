"""Columns of numbers and dates. Where a cell could be read in two ways, the rest of the file says which, or we ask."""

import datetime
import decimal
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tellwhy.core import InputError, Option
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import MISSING_QUANTITY, Cells, column_named, fold, quoted, spelling, spelt
from tellwhy.data.tables.dates import read_date, read_iso_dates, seconds
from tellwhy.data.tables.dialect import PLAIN, FileSource, in_force, warn_once
from tellwhy.data.tables.numbers import read_number, read_plain_numbers
from tellwhy.options import FileOptions

Kind = Literal["number", "date"]

_LARGEST = 1e150  # Its square is still a float64.
_GLANCE = 1000
_NUMBERS = int, float, decimal.Decimal, np.integer, np.floating, np.bool_
_QUESTION = {
    "number": (
        "the comma or point could mark decimals or thousands",
        f"{Option('decimal', '.')} or {Option('decimal', ',')}",
    ),
    "date": ("the day or the month could come first", f"{Option('day_first', True)} or {Option('day_first', False)}"),
}


class Quantities(NamedTuple):
    values: np.ndarray
    """[N] float64, NaN where missing."""
    european: bool | None = None
    """Whether the column has decimal commas, or the day first. None where it makes no difference."""
    sign: str = ""
    """The currency or percent sign that was dropped."""


@dataclass(frozen=True)
class ParsedCells:
    """Each distinct cell of a column, parsed in both ways."""

    cells: Cells
    both: np.ndarray
    """[n, 2]: with a decimal point or the month first; with a decimal comma or the day first."""
    blank: np.ndarray
    marks: dict[str, int]
    """Each sign that was seen (for dates, a dot between the parts), and the first item that has it."""

    @classmethod
    def of(cls, column: pd.Series, kind: Kind, missing: list[str]) -> Self:
        cells, extra = Cells.of(column), spelt(missing)
        texts = pa.array(
            [item if type(item) is str and item.isascii() else "" for item in cells.items], pa.large_string()
        )
        both = (read_plain_numbers if kind == "number" else read_iso_dates)(pc.ascii_trim_whitespace(texts))
        blank = np.array([text in extra for text in cells.folded]) if extra else np.zeros(len(both), bool)
        marks: dict[str, int] = {}
        for at in np.flatnonzero(np.isnan(both[:, 0]) & ~blank).tolist():
            first, second, mark = _read(cells.items[at], kind)
            both[at] = first, second
            if math.isnan(first) and math.isnan(second):
                blank[at] = fold(spelling(cells.items[at])) in MISSING_QUANTITY
            elif mark:
                marks.setdefault(mark, at)
        for value in _missing_numbers(missing) if kind == "number" else ():
            blank |= (both[:, 0] == value) | (np.isnan(both[:, 0]) & (both[:, 1] == value))
        both[blank] = np.nan
        return cls(cells, both, blank, marks)

    @cached_property
    def valid(self) -> np.ndarray:
        return ~np.isnan(self.both)

    @cached_property
    def stray(self) -> np.ndarray:
        """Items that are neither missing nor readable."""
        return ~self.blank & ~self.valid.any(axis=1)

    @cached_property
    def shown(self) -> bool | None:
        """The convention of most cells that can be parsed in only one way; None if there are none."""
        first, second = (self.valid & ~self.valid[:, ::-1]).sum(axis=0)
        return bool(second > first) if first or second else None

    def share(self) -> float:
        """Of the rows that are not missing, how many can be read."""
        counts = self.cells.counts()
        return float(1 - counts[self.stray].sum() / max(1, counts[~self.blank].sum()))

    def first(self, items: np.ndarray) -> tuple[int, str]:
        """The first row that holds one of these items, and its cell."""
        row = int(items[self.cells.codes].argmax())
        return row, spelling(self.cells.items[self.cells.codes[row]])


def _read(cell: Any, kind: Kind) -> tuple[float, float, str]:
    if kind == "date":
        return (seconds(cell), seconds(cell), "") if isinstance(cell, datetime.date) else read_date(spelling(cell))
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, _NUMBERS):
        value = math.inf if isinstance(cell, int) and abs(cell) > _LARGEST else float(cell)
        return value, value, ""
    return read_number(cell if isinstance(cell, str) else spelling(cell))


def _missing_numbers(missing: list[str]) -> list[float]:
    values = [comma if math.isnan(point) else point for point, comma, _ in map(read_number, missing)]
    return values + [-math.inf] * (math.inf in values)


def plain_quantity(cell: Any, kind: Kind, missing: list[str]) -> float | None:
    """One cell's value, which is NaN for a null. None if it needs the rest of its column, or a warning."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return math.nan
    first, second, mark = _read(cell, kind)
    if mark or math.isnan(first) or not (first == second or (kind == "number" and math.isnan(second))):
        return None
    if missing and (kind == "date" or first in _missing_numbers(missing) or fold(spelling(cell)) in spelt(missing)):
        return None
    return first


def native_kind(column: pd.Series) -> Kind | None:
    """The kind that a typed column has by itself."""
    return "date" if column.dtype.kind == "M" else "number" if column.dtype.kind in "iufm" else None


def likely_kind(column: pd.Series, missing: list[str]) -> Kind | None:
    """Whether most cells are numbers, or dates, from a spread of them."""
    if native := native_kind(column):
        return native
    kinds: tuple[Kind, ...] = ("number", "date")
    sample = column.iloc[:: max(1, len(column) // _GLANCE)]
    for kind in kinds:
        parsed = ParsedCells.of(sample, kind, missing)
        if len(sample) < len(column) and parsed.cells.counts()[~parsed.blank].sum() < 30:
            parsed = ParsedCells.of(
                column, kind, missing
            )  # The column is nearly empty, and the sample had too few values.
        if not parsed.blank.all() and parsed.share() > 0.5:
            return kind
    return None


def _rest_of_file(source: Source, kind: Kind, missing: list[str]) -> bool | None:
    """The convention of the other columns, if those that show one agree."""
    settled = source.settled if isinstance(source, FileSource) else {}
    if ("", kind) not in settled:
        top = source.frame.iloc[:_GLANCE, :100]
        others = (ParsedCells.of(column, kind, missing) for _, column in top.items() if _holds_text(column))
        ways = {parsed.shown for parsed in others if not parsed.stray.any()} - {None}
        settled["", kind] = ways.pop() if len(ways) == 1 else None
    return settled["", kind]


def _holds_text(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) == "string"


def _choose(
    source: Source, name: str, kind: Kind, parsed: ParsedCells, dialect: FileOptions, before: bool | None
) -> bool | None:
    """Choose the convention from the user's option, this column's cells, the other columns', or else the one at fit."""
    settled = source.settled if isinstance(source, FileSource) else {}
    told = dialect.day_first if kind == "date" else None if dialect.decimal is None else dialect.decimal == ","
    doubtful = parsed.valid.all(axis=1) & (parsed.both[:, 0] != parsed.both[:, 1])
    way = next((way for way in (told, settled.get((name, kind)), parsed.shown) if way is not None), None)
    if way is None and doubtful.any():
        way = _rest_of_file(source, kind, dialect.missing)
        row, cell = parsed.first(doubtful)
        doubt, flags = _QUESTION[kind]
        opening = f"{source.where(row)}: in {quoted(cell)}, in column {quoted(name)}, {doubt}."
        commas = kind == "number" and any("," in parsed.cells.items[at] for at in np.flatnonzero(doubtful))
        usual = (None if commas else False) if kind == "number" else (True if "." in parsed.marks else None)
        if way is None and before is not None and before != usual:
            warn_once(source, (name, kind), f"{opening} It is read as in training; to choose, pass {flags}")
        elif way is None and before is None and usual is False:
            warn_once(source, ("", kind), f"{opening} It is read as a decimal point; to choose, pass {flags}")
        way = next((way for way in (way, before, usual) if way is not None), None)
        if way is None:
            raise InputError(f"{opening} Pass {flags}")
    if way is not None:
        settled[name, kind] = way
    return way


def quantities(source: Source, name: str, kind: Kind, dialect: FileOptions, before: bool | None = None) -> Quantities:
    """Read a whole column as numbers or dates, or name the first line that is not one."""
    column, dialect = column_named(source, name), in_force(source, dialect)
    if native_kind(column) == kind:
        result = Quantities(_native(column, dialect.missing))
    else:
        result = settle(source, name, kind, ParsedCells.of(column, kind, dialect.missing), dialect, before)
    if (huge := np.abs(result.values) > _LARGEST).any():
        row = int(huge.argmax())
        raise InputError(
            f"{source.where(row)}: {quoted(column.iloc[row])} in column {quoted(name)} is infinite or too large. "
            f"Correct it, or pass {Option('missing', str(column.iloc[row]))}."
        )
    return result


def settle(
    source: Source, name: str, kind: Kind, parsed: ParsedCells, dialect: FileOptions, before: bool | None = None
) -> Quantities:
    """Choose one of the two parsed values for each cell."""
    if parsed.stray.any():
        row, cell = parsed.first(parsed.stray)
        if kind == "date" and re.fullmatch(r"\d{4,5}([.,]\d+)?", cell):
            raise InputError(
                f"{source.where(row)}: {quoted(cell)} in column {quoted(name)} is not a date, and looks like a "
                "spreadsheet's serial number for one. Format that column as dates in the spreadsheet, and save it "
                "again."
            )
        raise InputError(
            f"{source.where(row)}: {quoted(cell)} in column {quoted(name)} is not a {kind}. Correct it, or pass "
            f"{Option('missing', cell)} if it means no value, or fit with {Option('type', name + '=category')}."
        )
    way = _choose(source, name, kind, parsed, dialect, before)
    if (against := ~parsed.blank & ~parsed.valid[:, int(bool(way))]).any():
        row, cell = parsed.first(against)
        ways = ("a decimal point", "a decimal comma") if kind == "number" else ("the month first", "the day first")
        raise InputError(
            f"{source.where(row)}: {quoted(cell)} does not fit column {quoted(name)}, which is read with "
            f"{ways[bool(way)]}. Write the column in one way, or pass {_QUESTION[kind][1]}"
        )
    signs = list(parsed.marks) if kind == "number" else []
    if len(signs) > 1:
        row, cell = parsed.first(np.arange(len(parsed.blank)) == parsed.marks[signs[1]])
        raise InputError(
            f"{source.where(row)}: {quoted(cell)} in column {quoted(name)} is in {signs[1]}, and earlier cells are in "
            f"{signs[0]}. Convert them to one unit."
        )
    return Quantities(parsed.both[parsed.cells.codes, int(bool(way))], way, "".join(signs))


def _native(column: pd.Series, missing: list[str]) -> np.ndarray:
    if column.dtype.kind in "mM":
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        times = column.to_numpy(
            f"{column.dtype.kind}8[us]",
            na_value=np.datetime64("NaT") if column.dtype.kind == "M" else np.timedelta64("NaT"),
        )
        values = np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6)
        gone = [read_date(text)[0] for text in missing]
    else:
        values, gone = column.to_numpy(np.float64, na_value=np.nan), _missing_numbers(missing)
    return np.where(np.isin(values, gone), np.nan, values) if gone else values


def ordinals(source: Source, column: str, dialect: FileOptions = PLAIN) -> np.ndarray:
    """[N] float64 from a column of times, weights or probabilities; NaN where it is blank. Here 85% is 0.85."""
    kind = likely_kind(source.column(column), in_force(source, dialect).missing) or "number"
    values, _, sign = quantities(source, column, kind, dialect)
    return values / 100 if sign == "%" else values.copy()
