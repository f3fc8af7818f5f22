"""The conditions of a rule: a range of a column's values, or a set of them. The background supplies the values."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tellwhy.direct.tables.sentences import categories_in_words
from tellwhy.modalities.table.cells import as_written, shown, shown_column
from tellwhy.modalities.table.containers import as_frame
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.reports.wording import range_in_words, readable

MOST_PARTS = 24
"""A column's values are cut into at most this many parts. Of more categories, only the commonest are parts."""
_CUTS = 14
_ROUNDING = 0.1
"""To be round, an end may move by this share of itself into a gap between the background's values."""
_REMEMBERED = 20_000
_SLIVER = 0.02
"""A closed range with a smaller share of the background tells a reader nothing that the value does not."""


class Condition(NamedTuple):
    """A range that includes its ends, each of which may be infinite; or else some ``categories``."""

    low: float = math.nan
    high: float = math.nan
    categories: tuple[Any, ...] | None = None
    """As records show them. A blank is None."""


class Described(NamedTuple):
    """A condition as a record gives it."""

    members: int
    """Its bits are the background rows that meet the condition."""
    ends: tuple[Any, Any] | None
    words: str | None
    """Such as "2 or more". None where the condition says no more than the value does."""
    sets_apart: bool = False
    """Whether it is a range that most rows do not meet. A wider one only rules out worse values, and is no reason."""


