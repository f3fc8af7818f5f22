"""A table's cells as records and pages show them."""

import datetime
import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import Inputs, digests
from tellwhy.data.tables.cells import objects, spelling
from tellwhy.modalities.table.containers import Cells2D, as_frame

_MANY = 200
_CELLS_AT_ONCE = 1 << 20
_POWERS = np.array([float(10**power) for power in range(22)])


def shown(cell: Any) -> Any:
    """A cell as JSON."""
    if type(cell) in (str, int, bool):
        return cell
    if cell != cell if type(cell) is float else np.ndim(cell) == 0 and pd.isna(cell):
        return None
    if isinstance(cell, np.floating):
        cell = float(str(cell))
    elif isinstance(cell, np.integer | np.bool_):
        cell = cell.item()
    if isinstance(cell, float) and math.isfinite(cell):
        return int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell
    return cell if isinstance(cell, int | str) else spelling(cell) if isinstance(cell, datetime.date) else str(cell)


def as_written(values: np.ndarray) -> np.ndarray:
    """Floats as float64, where a float32 is the shortest decimal that stands for it: 0.1, and not 0.100000001."""
    if values.dtype != np.float32:
        return values
    if len(values) < _MANY:
        return values.astype(str).astype(np.float64)
    wide = values.astype(np.float64)
    usual = (np.abs(wide) >= 1e-10) & (np.abs(wide) < 1e6)  # For these, the powers of ten below are exact.
    left, others = np.flatnonzero(usual), ~usual & (values != 0)
    wide[others] = values[others].astype(str).astype(np.float64)
    for digits in range(6, 10):
        scale = _POWERS[digits - 1 - np.floor(np.log10(np.abs(wide[left]))).astype(np.intp)]
        rounded = np.rint(wide[left] * scale) / scale
        same = rounded.astype(np.float32) == values[left]
        wide[left[same]], left = rounded[same], left[~same]
    return wide


def shown_column(column: pd.Series) -> np.ndarray:
    if column.dtype in (np.float64, np.float32):
        values = as_written(column.to_numpy())
        cells, whole = values.astype(object), (values == np.floor(values)) & (np.abs(values) <= 2**53)
        cells[whole] = values[whole].astype(np.int64).astype(object)
        cells[~np.isfinite(values)] = objects(list(map(shown, values[~np.isfinite(values)])))
        return cells
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iub":
        return column.to_numpy().astype(object)
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) < len(column):
        return objects([*map(shown, column.dtype.categories.tolist()), None])[column.array.codes]
    return objects(list(map(shown, column.to_numpy() if column.dtype.kind == "f" else column.tolist())))


def shown_index(index: pd.Index) -> np.ndarray:
    """A label of several levels is a list."""
    levels = [shown_column(index.get_level_values(level).to_series()) for level in range(index.nlevels)]
    return levels[0] if len(levels) == 1 else objects(np.stack(levels, 1).tolist())


class TableCells(Inputs):
    """Rows as the user's model has them."""

    def __init__(self, names: list[str], table: Cells2D) -> None:
        self.names, self.table = objects(names), table

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def cells(self) -> np.ndarray:
        """[rows, columns] JSON values."""
        if isinstance(self.table, np.ndarray) and self.table.dtype != object:
            return shown_column(pd.Series(self.table.ravel())).reshape(self.table.shape)
        frame = as_frame(self.table)
        # Taking a frame apart is slow beside the work on one row. But as objects, narrow floats would gain digits.
        if len(frame) == 1 and all(dtype.kind != "f" or dtype == np.float64 for dtype in frame.dtypes.tolist()):
            return objects(list(map(shown, frame.to_numpy(object)[0].tolist())))[None]
        return np.stack([shown_column(column) for _, column in frame.items()], 1)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.cells[rows]

    def fingerprints(self) -> np.ndarray:
        step = max(1, _CELLS_AT_ONCE // len(self.names))
        parts = (TableCells(list(self.names), self.table[at : at + step]) for at in range(0, len(self), step))
        return digests(repr(row.tolist()).encode() for part in parts for row in part.cells)

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        return {"unit": self.names[units], "value": self.cells[rows, units]}

    def original(self, row: int) -> dict[str, Any]:
        return dict(zip(self.names, self.cells[row], strict=True))
