"""Tables that are already in memory."""

import datetime
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tellwhy.core import InputError, notice
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import listed, spelling, tidy
from tellwhy.data.tables.limits import SPARSE_CELLS, check_columns

_PLAIN = str, int, float, type(None), datetime.date, np.integer, np.float32, np.bool_


def column_names(labels: Iterable[Any], where: str) -> list[str]:
    """Unique, unpadded strings. A column with no name is called by its position; a repeat gets _2, _3 and so on."""
    names = []
    for position, label in enumerate(labels, 1):
        parts = label if isinstance(label, tuple) else (label,)
        words = (tidy(part) if isinstance(part, str) else spelling(part) for part in parts if part is not None)
        name = " ".join(line.strip() for line in " ".join(words).splitlines()).strip()
        names.append(name or f"column{position}")
    taken, repeats, renamed = set(names), dict.fromkeys(names, 0), []
    for at, name in enumerate(names):
        repeats[name] += 1
        if repeats[name] > 1:
            while f"{name}_{repeats[name]}" in taken:
                repeats[name] += 1
            names[at] = f"{name}_{repeats[name]}"
            taken.add(names[at])
            renamed.append(names[at])
    if renamed:
        notice(f"{where} repeats column names; the later ones are called {listed(renamed)}.")
    return names


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Long whole numbers keep every digit, even beside nulls."""
    return table.to_pandas(ignore_metadata=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def from_frame(data: Any) -> Source:
    """A pandas, polars or Arrow table, a dict of columns, a list of rows or a 2-D array. It is never changed."""
    try:
        frame = _frame(data)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The data, a {type(data).__name__}, is not a table: {error}.") from None
    check_columns("The data", frame.shape[1])
    frame = frame.copy(deep=False)
    names = column_names(frame.columns, "The data")
    if tidied := [new for old, new in zip(frame.columns, names, strict=True) if _differ_in_spaces(old, new)]:
        notice(f"Results name columns without line breaks or outer spaces: {listed(tidied)}.")
    frame.index, frame.columns = pd.RangeIndex(len(frame)), pd.Index(names)
    return Source(frame)


def _differ_in_spaces(label: Any, name: str) -> bool:
    return isinstance(label, str) and label != name and label.split() == name.split()


def only_row(data: Any) -> dict[str, Any] | None:
    """The cells of one row that came as a dict or a DataFrame, where they are plain values under plain names."""
    if isinstance(data, list) and len(data) == 1:
        (data,) = data
    elif isinstance(data, pd.DataFrame) and len(data) == 1 and data.columns.is_unique:
        if any(str(kind).lower() == "float32" for kind in set(data.dtypes.tolist())):  # As objects they gain digits.
            return None
        data = dict(zip(data.columns.tolist(), data.to_numpy(object)[0].tolist(), strict=True))
    if not isinstance(data, dict) or not all(map(_is_plain_name, data)):
        return None
    return data if all(isinstance(cell, _PLAIN) and cell is not pd.NaT for cell in data.values()) else None


@lru_cache(maxsize=4096)
def _is_plain_name(name: Any) -> bool:
    return isinstance(name, str) and column_names([name], "The data") == [name]


def _frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        raise TypeError("pass frame[[column]] for one column, or frame.iloc[[row]] for one row")
    if hasattr(data, "__arrow_c_stream__"):
        return from_arrow(pa.table(data))
    if isinstance(data, Mapping):
        if not any(pd.api.types.is_list_like(cells) for cells in data.values()):
            return pd.DataFrame([dict(data)])
        # Columns are matched by position, whatever index a Series has.
        return pd.DataFrame(
            {key: cells.array if isinstance(cells, pd.Series) else cells for key, cells in data.items()}
        )
    rows = isinstance(data, list | tuple)
    if rows and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(list(data))
    if hasattr(data, "toarray"):
        if data.shape[0] * data.shape[1] > SPARSE_CELLS:
            raise ValueError(
                f"it has over {SPARSE_CELLS:,} cells, which is the limit for a sparse matrix; pass fewer rows at a time"
            )
        data = data.toarray()
    array = data if isinstance(data, np.ndarray) else np.asarray(data, dtype=object if rows else None)
    if array.dtype.names:
        return pd.DataFrame(array)
    if array.ndim != 2:
        raise ValueError(f"it has shape {array.shape}, where rows by columns are needed; for one row, pass [row]")
    if array.dtype == np.float16:
        array = array.astype(np.float32)
    frame = pd.DataFrame(array, columns=[f"x{at}" for at in range(array.shape[1])], copy=False)
    return frame.infer_objects() if array.dtype == object else frame
