"""What is stored about one column, and how its cells become a network's input."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tellwhy.data.source import Source
from tellwhy.data.tables.cells import (
    MISSING,
    Cells,
    column_named,
    counted,
    fold,
    listed,
    objects,
    quoted,
    spelling,
    spelt,
)
from tellwhy.data.tables.dates import iso
from tellwhy.data.tables.dialect import in_force, warn_once
from tellwhy.data.tables.numbers import read_number
from tellwhy.data.tables.quantities import plain_quantity, quantities
from tellwhy.options import FileOptions

Cell = bool | int | float | str

ZERO_IN_FRONT = re.compile(r"0[0-9]+")
FARTHEST = 1e6  # In scales from the centre. It keeps a wild cell from overflowing the network.


def digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")


def as_number(folded: str) -> float:
    """The number that another program might have made of this category, or NaN."""
    point, comma, _ = read_number({"true": "1", "false": "0"}.get(folded, folded))
    return comma if math.isnan(point) else point


class Lookup:
    """Finds a cell among known ones by its spelling, or else by its number: 7 finds "007", and 1 finds True."""

    def __init__(self, known: Iterable[str]) -> None:
        self.by_text = {text: at for at, text in enumerate(known)}
        self.padded = any(map(ZERO_IN_FRONT.fullmatch, self.by_text))
        self.by_number: dict[float, int] = {}
        for text, at in self.by_text.items():
            if math.isfinite(number := as_number(text)) and abs(number) < 2**53:
                self.by_number[number] = -1 if number in self.by_number else at

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lookup) and self.by_text == other.by_text

    def find(self, folded: str) -> int:
        """A position, or -1. Where both have zeros in front, neither was retyped: "07" does not find "007"."""
        at = self.by_text.get(folded, -1)
        if at < 0 and self.by_number and not (self.padded and ZERO_IN_FRONT.fullmatch(folded)):
            return self.by_number.get(as_number(folded), -1)
        return at


class Quantity(BaseModel):
    """A column of numbers, or of dates as seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    type: Literal["number", "date"]
    name: str
    centre: float
    scale: float = Field(gt=0)
    low: float
    high: float
    european: bool | None = None
    percent: bool = False

    @property
    def levels(self) -> int:
        return 0

    def read(self, source: Source, dialect: FileOptions) -> QuantityCells:
        values, _, sign = quantities(source, self.name, self.type, dialect, self.european)
        if (sign == "%") != self.percent and not np.isnan(values).all():
            warn_once(
                source,
                (self.name, "percent"),
                f"Column {quoted(self.name)} has percent signs in only one of {source.name} and the training data. "
                "12% is read as 12, not as 0.12: check that the two agree.",
            )
        cells = QuantityCells(self, values, column_named(source, self.name).dtype.name.lower().startswith("float32"))
        if not (far := self._is_far(values)).any():
            return cells
        row = int(far.argmax())
        low, high = QuantityCells(self, np.array([self.low, self.high])).shown(np.arange(2))
        novelty = (
            f"{source.where(row)}: {cells.shown(np.array([row]))[0]} in column {quoted(self.name)} is far outside "
            f"the training range, {low} to {high} ({counted(int(far.sum()), 'such row')}). "
            "Check its unit; the prediction may be poor."
        )
        return replace(cells, novelty=novelty)

    def read_one(self, cell: Any, missing: list[str]) -> QuantityCells | None:
        """As ``read``, for one cell that needs no warning. None for any other."""
        value = plain_quantity(cell, self.type, missing)
        if value is None or self.percent or self._is_far(value):
            return None
        return QuantityCells(self, np.array([value]), isinstance(cell, np.float32))

    def _is_far(self, values: Any) -> Any:
        reach = max(self.high - self.low, self.scale)
        return (values < self.low - reach) | (values > self.high + reach)


