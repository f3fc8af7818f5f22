"""Hiding a table's columns: the hidden ones take their values from a background row."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tellwhy.adapters.masker import Effort, Masker
from tellwhy.core import Option
from tellwhy.data.dataset import Dataset
from tellwhy.data.tables.cells import listed
from tellwhy.modalities.table.cells import TableCells
from tellwhy.modalities.table.containers import Cells2D, Container, as_frame, numbered, stacked
from tellwhy.modalities.table.groups import ColumnGroups
from tellwhy.modalities.table.names import place_of
from tellwhy.modalities.table.units import Columns

_CELLS_AT_ONCE = 1 << 21
_CELLS_TOGETHER = 12_000
_ROWS_TOGETHER = 250
"""Processes divide a file by such runs, which are the same for any number of them."""


class TableRows(NamedTuple):
    """Some rows, with the columns that a model reads."""

    data: Dataset
    names: list[str]
    cells: Cells2D
    container: Container
    index: Any = None
    """A DataFrame's own, for these rows."""
    original: Any = None
    """The rows as the user passed them, where that is in a container which ``cells`` might not give back exactly."""


class TableMasker(Masker):
    hiding = "taken from other rows"

    inputs: TableCells

    def __init__(
        self, rows: TableRows, background: Cells2D, groups: ColumnGroups, among: list[str] | None, with_index: bool
    ) -> None:
        """``among`` are a fitted model's columns. ``with_index`` gives each perturbed input its row's index label."""
        self.rows, self.background, self.groups, self.with_index = rows, background, groups, with_index
        self.data, self.names, self.among = rows.data, rows.names, among or rows.names
        self.size, self.background_size, count = len(rows.cells), len(background), len(rows.names)
        self.inputs, self.units = TableCells(rows.names, rows.cells), Columns(count)
        self.ties = None if groups.count == count else groups.numbers
        together = min(_ROWS_TOGETHER, max(1, _CELLS_TOGETHER // count))
        self.effort = Effort(20_000 + 100 * count, search=256, check=200, effects=256, together=together, audited=1000)

    @cached_property
    def table(self) -> Cells2D:
        """The rows, and then the background."""
        return stacked(self.rows.cells, self.background)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return as_frame(self.table)

    def place(self, option: str, name: str) -> int:
        return place_of(self.data.source, self.names, option, name)

    def count(self, row: int) -> int:
        return len(self.names)

    def places(self, masks: np.ndarray) -> np.ndarray:
        """A column that is no unit of theirs is never kept."""
        among = self.among
        return np.pad(masks, ((0, 0), (0, 1)))[:, [among.index(name) if name in among else -1 for name in self.names]]

    def advice(self, row: int) -> str:
        cells, advice = as_frame(self.rows.cells[row : row + 1]), ""
        if blank := [name for name, missing in zip(self.names, cells.iloc[0].isna(), strict=True) if missing]:
            advice += f" That row has no value for {listed(blank)}: fill those in, or leave out such rows."
        if self.data.source.lines is not None:
            return (
                f"{advice} If a file's column was text or dates in training, say so with {Option('type')}, as "
                "COLUMN=category or COLUMN=date."
            )
        boxed = [name for name, (_, one) in zip(self.names, cells.items(), strict=True) if _holds_boxed_numbers(one)]
        return advice + f" The numbers in {listed(boxed)} have the type object: use infer_objects()." * bool(boxed)

    def _runs(self, count: int) -> Iterator[slice]:
        step = max(64, _CELLS_AT_ONCE // len(self.names))
        return (slice(start, start + step) for start in range(0, count, step))

    def whole(self, rows: np.ndarray, at_once: bool = False) -> Iterator[Any]:
        _, _, cells, container, index, original = self.rows
        for some in [rows] if at_once else (rows[run] for run in self._runs(len(rows))):
            if original is not None:
                yield original.take(some) if hasattr(original, "take") else original[some]
            else:
                taken = cells[some] if isinstance(cells, np.ndarray) else cells.take(some).copy()
                yield container.build(taken, None if index is None else index[some])

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[Any]:
        table, container = self.table, self.rows.container
        for run in self._runs(len(rows)):
            others = self.size + background_rows[run].T.astype(np.intp)
            positions = np.where(np.ascontiguousarray(masks[run].T), rows[run], others)
            if isinstance(table, np.ndarray):
                cells: Cells2D = table[np.ascontiguousarray(positions.T), np.arange(len(positions))]
            else:
                cells = numbered(column.take(some) for column, some in zip(self._columns, positions, strict=True))
            yield container.build(
                cells, self.rows.index[rows[run]] if self.with_index and self.rows.index is not None else None
            )

    @cached_property
    def _columns(self) -> list[Any]:
        return [
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
            for _, column in self.frame.items()
        ]


def _holds_boxed_numbers(column: pd.Series) -> bool:
    """As a row that was cut from a frame and turned back into one does."""
    return column.dtype == object and column.infer_objects().dtype.kind in "iuf" and column.notna().all()
