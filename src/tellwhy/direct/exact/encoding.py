"""Turn a table into the numbers that a model's library computes with."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tellwhy.direct.exact.tables import is_polars


class Categories:
    """Give each category its position in a fitted list, and NaN to a category that is not in the list."""

    def __init__(self, known: Iterable[Any]) -> None:
        self.codes = {category: code for code, category in enumerate(known)}

    def __call__(self, values: list[Any]) -> list[float]:
        return [self.codes.get(value, np.nan) for value in values]


@dataclass
class Encoder:
    """How one library reads a table. Calling it gives a float64 matrix [rows, features], with NaN for missing.

    Attributes:
        columns: The table's column for each feature. Columns that the model never uses are left out.
        dtype: The precision to which the library rounds numbers before it compares them.
        categories: For each categorical column, a function from its distinct values to their codes.
        absent: What an entry that a sparse matrix does not store means. None keeps such a matrix sparse.
        missing: For each column that has one, the number that also means missing.
        zero_below: Numbers up to this magnitude are read as zero.
        round_integer_arrays: Whether an array of integers is rounded to float32 whatever ``dtype`` is.
    """

    columns: np.ndarray
    dtype: type = np.float64
    categories: Mapping[int, Callable[[list[Any]], list[float]]] = field(default_factory=dict)
    absent: float | None = 0.0
    missing: dict[int, float] = field(default_factory=dict)
    zero_below: float = 0.0
    round_integer_arrays: bool = False

    def __call__(self, table: Any) -> Any:
        if sparse.issparse(table) and self.absent is None:
            return sparse.csr_array(table.tocsr()[:, self.columns], dtype=np.float64)
        is_integer_array = isinstance(getattr(table, "dtype", None), np.dtype) and table.dtype.kind in "iu"
        dtype: Any = np.float32 if is_integer_array and self.round_integer_arrays else self.dtype
        columns = self.columns.tolist()
        coded = np.array([column in self.categories for column in columns], bool)
        features = np.empty((len(columns), table.shape[0])).T
        if not coded.all():
            with np.errstate(over="ignore"):
                features[:, ~coded] = self._numbers(table, self.columns[~coded]).astype(dtype, copy=False)
        for j in np.flatnonzero(coded):
            positions, distinct = _factorize(table, columns[j])
            features[:, j] = np.array([*self.categories[columns[j]](distinct), np.nan])[positions]
        if self.zero_below:
            features[np.abs(features) <= self.zero_below] = 0.0
        if self.missing:
            markers = np.array([self.missing.get(column, np.nan) for column in columns]).astype(dtype)
            features[features == markers] = np.nan
        return features

    def _numbers(self, table: Any, columns: np.ndarray) -> np.ndarray:
        if isinstance(table, pd.DataFrame):
            return table.take(columns, axis=1).to_numpy(np.float64, na_value=np.nan)
        if is_polars(table):
            return table[:, columns.tolist()].cast(float).to_numpy()
        if not sparse.issparse(table):
            return table[:, columns]
        stored = table.tocsr()[:, columns].tocoo()
        numbers = np.full(stored.shape, self.absent)
        numbers[stored.row, stored.col] = stored.data
        return numbers


def _factorize(table: Any, column: int) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's position among the column's distinct values (-1 if it is missing), and those values."""
    if isinstance(table, pd.DataFrame):
        cells = table.iloc[:, column].array
        if isinstance(cells, pd.Categorical):
            return cells.codes, cells.categories.tolist()
    elif sparse.issparse(table):
        cells = table.tocsr()[:, [column]].toarray()[:, 0]
    else:
        cells = np.asarray(table[:, column])
    positions, distinct = pd.factorize(cells)
    nones = [row for row in np.flatnonzero(positions < 0) if cells[row] is None]
    if nones:  # For scikit-learn, None is a category and only NaN is missing.
        positions[nones] = len(distinct)
        return positions, [*distinct.tolist(), None]
    return positions, distinct.tolist()
