"""A table as a teacher's owner would give it: with its own columns, under their names and with their types."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from torch import Tensor

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError
from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import Cells, column_named, listed, objects, spelling, spelt
from tellwhy.data.tables.dates import moments
from tellwhy.data.tables.decide import kind_of
from tellwhy.data.tables.dialect import in_force
from tellwhy.data.tables.frames import column_names
from tellwhy.data.tables.quantities import native_kind, quantities
from tellwhy.options import FileOptions

Table: TypeAlias = pd.DataFrame | np.ndarray | Tensor

_BLANK_TO_PANDAS = {"", "NA", "N/A", "n/a", "#NA", "#N/A", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None"}
_TRUTHS = {"true": True, "false": False}


def columns_read(teacher: Adapter, source: Source, features: list[str]) -> list[str]:
    """The source's names for the columns that the teacher reads, in its order. An array's go by position."""
    theirs = column_names(teacher.columns or [], "The model")
    if not theirs or (source.has("x0") and not source.has(theirs[0])):
        return features
    ours = {teacher.spelling(name): name for name in source.names} | {name: name for name in source.names}
    return [str(column_named(source, ours.get(name, name)).name) for name in theirs]


def place_of(source: Source, names: list[str], option: str, given: str) -> int:
    """Of a column that an option names, among those that the teacher reads."""
    if (name := str(column_named(source, given).name)) not in names:
        raise InputError(f"{option} names {given!r}, which the model does not read. It reads {listed(names, 12)}.")
    return names.index(name)


def as_array(table: Table) -> np.ndarray:
    return table.numpy(force=True) if isinstance(table, Tensor) else np.asarray(table)


def kinds_in(source: Source, names: list[str], dialect: FileOptions) -> dict[str, str]:
    """Dates in a text file stay text, as pandas leaves them."""

    def kind(column: pd.Series) -> str:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return native_kind(column.dtype.categories.to_series()) or "category"
        if (native := native_kind(column)) or isinstance(source.given, pd.DataFrame):
            return native or "text"
        found = kind_of(source, str(column.name), in_force(source, dialect))[0]
        return "category" if found is None or (found == "date" and pd.api.types.is_string_dtype(column)) else found

    return {name: kind(column_named(source, name)) for name in names}


def table_of(data: Dataset, names: list[str], kinds: Mapping[str, str], dialect: FileOptions) -> Table:
    """What was passed in memory is only selected from. A file's cells are typed by ``kinds``."""
    source, given = data.source, data.source.given
    places = [source.names.index(str(column_named(source, name).name)) for name in names]
    if isinstance(given, np.ndarray | Tensor) and given.ndim == 2:
        return given[data.numbers][:, places]
    if isinstance(given, pd.DataFrame):
        return given.iloc[data.numbers, places]
    return pd.DataFrame({name: _typed(source, name, kinds[name], in_force(source, dialect)) for name in names})


def labelled(table: Table, teacher: Adapter, source: Source) -> Any:
    """A file's columns get the teacher's own spelling of their names, and then the table its form."""
    if isinstance(table, pd.DataFrame) and teacher.columns and not isinstance(source.given, pd.DataFrame):
        if len(teacher.columns) != table.shape[1]:
            raise InputError(
                f"{source.name} has {table.shape[1]} columns, and the model takes {listed(teacher.columns)}."
            )
        table = table.set_axis(teacher.columns, axis=1)
    return teacher.in_its_form(table)


def _typed(source: Source, name: str, kind: str, dialect: FileOptions) -> Any:
    column = column_named(source, name)
    if column.dtype.kind in "bfM" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if column.dtype.kind in "iu":
        return column.astype(np.float64 if column.hasnans else column.dtype.name.lower())
    if kind in ("number", "date"):
        values = quantities(source, name, "number" if kind == "number" else "date", dialect).values
        whole = ((values == np.floor(values)) & (np.abs(values) <= 2**53)).all()
        return moments(values) if kind == "date" else values.astype(np.int64 if whole else np.float64)
    cells, extra = Cells.of(column), spelt(dialect.missing)
    blank = np.array(
        [item in _BLANK_TO_PANDAS or text in extra for item, text in zip(cells.items, cells.folded, strict=True)]
    )
    items, written = objects(cells.items), np.array(cells.folded)[~blank].tolist()
    if kind != "text" and set(written) <= set(_TRUTHS):
        items[~blank] = [_TRUTHS[text] for text in written]
    elif kind != "text" and all(text.removeprefix("-").isdecimal() and spelling(int(text)) == text for text in written):
        items[~blank] = [int(text) for text in written]
    items[blank] = np.nan
    return pd.Series(items[cells.codes], dtype=object).infer_objects()


def joined(rows: Table, background: Table, *, rows_lead: bool) -> Table:
    """One under the other, in the form of ``rows``, and as far as can be with the types of the one that leads."""
    if not isinstance(rows, pd.DataFrame):
        other = as_array(background)
        if isinstance(rows, Tensor):
            return rows.new_tensor(np.concatenate([rows.numpy(force=True), other]))
        return np.concatenate([rows, other.astype(rows.dtype) if rows.dtype.kind == other.dtype.kind == "f" else other])
    other = background if isinstance(background, pd.DataFrame) else pd.DataFrame(as_array(background)).infer_objects()
    columns = {}
    for at in range(rows.shape[1]):
        pair = rows.iloc[:, at], other.iloc[:, at]
        lead, column = pair[0 if rows_lead else 1].dtype, pd.concat(pair, ignore_index=True)
        if isinstance(lead, pd.CategoricalDtype) and column.dtype != lead:
            new = [value for value in column.dropna().unique() if value not in lead.categories]
            column = column.astype(pd.CategoricalDtype([*lead.categories, *new], lead.ordered))
        elif lead.kind == "f" and column.dtype.kind in "iuf":
            column = column.astype(lead)
        columns[at] = column
    return pd.DataFrame(columns).set_axis(rows.columns, axis=1)
