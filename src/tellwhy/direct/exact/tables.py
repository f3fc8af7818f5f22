"""Row and column operations that keep a table's container and dtypes.

A table is a pandas or polars frame, a two-dimensional NumPy array, or a SciPy sparse matrix.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def is_polars(table: Any) -> bool:
    """Return whether the table is a polars frame, without importing polars."""
    return type(table).__module__.startswith("polars")


def is_table(table: Any) -> bool:
    """Return whether the object is one of the four kinds of table."""
    known = isinstance(table, pd.DataFrame | np.ndarray) or sparse.issparse(table) or is_polars(table)
    return known and len(table.shape) == 2


def column_names(table: Any) -> list[Any] | None:
    """Return a frame's column names, or None for an array or a matrix."""
    return list(table.columns) if hasattr(table, "columns") else None


def categorical_columns(table: Any) -> list[int]:
    """Return the positions of the columns whose dtype is categorical."""
    dtypes = getattr(table, "dtypes", [])
    return [j for j, dtype in enumerate(dtypes) if type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")]


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Return a copy of the rows at these positions."""
    if isinstance(table, pd.DataFrame):
        return table.take(rows)
    return table.tocsr()[rows] if sparse.issparse(table) else table[rows]


def mix_columns(first: Any, second: Any, from_second: np.ndarray) -> Any:
    """Return a new table with the columns of ``second`` where the mask is true, and those of ``first`` elsewhere."""
    if isinstance(first, np.ndarray):
        return np.where(from_second, second, first)
    if is_polars(first):
        return first.with_columns([second.to_series(int(j)) for j in np.flatnonzero(from_second)])
    chosen = np.arange(len(from_second)) + len(from_second) * from_second
    if sparse.issparse(first):
        return sparse.hstack([first, second], format="csr")[:, chosen]
    return pd.concat([first, second.set_axis(first.index)], axis=1).take(chosen, axis=1)
