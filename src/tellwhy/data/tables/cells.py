"""Cells as text: when two spellings are one value, and which spellings mean that there is none."""

import datetime
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option
from tellwhy.data.source import Source
from tellwhy.data.tables.dialect import PLAIN, in_force
from tellwhy.options import FileOptions

# Missing in any column. Words that could name a real category are missing only among numbers and dates.
MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
MISSING_QUANTITY = MISSING | {"none", "nil", "missing", "unknown", "(null)", "nat", "-nan"}
MISSING_QUANTITY |= {"-", "--", "---", "–", "—", ".", ".."}

_NAMES = "Na", "Nan"  # Sodium and a first name, unlike NA and NaN.
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_PADDING = " \t\r\n\0\ufeff\u200b"


def tidy(text: str) -> str:
    """Without padding, and with accents composed."""
    return unicodedata.normalize("NFC", text.strip().strip(_PADDING))


def spelling(cell: Any) -> str:
    """One string for a cell, whatever its type: 1373, 1373.0 and " 1373" agree, and "007" stays."""
    if isinstance(cell, str):
        text = tidy(cell)
        return whole[1] if text.endswith("0") and (whole := _WHOLE.fullmatch(text)) else text
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if float(cell).is_integer() and abs(float(cell)) < 1e22 else str(cell)
    if isinstance(cell, datetime.datetime):
        return cell.isoformat().removesuffix("T00:00:00")
    return spelling(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell))


def fold(text: str) -> str:
    """What is left of a spelling when case and runs of spaces are set aside."""
    return " ".join(text.casefold().split())


def quoted(value: object) -> str:
    """A cell or a name, short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(values: Sequence[object], most: int = 6) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def column_named(source: Source, name: str) -> pd.Series:
    """The column of this name, or the only one that differs from it just in case or spaces."""
    if not source.has(name):
        wanted = fold(tidy(name))
        alike = [other for other in source.frame.columns if fold(other) == wanted]
        name = alike[0] if len(alike) == 1 else name
    return source.column(name)


@dataclass(frozen=True)
class Cells:
    """A column as its distinct cells, so that slow work is done once for each of them and not for each row."""

    codes: np.ndarray
    """[N] positions in ``items``."""
    items: list[Any]
    """The last is always "", which stands for the nulls of a typed column."""

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        try:
            codes, items = pd.factorize(column)
        except (TypeError, NotImplementedError):
            raise InputError(
                f"Column {quoted(column.name)} holds lists or other nested values. Spread them over plain columns, or "
                f"leave it out with {Option('ignore')}."
            ) from None
        # As Python floats, single-precision numbers would gain digits that nobody wrote.
        distinct = list(items.to_numpy()) if items.dtype.name.lower() == "float32" else items.tolist()
        return cls(np.where(codes < 0, len(distinct), codes), [*distinct, ""])

    @cached_property
    def spellings(self) -> list[str]:
        return [spelling(item) for item in self.items]

    @cached_property
    def folded(self) -> list[str]:
        return [fold(text) for text in self.spellings]

    def counts(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(self.codes[rows], minlength=len(self.items))

    def blank(self, missing: Iterable[str]) -> np.ndarray:
        """Which items are missing, in a column of categories. Among other two-letter codes, NA is a place."""
        extra = spelt(missing)
        pairs = zip(self.folded, self.spellings, strict=True)
        blank = np.array([text in extra or (text in MISSING and own not in _NAMES) for text, own in pairs])
        if "NA" in self.spellings and "na" not in extra:
            others = [text for text, gone in zip(self.spellings, blank, strict=True) if not gone]
            if len(others) > 2 and sum(len(text) == 2 and text.isupper() for text in others) > len(others) / 2:
                blank &= np.array([text != "NA" for text in self.spellings])
        return blank


def spelt(missing: Iterable[str]) -> set[str]:
    """The user's own spellings of a missing value, as they are compared."""
    return {fold(spelling(text)) for text in missing}


def objects(items: Sequence[Any]) -> np.ndarray:
    """An object array, with no conversion of its items."""
    return np.fromiter(items, object, len(items))


def keys(source: Source, column: str, dialect: FileOptions = PLAIN) -> np.ndarray:
    """[N] canonical strings of a column of groups, ids or splits; None where it is blank."""
    cells = Cells.of(source.column(column))
    spellings = objects(cells.spellings)
    spellings[cells.blank(in_force(source, dialect).missing)] = None
    return spellings[cells.codes]


def display_names(entries: list[str], source: Source) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries]
    if wrong := next((column for column, _, name in pairs if not name), None):
        raise InputError(f"{Option('display_names')} is {wrong!r}. Give COLUMN=NAME.")
    return {str(column_named(source, column).name): name for column, _, name in pairs}
