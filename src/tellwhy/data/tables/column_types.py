"""Giving a file's cells the types and spellings that the model was trained on.

Each column's type is settled once: from the categories that the model declares, else from a table in memory, else as
``pandas.read_csv`` would read the background. So a row's cells never depend on the rows that are read with it.
"""

import datetime
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tellwhy.core.pickling import PickledAsSnapshot
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import MISSING, Cells, fold, objects, spelling, spelt
from tellwhy.data.tables.dates import moments, read_date
from tellwhy.data.tables.dialect import in_force
from tellwhy.data.tables.quantities import ParsedCells, likely_kind, quantities
from tellwhy.options import FileOptions

_BLANK_TO_PANDAS = {"", "NA", "N/A", "n/a", "#NA", "#N/A", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
_TRUTHS = {"true": True, "false": False}
_FEW_CATEGORIES = 50
"""Numbers with a word among them, such as 0, 1, 2 and 3+, are categories up to this many. Beyond, the word is a
slip."""
MOST_CATEGORIES = 1000
"""A column with more distinct values holds identifiers or free text, and a new one is no news."""


@dataclass(frozen=True)
class ColumnType(PickledAsSnapshot):
    kind: Literal["number", "date", "category"]
    dtype: Any = None
    """The pandas type that the model was trained on, where that is known."""
    categories: tuple[Any, ...] = ()
    declared: bool = False
    """Whether the categories are the model's own, and not just those that the background shows."""
    prefix: str = ""
    """What pandas leaves in front of each text: a space, where one follows every comma."""

    @classmethod
    def of_memory(cls, column: pd.Series) -> Self:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return cls("category", column.dtype, tuple(column.dtype.categories.tolist()))
        if column.dtype.kind in "iufM":
            return cls("date" if column.dtype.kind == "M" else "number", column.dtype)
        return cls("category", column.dtype, tuple(Cells.of(column).items[:-1]))

    @classmethod
    def of_file(
        cls, source: Source, name: str, dialect: FileOptions, told: str | None, seen: Sequence[Any] = ()
    ) -> Self:
        """``told`` is the user's word for its kind. ``seen`` are values that it had when a model was fitted."""
        column = source.column(name)
        if told is None and (
            column.dtype.kind != "O" or getattr(source, "typed", False) or isinstance(column.dtype, pd.CategoricalDtype)
        ):
            return cls.of_memory(_without_nullable_integers(column))
        if seen:
            source = Source(pd.DataFrame({name: objects([*column, *seen])}))
        cells, missing = Cells.of(source.column(name)), spelt(dialect.missing)
        written = [
            item
            for item, text in zip(cells.items, cells.folded, strict=True)
            if item not in _BLANK_TO_PANDAS and text not in missing
        ]
        if (kind := told or _kind_to_pandas(source, name, dialect, written)) != "category":
            if kind == "date":
                return cls("date")
            # A column with a fraction or a blank anywhere is of floats, even in a chunk that has neither.
            has_floats = any(isinstance(item, str) and "." in item for item in written)
            return cls(
                "number", np.dtype(np.float64) if has_floats else cls("number").read(source, name, dialect).dtype
            )
        texts = list(map(spelling, written))
        if texts and {fold(text) for text in texts} <= set(_TRUTHS):
            return cls("category", None, (False, True))
        return cls(
            "category",
            pd.Series(["text"]).dtype if all(isinstance(one, str) for one in written) else None,
            tuple(written),
        )

    def with_declared(self, categories: list[Any], categorical: bool) -> "ColumnType":
        """With the model's own categories. A ``categorical`` column must have that pandas type."""
        known = tuple(one for one in categories if not pd.isna(one))
        if self.kind == "number" and not categorical and all(isinstance(one, int | float) for one in known):
            return replace(self, categories=known, declared=True)
        same = isinstance(self.dtype, pd.CategoricalDtype) and tuple(self.dtype.categories) == known
        dtype = self.dtype if same else pd.CategoricalDtype(known) if categorical else pd.Series(known).dtype
        return ColumnType("category", dtype, known, declared=True)

    def read(self, source: Source, name: str, dialect: FileOptions) -> pd.Series:
        column, dialect = source.column(name), in_force(source, dialect)
        if self.kind == "category":
            return self._with_dtype(self._read_categories(source, name, dialect))
        if self.kind == "date":
            dates = (
                column
                if column.dtype.kind == "M"
                else pd.Series(moments(quantities(source, name, "date", dialect).values))
            )
            if self.dtype is None:
                return dates
            zone = getattr(self.dtype, "tz", None)
            return (dates.dt.tz_localize("UTC") if zone and dates.dt.tz is None else dates).astype(self.dtype)
        if column.dtype.kind in "iuf" and not dialect.missing:
            return self._with_dtype(_without_nullable_integers(column))
        values = quantities(source, name, "number", dialect).values
        whole = ((values == np.floor(values)) & (np.abs(values) <= 2**53)).all()
        return self._with_dtype(pd.Series(values.astype(np.int64) if whole else values))

    def _with_dtype(self, column: pd.Series) -> pd.Series:
        """Unless a value would be lost."""
        if isinstance(self.dtype, pd.CategoricalDtype):
            return as_categorical(column, self.dtype)
        if self.dtype is not None and self.dtype.kind in "fO" and (self.kind == "number" or self.dtype.kind == "O"):
            return column.astype(self.dtype)
        with suppress(TypeError, ValueError, OverflowError):
            if self.dtype is not None and (typed := column.astype(self.dtype)).astype(object).equals(
                column.astype(object)
            ):
                return typed
        return column.infer_objects()

    def _read_categories(self, source: Source, name: str, dialect: FileOptions) -> pd.Series:
        cells, missing = Cells.of(source.column(name)), spelt(dialect.missing)
        values = objects(
            [self._matched(item, text, missing) for item, text in zip(cells.items, cells.folded, strict=True)]
        )
        if self._date_format is not None and any(one not in self._exact for one in values[pd.notna(values)]):
            written = pd.Series(values, dtype=object)
            if pd.to_datetime(written, format=self._date_format, errors="coerce").count() < written.count():
                dates = pd.Series(moments(quantities(source, name, "date", dialect).values))
                return dates.dt.strftime(self._date_format).astype(object)
        return pd.Series(values[cells.codes], dtype=object)

    def _matched(self, item: Any, text: str, missing: set[str]) -> Any:
        """The category that a cell names, whatever its case or padding."""
        if text in missing:
            return np.nan
        if item in self._exact:
            return self._exact[item]
        if text in self._by_spelling and item not in _BLANK_TO_PANDAS:
            return self._by_spelling[text]
        if item in _BLANK_TO_PANDAS or (text in MISSING and self.declared):
            return np.nan
        if self.categories and not isinstance(self.categories[0], str):
            with suppress(TypeError, ValueError):
                number = float(item)
                return self._exact.get(number, int(number) if number.is_integer() else number)
        return self.prefix + spelling(item) if self.prefix or not isinstance(item, str) else item

    @cached_property
    def _exact(self) -> dict[Any, Any]:
        return {one: one for one in self.categories}

    @cached_property
    def _by_spelling(self) -> dict[str, Any]:
        return {fold(spelling(one)): one for one in reversed(self.categories)}

    @cached_property
    def _date_format(self) -> str | None:
        """Where the categories are dates that the model takes as text: how they are written."""
        texts = pd.Series(self.categories[:MOST_CATEGORIES], dtype=object)
        if not len(texts) or not all(
            isinstance(text, str) and math.isfinite(np.nanmax([*read_date(text)[:2], -math.inf])) for text in texts
        ):
            return None
        with warnings.catch_warnings(action="ignore"):
            forms = [guess_datetime_format(texts[0], dayfirst=first) for first in (False, True)]
        return next(
            (form for form in forms if form and pd.to_datetime(texts, format=form, errors="coerce").notna().all()), None
        )

    def unknown(self, column: pd.Series) -> list[Any]:
        """The values in a column that are none of its categories."""
        if not 0 < len(self.categories) <= MOST_CATEGORIES or self._date_format is not None:
            return []
        return [one for one in Cells.of(column).items[:-1] if one not in self._exact]


def as_categorical(column: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    """With those categories first, so that their codes stay; and then any others."""
    if column.dtype == dtype and column.cat.categories.equals(dtype.categories):
        return column
    values = column.astype(object)
    if new := [value for value in values.dropna().unique() if value not in dtype.categories]:
        dtype = pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered)
    return values.astype(dtype)


def _without_nullable_integers(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "iu" or isinstance(column.dtype, np.dtype):
        return column
    return column.astype(np.float64 if column.hasnans else column.dtype.name.lower())


def padded_codes(column: pd.Series) -> np.ndarray:
    """The rows of a file's column that hold a whole number with zeros in front, such as 007."""
    if column.dtype.kind != "O":
        return np.zeros(0, np.intp)
    return np.flatnonzero(column.astype(str).str.fullmatch(r"\s*0\d+\s*", na=False))


def _kind_to_pandas(source: Source, name: str, dialect: FileOptions, written: list[Any]) -> str:
    """It reads 007 as a number, and leaves dates as text. Numbers with a decimal comma or a unit are numbers too."""
    if written and all(isinstance(item, datetime.date) for item in written):
        return "date"
    if all(isinstance(item, bool) for item in written) and written:
        return "category"
    if likely_kind(source.column(name), dialect.missing) != "number":
        return "category" if written else "number"
    stray = ParsedCells.of(source.column(name), "number", dialect.missing).stray
    return "category" if stray.any() and (len(written) <= _FEW_CATEGORIES or stray.mean() > 0.1) else "number"