@dataclass(frozen=True)
class QuantityCells:
    column: Quantity
    values: np.ndarray
    single: bool = False
    """Whether the cells came as float32."""
    novelty: str = ""
    """A warning of values unlike the training rows'."""

    def encoded(self) -> np.ndarray:
        return np.minimum(np.maximum((self.values - self.column.centre) / self.column.scale, -FARTHEST), FARTHEST)

    def shown(self, rows: np.ndarray) -> np.ndarray:
        values = self.values[rows]
        known = ~np.isnan(values)
        shown = np.full(len(values), None, dtype=object)
        if self.column.type == "date":
            shown[known] = iso(values[known])
            return shown
        whole = _whole(values)
        rest = values[known & ~whole]
        shown[whole] = values[whole].astype(np.int64)
        shown[known & ~whole] = rest.astype(np.float32).astype(str).astype(np.float64) if self.single else rest
        return shown

    def digests(self) -> np.ndarray:
        """Formats differ in the last digits, so fractions count to single precision unless the column needs more."""
        values = self.values
        if self.column.type == "date":
            values = np.round(values * 1000)
        elif abs(self.column.centre) < 1000 * self.column.scale:
            values = np.where(
                _whole(values) | (np.abs(values) > 1e38), values, np.clip(values, -1e38, 1e38).astype("f4")
            )
        return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)


def _whole(values: np.ndarray) -> np.ndarray:
    return (values == np.floor(values)) & (np.abs(values) <= 2**53)


class Category(BaseModel):
    """A column of categories. Code 0 is for those that training did not see often enough; the rest count from 1."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    type: Literal["category"] = "category"
    name: str
    categories: list[Cell]
    rare: list[Cell] = []
    """Seen in training, but too seldom for a code."""
    open_ended: bool = False
    """Identifiers or free text: new values are expected, and the rare ones are not stored."""

    @property
    def levels(self) -> int:
        return len(self.categories) + 1

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(fold(spelling(cell)) for cell in self.categories + self.rare)

    def read(self, source: Source, dialect: FileOptions) -> CategoryCells:
        cells = Cells.of(column_named(source, self.name))
        places = np.array([self.lookup.find(text) for text in cells.folded])
        blank = cells.blank(in_force(source, dialect).missing) & (places < 0)
        known = self.categories + self.rare
        shown = objects([known[at] if at >= 0 else text for at, text in zip(places, cells.spellings, strict=True)])
        shown[blank] = None
        novelty = ""
        if (unseen := (places < 0) & ~blank).any() and not self.open_ended:
            rows = np.flatnonzero(unseen[cells.codes])
            novelty = (
                f"{source.where(int(rows[0]))}: column {quoted(self.name)} has {listed(list(shown[unseen]), 3)}, "
                f"unseen in training ({counted(len(rows), 'row')}). The model reads that as an unknown category."
            )
        codes = np.where(blank, np.nan, np.where(places < len(self.categories), places + 1, 0))
        return CategoryCells(cells.codes, codes, shown, novelty)

    def read_one(self, cell: Any, missing: list[str]) -> CategoryCells | None:
        """As ``read``, for one cell that needs no warning. None for any other."""
        text = "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else spelling(cell)
        shown: Cell | None
        if (at := self.lookup.find(folded := fold(text))) >= len(self.categories):
            code, shown = 0.0, self.rare[at - len(self.categories)]
        elif at >= 0:
            code, shown = at + 1.0, self.categories[at]
        elif not text:
            code, shown = math.nan, None
        elif self.open_ended and folded not in MISSING and folded not in spelt(missing):
            code, shown = 0.0, text
        else:
            return None
        return CategoryCells(np.zeros(1, np.intp), np.array([code]), objects([shown]), "")


@dataclass(frozen=True)
class CategoryCells:
    items: np.ndarray
    """[N] positions in the other two, which have an entry for each distinct cell."""
    codes: np.ndarray
    cells: np.ndarray
    novelty: str

    def encoded(self) -> np.ndarray:
        return self.codes[self.items]

    def shown(self, rows: np.ndarray) -> np.ndarray:
        return self.cells[self.items[rows]]

    def digests(self) -> np.ndarray:
        digests = [0 if cell is None else digest(fold(spelling(cell))) for cell in self.cells]
        return np.array(digests, dtype=np.uint64)[self.items]