class ColumnValues:
    """One column of the background. Numbers and dates are ``ordered``, unless the model reads them as categories.

    Attributes:
        keys: Its values in rising order, in which a position is called a *place*. Dates are in seconds, and a blank
            number is left out. A category's key is its position in ``categories``, which has the commonest first.
        order: The background row at each place.
    """

    def __init__(self, column: pd.Series, categorical: bool) -> None:
        self.size, self.is_date, self.zone = len(column), column.dtype.kind == "M", getattr(column.dtype, "tz", None)
        self.ordered = column.dtype.kind in "iufM" and not categorical
        if self.ordered:
            keys, self.categories = self.as_numbers(column), []
        else:
            codes = pd.factorize(cells := shown_column(column), use_na_sentinel=False)[0]
            commonest = np.argsort(-np.bincount(codes), kind="stable")
            self.categories = cells[np.unique(codes, return_index=True)[1][commonest]].tolist()
            keys = np.argsort(commonest)[codes].astype(np.float64)
        self.codes = {category: code for code, category in enumerate(self.categories)}
        by_key, count = np.argsort(keys, kind="stable").astype(np.int32), np.count_nonzero(~np.isnan(keys))
        self.order, self.blanks, self.keys = by_key[:count], by_key[count:], keys[by_key[:count]]

    def as_numbers(self, column: pd.Series) -> np.ndarray:
        """The keys of an ordered column's cells. Anything else is NaN."""
        if column.dtype.kind not in ("M" if self.is_date else "biuf"):
            return np.full(len(column), np.nan)
        if self.is_date:
            return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        if column.dtype == np.float32:
            return as_written(column.to_numpy())
        return column.to_numpy(np.float64, na_value=np.nan)

    @cached_property
    def edges(self) -> np.ndarray:
        """The places at which the parts begin, and the last one ends. They lie at round numbers."""
        firsts = np.append(np.flatnonzero(self.keys[1:] != self.keys[:-1]) + 1, len(self.keys))
        bounds = np.unique(np.append(0, firsts))
        if not self.ordered or len(bounds) <= MOST_PARTS + 1:
            return bounds[: MOST_PARTS + 1]
        # A very common value, such as the 0 of an amount, is a part of its own, and leaves the cuts to the others.
        values, counts = self.keys[bounds[:-1]], np.diff(bounds)
        common = np.argsort(-counts, kind="stable")[: (MOST_PARTS - _CUTS - 2) // 2]
        common = common[counts[common] > len(self.keys) / _CUTS]
        counts[common] = 0
        shares = np.array([0.025, *np.arange(1, _CUTS) / _CUTS, 0.975])
        near = np.cumsum(counts).searchsorted(counts.sum() * np.array([shares - 0.02, shares + 0.02]))
        lows, highs = values[near].tolist()
        cuts = lows if self.is_date else list(map(roundest, lows, highs, np.add(lows, highs) / 2))
        return np.unique([0, *self.keys.searchsorted(cuts), *bounds[common], *bounds[common + 1], len(self.keys)])

    def survey_places(self, count: int) -> np.ndarray:
        """Places in rising order, of which each part has as many as any other."""
        spread = np.interp((np.arange(count) + 0.5) / count * (len(self.edges) - 1), range(len(self.edges)), self.edges)
        return spread.astype(np.intp)

    def places_of(self, low: float, high: float) -> tuple[int, int]:
        return int(self.keys.searchsorted(low)), int(self.keys.searchsorted(high, "right"))

    def range_of(self, start: int, stop: int, own: float | None = None) -> Condition:
        """The range of just these places, and of a row's ``own`` value, between the roundest ends.

        An end beyond which the background has no value is open.
        """
        low, high = float(self.keys[start]), float(self.keys[stop - 1])
        low, high = (low, high) if own is None else (min(low, own), max(high, own))
        if low < high and not self.is_date:
            if start:
                low = roundest(max(math.nextafter(self.keys[start - 1], low), low - _ROUNDING * abs(low)), low, low)
            if stop < len(self.keys):
                high = roundest(high, min(math.nextafter(self.keys[stop], high), high + _ROUNDING * abs(high)), high)
        return Condition(low if start else -math.inf, high if stop < len(self.keys) else math.inf)

    def rows_in(self, condition: Condition) -> np.ndarray:
        """The background rows that meet it."""
        if condition.categories is None:
            return self.order[slice(*self.places_of(condition.low, condition.high))]
        if self.ordered and condition.categories[0] is None:
            return self.blanks
        keys = (_as_number(one) if self.ordered else self.codes.get(one, -1) for one in condition.categories)
        return np.concatenate([self.order[slice(*self.places_of(key, key))] for key in keys])

    def described(self, condition: Condition) -> Described:
        met = np.zeros(self.size, bool)
        met[self.rows_in(condition)] = True
        members = int.from_bytes(np.packbits(met).tobytes(), "little")
        if condition.categories is not None:
            others = [one for one in self.categories[: 2 * MOST_PARTS] if one not in condition.categories]
            return Described(members, None, categories_in_words(condition.categories, others))
        ends, (start, stop) = (self._shown(condition.low), self._shown(condition.high)), self.places_of(*condition[:2])
        one_value = start == stop or self.keys[start] == self.keys[stop - 1]
        words = None if one_value else range_in_words(*ends, self.is_date)
        if words and ends[0] is None and ends[1] is not None and not self.is_date and stop < len(self.keys):
            beyond = float(self.keys[stop])  # "Less than 5000" is easier to read than "4995 or less".
            if _digits(beyond) + 2 <= _digits(condition.high) and beyond - condition.high <= 0.02 * abs(beyond):
                words = f"less than {readable(self._shown(beyond), 8)}"
        fewest = 0 if None in ends else _SLIVER * len(self.keys)
        return Described(members, ends, words, words is not None and fewest <= stop - start <= len(self.keys) / 2)

    def _shown(self, end: float) -> Any:
        if math.isinf(end):
            return None
        return shown(pd.Timestamp(end, unit="s", tz=self.zone) if self.is_date else end)


class BackgroundValues:
    """The ``ColumnValues`` of a background, each made when it is first needed, and a memory of common conditions."""

    def __init__(self, frame: pd.DataFrame, categorical: list[bool]) -> None:
        self.frame, self.categorical, self.size = frame, categorical, len(frame)
        self._columns: dict[int, ColumnValues] = {}
        self._ranges: dict[tuple[int, int, int], Condition] = {}
        self._described: dict[tuple[int, Condition], Described] = {}

    def __getitem__(self, column: int) -> ColumnValues:
        if column not in self._columns:
            self._columns[column] = ColumnValues(self.frame[column], self.categorical[column])
        return self._columns[column]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_columns": {}, "_ranges": {}, "_described": {}}

    def keys(self, masker: TableMasker, rows: np.ndarray, columns: list[int | None]) -> np.ndarray:
        """[rows, columns] the keys of the rows' own values. NaN is a value that cannot be widened."""
        keys, cells = np.full((len(rows), len(columns)), np.nan), masker.inputs.cells
        for at, column in enumerate(columns):
            if column is None:
                continue
            if not (values := self[column]).ordered:
                keys[:, at] = [values.codes.get(cell, len(values.codes)) for cell in cells[rows, column].tolist()]
            elif values.is_date:
                keys[:, at] = values.as_numbers(as_frame(masker.rows.cells)[column].iloc[rows])
            else:
                try:
                    keys[:, at] = cells[rows, column]
                except ValueError:
                    keys[:, at] = list(map(_as_number, cells[rows, column]))
        return np.where(np.isinf(keys), np.nan, keys)

    def condition(self, column: int, cell: Any, key: float, first: int, second: int) -> Condition:
        """The condition around a row's own ``cell``, whose key is ``key``.

        For an ordered column, the last two arguments bound its places. For any other, the bits of ``first`` are the
        keys of the other categories that it takes in. Two zeros stand for the row's own value alone.
        """
        values = self[column]
        if not values.ordered or math.isnan(key):
            others = (values.categories[code] for code in range(first.bit_length()) if first >> code & 1)
            return Condition(categories=(cell, *others))
        if first == second:
            return Condition(key, key)
        if not values.keys[first] <= key <= values.keys[second - 1]:
            return values.range_of(first, second, key)
        if (found := self._ranges.get((column, first, second))) is None:
            found = _remember(self._ranges, (column, first, second), values.range_of(first, second))
        return found

    def described(self, column: int, condition: Condition) -> Described:
        found = self._described.get((column, condition))
        return found or _remember(self._described, (column, condition), self[column].described(condition))


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(memory) >= _REMEMBERED:
        memory.clear()
    memory[key] = value
    return value


def _digits(number: float) -> int:
    return len(f"{abs(number):.14e}".partition("e")[0].replace(".", "").rstrip("0"))


def _as_number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return math.nan


def roundest(low: float, high: float, near: float) -> float:
    """The number with the fewest digits from ``low`` to ``high``, and of those the nearest to ``near``."""
    if low <= 0 <= high:
        return 0.0
    if not math.isfinite(low + high):
        return high if math.isinf(low) else low
    first = -math.floor(math.log10(max(abs(low), abs(high))))
    for decimals in range(first, min(first + 16, 300)):
        nearest, step = round(float(near), decimals), 10.0**-decimals
        number = nearest if low <= nearest <= high else round(nearest + (step if nearest < low else -step), decimals)
        if low <= number <= high:
            return number
    return float(near)
