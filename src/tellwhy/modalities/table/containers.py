"""A table's cells, and the container in which a model takes them: the very one that the user passed, where they did."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from tellwhy.adapters.base import Adapter
from tellwhy.data.tables.column_types import as_categorical
from tellwhy.data.tensors import as_type_of, is_tensor

Cells2D: TypeAlias = pd.DataFrame | np.ndarray
"""The columns that a model reads, in its order. A DataFrame's are numbered."""


class Container(ABC):
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    @abstractmethod
    def build(self, cells: Cells2D, index: Any = None) -> Any:
        """The model's input. It may keep ``cells``, and change them."""


class Frame(Container):
    """A pandas DataFrame, which is also what a file's rows become."""

    def __init__(self, adapter: Adapter, labels: Any) -> None:
        super().__init__(adapter)
        self.labels = pd.Index(labels)
        self.as_array = adapter.takes_array(self.labels)

    def build(self, cells: Cells2D, index: Any = None) -> Any:
        frame = pd.DataFrame(cells).infer_objects() if isinstance(cells, np.ndarray) else cells
        if self.as_array:
            return frame.to_numpy(copy=True)
        frame.columns = self.labels
        if index is not None:
            frame.index = index
        return frame


class Foreign(Frame):
    """A polars or Arrow table, with the schema of ``example``."""

    def __init__(self, adapter: Adapter, example: Any) -> None:
        self.is_polars = type(example).__module__.startswith("polars")
        super().__init__(adapter, example.columns if self.is_polars else example.column_names)
        self.schema, self.as_array = example.schema, False

    def build(self, cells: Cells2D, index: Any = None) -> Any:
        frame = super().build(cells)
        if self.is_polars:
            return sys.modules["polars"].from_pandas(frame).cast(dict(self.schema))
        return pa.Table.from_pandas(frame, preserve_index=False).cast(self.schema.remove_metadata())


class Records(Frame):
    """A list of dicts. A blank cell has no key."""

    def build(self, cells: Cells2D, index: Any = None) -> Any:
        records = pd.DataFrame(cells).set_axis(self.labels, axis=1).to_dict("records")
        return [{key: cell for key, cell in record.items() if not pd.isna(cell)} for record in records]


class Array(Container):
    """An array, or a tensor like ``example``."""

    def __init__(self, adapter: Adapter, example: Any) -> None:
        super().__init__(adapter)
        self.example = example[:0].clone() if is_tensor(example) else None

    def build(self, cells: Cells2D, index: Any = None) -> Any:
        return as_type_of(np.asarray(cells), self.example)


class Sparse(Container):
    """An entry that is not stored stays so, since XGBoost reads it as missing and not as zero."""

    def __init__(self, adapter: Adapter, example: Any) -> None:
        super().__init__(adapter)
        self.type, self.dtype = type(example), example.dtype

    @staticmethod
    def cells_of(matrix: Any) -> np.ndarray:
        """Floats, in which a zero that is stored is negative, and one that is not is positive."""
        entries = sparse.coo_array(matrix.astype(np.result_type(matrix.dtype, np.float32)))
        entries.sum_duplicates()
        cells = np.zeros(matrix.shape, entries.dtype)
        cells[entries.row, entries.col] = np.where(entries.data == 0, -0.0, entries.data)
        return cells

    def build(self, cells: Cells2D, index: Any = None) -> Any:
        values = np.asarray(cells, np.result_type(self.dtype, np.float32))
        stored = (values != 0) | np.signbit(values)
        starts, columns = np.append(0, stored.sum(1).cumsum()).astype(np.int32), stored.nonzero()[1].astype(np.int32)
        return self.type(sparse.csr_matrix(((values[stored] + 0).astype(self.dtype), columns, starts), values.shape))


def as_frame(cells: Cells2D) -> pd.DataFrame:
    return cells if isinstance(cells, pd.DataFrame) else pd.DataFrame(cells, copy=False).infer_objects()


def numbered(columns: Iterable[Any]) -> pd.DataFrame:
    """A DataFrame of these arrays or Series, each of which keeps its type. pandas would make strings of objects."""
    arrays = (
        column.array
        if isinstance(column, pd.Series) and not isinstance(column.dtype, np.dtype)
        else getattr(column, "values", column)
        if isinstance(column, pd.Series)
        else column
        for column in columns
    )
    return pd.DataFrame(
        {
            at: pd.Series(array, dtype=object, copy=False) if array.dtype == object else array
            for at, array in enumerate(arrays)
        },
        copy=False,
    )


def stacked(rows: Cells2D, background: Cells2D) -> Cells2D:
    """The rows above the background, in the rows' own form and, as far as no value is lost, their types."""
    if isinstance(rows, np.ndarray):
        other = np.asarray(background)
        return np.concatenate(
            [rows, other.astype(rows.dtype) if rows.dtype.kind == "f" and other.dtype.kind in "biuf" else other]
        )
    other = as_frame(background)
    if list(rows.dtypes) == list(other.dtypes):
        return pd.concat([rows, other], ignore_index=True)

    def both(own: pd.Series, theirs: pd.Series) -> pd.Series:
        column = pd.concat([own, theirs], ignore_index=True)
        if isinstance(own.dtype, pd.CategoricalDtype):
            return as_categorical(column, own.dtype)
        return column.astype(own.dtype) if own.dtype.kind == "f" and column.dtype.kind in "iuf" else column

    return numbered(both(rows[at], other[at]) for at in rows.columns)
