"""Fill-ins for a table: all the hidden columns come from one background row."""

import datetime
import math
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Inputs, Option, digests
from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import column_named, display_names, objects, spelling
from tellwhy.modalities.masker import Effort, Masker
from tellwhy.modalities.table.edits import Edits
from tellwhy.modalities.table.frames import as_array, joined, kinds_in, labelled, place_of, table_of
from tellwhy.modalities.table.units import Columns
from tellwhy.options import DirectOptions, Settings

_CELLS_AT_ONCE = 1 << 21
_CELLS_TOGETHER = 12_000
_ROWS_TOGETHER = 250
"""Processes divide a file by such runs, which are the same for any number of them."""


def shown(cell: Any) -> Any:
    """A cell as JSON."""
    if np.ndim(cell) == 0 and pd.isna(cell):
        return None
    if isinstance(cell, np.floating):
        cell = float(str(cell))
    elif isinstance(cell, np.integer | np.bool_):
        cell = cell.item()
    if isinstance(cell, float) and math.isfinite(cell):
        return int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell
    return cell if isinstance(cell, int | str) else spelling(cell) if isinstance(cell, datetime.date) else str(cell)


class TableCells(Inputs):
    """Rows as the teacher has them."""

    def __init__(self, names: list[str], frame: pd.DataFrame) -> None:
        self.names = objects(names)
        self.cells = np.stack([_shown_column(frame.iloc[:, at]) for at in range(len(names))], 1)

    def __len__(self) -> int:
        return len(self.cells)

    def read(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError("No network of ours reads these rows.")

    def fingerprints(self) -> np.ndarray:
        return digests(repr(row).encode() for row in self.cells.tolist())

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        return {"unit": self.names[units], "value": self.cells[rows, units]}

    def original(self, row: int) -> dict[str, Any]:
        return dict(zip(self.names, self.cells[row], strict=True))


def _shown_column(column: pd.Series) -> np.ndarray:
    return objects(list(map(shown, column.to_numpy() if column.dtype.kind == "f" else column)))


class TableMasker(Masker):
    hiding = "taken from other rows"

    inputs: TableCells

    def __init__(
        self,
        data: Dataset,
        background: Dataset,
        teacher: Adapter,
        names: list[str],
        settings: Settings,
        options: DirectOptions,
        fitted: dict[str, str] | None,
    ) -> None:
        """``fitted`` has the columns of a modality that this must match, with their types."""
        source, dialect, theirs = data.source, settings.dialect(), _matched(background.source, data.source, names)
        self.names, self.among, self.size, self.donors = names, list(fitted or names), len(data), len(background)
        # A frame in memory shows the owner's types. Otherwise the background does, alike for every piece of a file.
        in_memory = isinstance(source.given, pd.DataFrame)
        found = kinds_in(source, names, dialect) if in_memory else kinds_in(background.source, theirs, dialect)
        told = {
            names[place_of(source, names, Option("type"), name)]: kind
            for name, kind in options.reading().column_types().items()
        }
        kinds = dict(zip(names, found.values(), strict=True)) | (fitted or told)
        others = table_of(background, theirs, dict(zip(theirs, map(kinds.__getitem__, names), strict=True)), dialect)
        rows_lead = in_memory or not isinstance(background.source.given, pd.DataFrame)
        table = joined(table_of(data, names, kinds, dialect), others, rows_lead=rows_lead)
        self.frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(as_array(table)).infer_objects()
        # As at fit, a fitted model's teacher gets pandas for every table that is no array.
        self.form = "pandas" if fitted else type(source.given).__module__.partition(".")[0]
        by_position = not fitted and isinstance(source.given, list | tuple) and source.has("x0")
        self.table = labelled(np.asarray(table) if by_position else table, teacher, source)
        self.inputs, self.units = TableCells(names, self.frame[: self.size]), Columns(len(names))
        self.ties, self.edits = self._ties(source, options.tie), Edits(self.frame, self.size, names, source, options)
        self.source, self.shown_names = (
            source,
            [display_names(options.display_names, source).get(name, name) for name in names],
        )
        together = min(_ROWS_TOGETHER, max(1, _CELLS_TOGETHER // len(names)))
        self.effort = Effort(
            10_000 + 40 * len(names), search=256, check=200, effects=256, together=together, audited=1000
        )

    def _ties(self, source: Source, sets: list[str]) -> np.ndarray | None:
        numbers = np.arange(len(self.names))
        for entry in sets:
            places = [place_of(source, self.names, Option("tie"), name.strip()) for name in entry.split(",")]
            numbers[np.isin(numbers, numbers[places])] = numbers[places].min()
        return np.unique(numbers, return_inverse=True)[1] if sets else None

    def place(self, option: str, name: str) -> int:
        return place_of(self.source, self.names, option, name)

    def count(self, row: int) -> int:
        return len(self.names)

    def places(self, masks: np.ndarray) -> np.ndarray:
        """A column that is no unit of theirs is never kept."""
        among = self.among
        return np.pad(masks, ((0, 0), (0, 1)))[:, [among.index(name) if name in among else -1 for name in self.names]]

    def batches(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Iterator[Any]:
        table, step = self.table, max(64, _CELLS_AT_ONCE // len(self.names))
        for start in range(0, len(rows), step):
            run = slice(start, start + step)
            index = np.where(np.ascontiguousarray(masks[run].T), rows[run], self.size + donors[run].T)
            if not isinstance(table, pd.DataFrame):
                yield table[np.ascontiguousarray(index.T), np.arange(len(index))]
                continue
            columns = {at: _untouched(cells.take(index[at])) for at, cells in enumerate(self._columns)}
            yield self._as_given(pd.DataFrame(columns, copy=False).set_axis(table.columns, axis=1))

    @cached_property
    def _columns(self) -> list[Any]:
        columns = (self.table.iloc[:, at] for at in range(len(self.names)))
        return [column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array for column in columns]

    def _as_given(self, frame: pd.DataFrame) -> Any:
        if self.form == "polars":
            return sys.modules["polars"].from_pandas(frame)
        return pa.Table.from_pandas(frame, preserve_index=False) if self.form == "pyarrow" else frame

    def shifts(self, row: int) -> np.ndarray:
        return self.edits.shifts(row)

    def edit(self, row: int, unit: int, donor: int) -> dict[str, Any]:
        before, after = _shown_column(self.frame.iloc[[row, self.size + donor], unit])
        return {"unit": self.names[unit], "from": before, "to": after}


def _untouched(cells: Any) -> Any:
    """pandas would make a column of objects one of strings."""
    return pd.Series(cells, dtype=object, copy=False) if cells.dtype == object else cells


def _matched(background: Source, data: Source, names: list[str]) -> list[str]:
    """The background's names for these columns. Where either is an array, they go by position."""
    if background.has("x0") == data.has("x0") or all(map(background.has, names)):
        return [str(column_named(background, name).name) for name in names]
    if len(background.names) != len(names):
        raise InputError(
            f"The background has {len(background.names)} columns, and the model is given {len(names)}. "
            "Pass the same columns, in the same order."
        )
    return background.names
