"""From a table's columns to one float for each, and back to the cells that a person wrote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from tellwhy.core import InputError, Inputs, Option
from tellwhy.core.inputs import mixed
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import column_named, fold, listed, objects, quoted
from tellwhy.data.tables.columns import Category, CategoryCells, Quantity, QuantityCells, digest
from tellwhy.data.tables.decide import announce, decide
from tellwhy.data.tables.dialect import PLAIN, in_force, warn_once
from tellwhy.data.tables.limits import check_columns
from tellwhy.modalities.base import Encoder
from tellwhy.options import FileOptions

_SHOWN_TOGETHER = 256
_NOVELTIES = 3


class TableEncoder(Encoder):
    """The types, categories, centres and scales that were learnt at ``fit``."""

    kind: Literal["table"] = "table"
    columns: list[Annotated[Quantity | Category, Field(discriminator="type")]] = Field(min_length=1)
    missing: list[str] = []
    """The user's own spellings of a missing value."""

    @classmethod
    def fit(
        cls,
        source: Source,
        columns: list[str],
        rows: np.ndarray,
        *,
        types: Mapping[str, str] | None = None,
        dialect: FileOptions = PLAIN,
    ) -> TableEncoder:
        """Type ``columns``, and learn from the training ``rows`` how to encode them. ``types`` overrides a decision."""
        if not columns:
            raise InputError(
                f"{source.name} has no column left to learn from. Check {Option('ignore')} and {Option('separator')}."
            )
        check_columns(source.name, len(columns))
        given = {}
        for name, kind in (types or {}).items():
            if (column := column_named(source, name).name) not in columns:
                raise InputError(
                    f"{Option('type')} names {quoted(name)}, which the model does not learn from. Remove it."
                )
            given[column] = kind
        dialect, rows = in_force(source, dialect), np.arange(len(source))[rows]
        decisions = [decide(source, name, rows, given.get(name), dialect) for name in columns]
        announce(decisions)
        return cls(columns=[decision.column for decision in decisions], missing=dialect.missing)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def levels(self) -> list[int]:
        """For each column, its count of category codes, or 0 for a number or a date."""
        return [column.levels for column in self.columns]

    def encode(self, source: Source) -> TableInputs:
        inputs = TableInputs(self.names, self._read(source))
        novel = {name: cells.novelty for name, cells in zip(self.names, inputs.columns, strict=True) if cells.novelty}
        for name in list(novel)[:_NOVELTIES]:
            warn_once(source, (name, "novelty"), novel[name])
        if others := list(novel)[_NOVELTIES:]:
            warn_once(source, ("", "novelty"), f"{listed(others, 12)} also have values unlike those in training.")
        return inputs

    def encode_own(self, source: Source) -> TableInputs:
        """That a few validation rows have a category that no training row has is no news."""
        return TableInputs(self.names, self._read(source))

    def encode_row(self, cells: Mapping[str, Any]) -> TableInputs | None:
        columns = []
        for column in self.columns:
            if column.name not in cells or (read := column.read_one(cells[column.name], self.missing)) is None:
                return None
            columns.append(read)
        return TableInputs(self.names, columns)

    def _read(self, source: Source) -> list[QuantityCells | CategoryCells]:
        if absent := [name for name in self.names if not source.has(name)]:
            spare = {fold(name) for name in set(source.frame.columns) - set(self.names)}
            if absent := [name for name in absent if fold(name) not in spare]:
                raise InputError(
                    f"{source.name} lacks {listed(absent)}, which the model needs. Its columns are "
                    f"{listed(list(source.frame.columns), 12) or 'none'}. Add or rename them; cells may be left empty."
                )
        dialect = FileOptions(missing=self.missing)
        return [column.read(source, dialect) for column in self.columns]


class TableInputs(Inputs):
    """[N, D] float32: numbers and dates centred and scaled, categories as codes, and NaN for a missing cell."""

    def __init__(self, names: list[str], columns: list[QuantityCells | CategoryCells]) -> None:
        self.names, self.columns = objects(names), columns
        with np.errstate(over="ignore"):
            self.matrix = np.array([cells.encoded() for cells in columns], np.float32).T.copy()
        self._shown = -1, np.empty(0)

    def __len__(self) -> int:
        return len(self.matrix)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.matrix.take(rows, axis=0)

    def fingerprints(self) -> np.ndarray:
        total = np.zeros(len(self), dtype=np.uint64)
        for name, cells in zip(self.names, self.columns, strict=True):
            total += mixed(mixed(cells.digests()) ^ np.uint64(digest(fold(name))))
        return total

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        rows, units = np.asarray(rows, dtype=np.intp), np.asarray(units, dtype=np.intp)
        values = np.empty(len(units), dtype=object)
        order, ends = np.argsort(units.astype(np.uint16), kind="stable"), np.bincount(units).cumsum().tolist()
        for cells, start, end in zip(self.columns, [0, *ends], ends, strict=False):
            if start < end:
                values[order[start:end]] = cells.shown(rows[order[start:end]])
        return {"unit": self.names[units], "value": values}

    def original(self, row: int) -> dict[str, Any]:
        """Pages ask for rows in order, so their neighbours are worked out with them."""
        if (first := row - row % _SHOWN_TOGETHER) != self._shown[0]:
            rows = np.arange(first, min(first + _SHOWN_TOGETHER, len(self)))
            self._shown = first, np.stack([cells.shown(rows) for cells in self.columns], 1)
        return dict(zip(self.names, self._shown[1][row - first], strict=True))
