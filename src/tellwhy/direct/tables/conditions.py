"""The conditions of a rule: a range of a column's values, or a set of them. The background supplies the values."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tellwhy.modalities.table.cells import shown, shown_column

_CUTS = 12


class Condition(NamedTuple):
    """A range that includes its ends, each of which may be infinite; or else some ``categories``."""

    low: float = math.nan
    high: float = math.nan
    categories: tuple[Any, ...] | None = None
    """As records show them. A blank is None."""


class ColumnValues:
    """One column of the background. Numbers and dates are ``ordered``, unless the model reads them as categories."""

    def __init__(self, column: pd.Series, categorical: bool) -> None:
        self.column, self.is_date = column, column.dtype.kind == "M"
        self.ordered = column.dtype.kind in "iufM" and not categorical
        self.numbers = self.as_numbers(column)
        self.order = np.argsort(self.numbers, kind="stable")[: np.count_nonzero(~np.isnan(self.numbers))]
        self.sorted = self.numbers[self.order]

    def as_numbers(self, column: pd.Series) -> np.ndarray:
        """Dates are in seconds. A blank, or a category, is NaN."""
        if not self.ordered or column.dtype.kind not in "biufM":
            return np.full(len(column), np.nan)
        if self.is_date:
            return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return column.to_numpy().astype(str).astype(np.float64) if column.dtype == np.float32 else numbers

    @cached_property
    def by_category(self) -> dict[Any, np.ndarray]:
        """The background rows that have each value, the commonest first. An ordered column has only its blanks here."""
        if self.ordered:
            return {None: np.flatnonzero(np.isnan(self.numbers))}
        cells = shown_column(self.column)
        codes, firsts = (found := pd.factorize(cells, use_na_sentinel=False)[0]), np.unique(found, return_index=True)[1]
        groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        return dict(sorted(zip(cells[firsts], groups, strict=True), key=lambda pair: -len(pair[1])))

    @cached_property
    def cuts(self) -> np.ndarray:
        """The round numbers at which a range may end: all the values where they are few, or else about a dozen."""
        if len(distinct := np.unique(self.sorted[np.isfinite(self.sorted)])) <= _CUTS + 2:
            return distinct
        shares = np.array([0.02, *np.arange(1, _CUTS) / _CUTS, 0.98])
        ends = np.quantile(self.sorted[np.isfinite(self.sorted)], [shares - 0.015, shares + 0.015], method="nearest")
        return np.unique(ends[0] if self.is_date else list(map(roundest, *ends.tolist())))

    def rows_in(self, condition: Condition) -> np.ndarray:
        """The background rows that meet it."""
        if condition.categories is None:
            return self.order[
                self.sorted.searchsorted(condition.low) : self.sorted.searchsorted(condition.high, "right")
            ]
        return np.concatenate(
            [self.order[:0], *(self.by_category.get(one, self.order[:0]) for one in condition.categories)]
        )

    def has_one_value_in(self, condition: Condition) -> bool:
        """Whether a range is just one of a few values, such as the 1 of a column of zeros and ones."""
        return (
            len(self.cuts) <= 2 and np.count_nonzero((condition.low <= self.cuts) & (self.cuts <= condition.high)) == 1
        )

    def shown_end(self, end: float) -> Any:
        """An end of a range, as JSON."""
        if math.isinf(end):
            return None
        return (
            shown(pd.Timestamp(end, unit="s", tz=getattr(self.column.dtype, "tz", None)))
            if self.is_date
            else shown(end)
        )


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits from ``low`` to ``high``."""
    if low <= 0 <= high:
        return 0.0
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((number for number in rounded if low <= number <= high), low)
