"""A table's background, and how any rows are brought into the form that the model was trained on."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background, Masker
from tellwhy.core import InputError, Option
from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import column_named, fold, listed, quoted
from tellwhy.data.tables.column_types import ColumnType, as_categorical, padded_codes
from tellwhy.data.tables.dialect import in_force, warn_once
from tellwhy.data.tensors import as_numpy, is_array
from tellwhy.modalities.table.containers import Array, Foreign, Frame, Records, Sparse, as_frame, numbered, stacked
from tellwhy.modalities.table.encoder import TableEncoder
from tellwhy.modalities.table.groups import ColumnGroups
from tellwhy.modalities.table.masker import TableMasker, TableRows
from tellwhy.modalities.table.names import columns_read, find_columns, is_records, is_unnamed, place_of
from tellwhy.options import DirectOptions, Settings

_NAMED = 3
_ROWS_TO_MATCH = 20
"""Fewer rows may all hold new categories by chance."""


class TableBackground(Background):
    """Rows in memory reach the model as they are. A file's cells get the ``types`` that are settled here."""

    sample_size, checked_rows = 1000, 32

    def __init__(
        self,
        adapter: Adapter,
        rows: Dataset,
        features: list[str],
        settings: Settings,
        options: DirectOptions,
        fitted: TableEncoder | None = None,
        example: Source | None = None,
    ) -> None:
        self.adapter, self.dialect, self.with_index = adapter, settings.dialect(), False
        lead = rows.source if example is None else example
        if not _in_memory(lead):  # A model that goes by position gets a file's columns in the background's order.
            order = {fold(name): at for at, name in enumerate(rows.source.names)}
            features = sorted(features, key=lambda name: order.get(fold(name), len(order)))
        self.labels = columns_read(adapter, lead, features)
        self.names, self.unnamed, self.among = list(self.labels), is_unnamed(lead), fitted.names if fitted else None
        if not self.names:
            raise InputError(
                f"{lead.name} has no column left for the model. Check {Option('ignore')} and {Option('separator')}."
            )
        self.roles, self.takes_records = (
            set(settings.roles()),
            adapter.takes_records and is_records(rows.source.given) and is_records(lead.given),
        )
        for name in options.ignore:
            if str(column_named(lead, name).name) in self.names:
                raise InputError(
                    f"{Option('ignore')} names {name!r}, which the model was fitted on, and so must be given. Leave "
                    "it out."
                )
        spare = [name for name in self.names if fold(name) not in set(map(fold, rows.source.names))]
        if spare and adapter.columns is None and not self.unnamed and not is_unnamed(rows.source):
            raise InputError(
                f"{rows.source.name} has no column {spare[0]!r}. Add it there; or if the model does not read it, name "
                f"it as {Option('id')} or {Option('ignore')}."
            )
        theirs = self.names if is_unnamed(rows.source) else self._names_in(rows.source)
        # LightGBM records a space as an underscore, and is given the name that it was fitted with.
        self.frame_labels = [
            own if label in (None, own.replace(" ", "_")) else label
            for own, label in zip(theirs, self.labels.values(), strict=True)
        ]
        seen = {
            column.name: [*column.categories, *column.rare]
            for column in (fitted.columns if fitted else ())
            if column.type == "category"
        }
        told = self._types_told(rows.source, lead, options, settings, seen)
        self.types = self._settle_types(rows, lead, told, seen)
        self._codes = {} if _in_memory(rows.source) or _in_memory(lead) else self._codes_in(rows.source, told)
        self._by_position = adapter.columns is None and (adapter.is_network or adapter.takes_array(pd.Index(theirs)))
        if _in_memory(lead):
            self._refuse_another_order(rows.source)
        own = self._read(rows)
        if example is not None and _in_memory(example):  # The set-up calls then take the form that later ones will.
            like = self._read(Dataset.of(example, np.arange(1)))
            cells = stacked(like.cells, own.cells)
            cells = cells[1:] if isinstance(cells, np.ndarray) else cells.iloc[1:].reset_index(drop=True)
            own = TableRows(rows, self.names, cells, like.container, own.index)
        # Only the sampled cells are kept, so that neither memory nor a pickle holds the rest of the user's table.
        self.own = own._replace(
            data=replace(
                rows,
                source=replace(
                    rows.source,
                    given=None,
                    frame=rows.source.frame[own.names] if example is None else rows.source.frame[[]],
                ),
                examples=None,
            )
        )
        self._check_declared_categories()
        ties = [
            [place_of(lead, self.names, Option("tie"), name.strip()) for name in entry.split(",")]
            for entry in options.tie
        ]
        named = [label or name for name, label in self.labels.items()] if self.unnamed else self.names
        self.groups = ColumnGroups(named, own.cells, ties, named=not self.unnamed or adapter.columns is not None)

    def masker(self, data: Dataset, settings: Settings) -> TableMasker:
        if _in_memory(data.source):
            self._refuse_another_order(data.source)
        rows = self._read(data)
        self._warn_of_unknown_categories(rows)
        return self._masker(rows)

    def own_masker(self) -> TableMasker:
        return self._masker(self.own)

    def _masker(self, rows: TableRows) -> TableMasker:
        return TableMasker(rows, self.own.cells, self.groups, self.among, self.with_index)

    def try_another_way(self) -> bool:
        """Perturbed inputs usually get a fresh index, since repeated labels break a join. Some functions read it."""
        self.with_index = self.own.index is not None
        return self.with_index

    def other_readings(self) -> Iterator[tuple[Masker, np.ndarray, str]]:
        for at, (texts, rows) in self._codes.items():
            cells = as_frame(self.own.cells).copy()
            cells[at] = texts
            name = self.names[at]
            yield (
                self._masker(self.own._replace(cells=cells)),
                rows,
                f"Column {name!r} holds codes such as {texts[rows[0]]}, and the model's answer depends on whether they "
                f"are text or numbers. Say which it was trained on, with {Option('type', f'{name}=category')} or "
                f"{Option('type', f'{name}=number')}.",
            )

    def _codes_in(self, source: Source, told: dict[int, str]) -> dict[int, tuple[pd.Series, np.ndarray]]:
        """Columns that were taken for numbers, and that may be text: each as text, with the rows where that matters."""
        codes, dialect = {}, in_force(source, self.dialect)
        for at, (name, one) in enumerate(zip(self._names_in(source), self.types, strict=True)):
            unsure = one.kind == "number" and not one.declared and at not in told
            if unsure and len(rows := padded_codes(source.frame[name])):
                text = ColumnType.of_file(source.unreported(), name, dialect, "category")
                codes[at] = text.read(source.unreported(), name, dialect), rows[: self.checked_rows]
        return codes

    def _refuse_another_order(self, source: Source) -> None:
        if not self._by_position or self.unnamed or is_unnamed(source):
            return
        if (np.diff(source.frame.columns.get_indexer(self._names_in(source))) < 0).any():
            raise InputError(
                "The rows to explain and the background have their columns in different orders, and the model reads "
                "them by position. Put both in the order that it was trained on."
            )

    def _names_in(self, source: Source) -> list[str]:
        """Its names for the model's columns. Where either it or the first rows are an array, they go by position."""
        if is_unnamed(source) == self.unnamed or (self.unnamed and all(map(source.has, self.names))):
            return find_columns(source, self.names)
        features = [name for name in source.names if name not in self.roles]
        if (declared := self.adapter.columns) is not None and self.unnamed:
            return find_columns(source, declared)
        if declared is not None and len(features) == len(declared):
            return [features[declared.index(str(label))] for label in self.labels.values()]
        if len(features) != len(self.names):
            raise InputError(
                f"{source.name} has {len(features)} columns, and the model is given {len(self.names)}. Pass the same "
                "columns, in the same order."
            )
        return features

    def _types_told(
        self, source: Source, lead: Source, options: DirectOptions, settings: Settings, seen: dict[str, list[Any]]
    ) -> dict[int, str]:
        """By position. Those that were given for a fit serve too, but plain numbers stay so for the user's model."""
        told = {
            place_of(lead, self.names, Option("type"), name): kind
            for name, kind in options.reading().column_types().items()
        }
        if told and _in_memory(lead) and _in_memory(source):
            raise InputError(
                f"{Option('type')} applies only to files, since a table in memory keeps its types. Leave it out."
            )
        for_a_fit = {} if _in_memory(source) else {fold(name): kind for name, kind in settings.column_types().items()}
        for at, name in enumerate(self._names_in(source) if for_a_fit else ()):
            if kind := for_a_fit.get(fold(name)):
                cells = pd.Series([*source.frame[name], *seen.get(self.names[at], ())], dtype=object)
                if kind != "category" or len(padded_codes(cells)):
                    told.setdefault(at, kind)
        return told

    def _settle_types(
        self, rows: Dataset, lead: Source, told: dict[int, str], seen: dict[str, list[Any]]
    ) -> list[ColumnType]:
        """``seen`` are the categories that a fitted tellwhy model met."""
        source = rows.examples or rows.source
        names, dialect = self._names_in(source), in_force(source, self.dialect)

        def settled(at: int, name: str) -> ColumnType:
            if _in_memory(source) and at not in told:
                return ColumnType.of_memory(source.frame[name])
            found = ColumnType.of_file(source.unreported(), name, dialect, told.get(at), seen.get(self.names[at], ()))
            if _in_memory(lead) and at not in told:  # The rows' own type wins, and the background shows the spellings.
                own = ColumnType.of_memory(lead.frame[self.names[at]])
                known = (
                    own.read(source.unreported(), name, dialect).dropna().unique().tolist()
                    if own.kind == "category"
                    else ()
                )
                return replace(own, categories=tuple(known))
            if (
                (label := self.labels[self.names[at]])
                and label.startswith(" ")
                and found.dtype is not None
                and found.dtype.kind == "O"
            ):
                return replace(found, prefix=" ", categories=tuple(f" {one.lstrip()}" for one in found.categories))
            return found

        if is_array(source.given) or sparse.issparse(source.given):
            types = [
                ColumnType("number", dtype) if dtype.kind in "iuf" else settled(at, names[at])
                for at, dtype in enumerate(source.frame.dtypes[names])
            ]
        else:
            types = list(itertools.starmap(settled, enumerate(names)))
        labels = [label or name for name, label in self.labels.items()]
        texts = {
            at
            for at, one in enumerate(types)
            if one.kind == "category" and one.dtype is not None and one.dtype.kind == "O"
        }
        for at, categories in self.adapter.categories(labels, texts).items():
            types[at] = types[at].with_declared(categories, self.adapter.needs_categorical())
        return types

    def _read(self, data: Dataset) -> TableRows:
        source, given, adapter = data.source, data.source.given, self.adapter
        names = self._names_in(source)
        labels, every = self.frame_labels, names == source.names
        positions = slice(None) if every else source.frame.columns.get_indexer(names)
        if sparse.issparse(given):
            return TableRows(
                data, names, Sparse.cells_of(given.tocsr()[data.numbers][:, positions]), Sparse(adapter, given)
            )
        if is_unnamed(source):
            cells = as_numpy(given[data.numbers])[:, positions] if is_array(given) else source.frame[names].to_numpy()
            return TableRows(
                data, names, cells, Array(adapter, given) if adapter.columns is None else Frame(adapter, labels)
            )
        if not _in_memory(source):
            cells = numbered(one.read(source, name, self.dialect) for one, name in zip(self.types, names, strict=True))
            return TableRows(
                data, names, cells, (Records if self.takes_records and is_records(given) else Frame)(adapter, labels)
            )
        cells = (source.frame if every else source.frame.iloc[:, positions]).set_axis(range(len(names)), axis=1)
        # Boosters take their categories from pandas alone.
        if not isinstance(given, pd.DataFrame) and not (
            adapter.needs_categorical() and any(one.declared for one in self.types)
        ):
            own_labels = np.array(given.columns if type(given).__module__.startswith("polars") else given.column_names)[
                positions
            ]
            original = given.select(own_labels.tolist())
            original = original.take(data.numbers) if hasattr(original, "take") else original[data.numbers]
            return TableRows(data, names, cells, Foreign(adapter, original), original=original)
        if adapter.needs_categorical():  # The model itself would refuse these columns as they are.
            plain = [
                at
                for at, one in enumerate(self.types)
                if one.declared and not isinstance(cells[at].dtype, pd.CategoricalDtype)
            ]
            cells = (
                numbered(as_categorical(cells[at], self.types[at].dtype) if at in plain else cells[at] for at in cells)
                if plain
                else cells
            )
        if not isinstance(given, pd.DataFrame):
            return TableRows(data, names, cells, Frame(adapter, labels))
        own_labels = given.columns[positions]
        unchanged = adapter.columns is None or list(map(str, own_labels)) == labels
        return TableRows(
            data, names, cells, Frame(adapter, own_labels if unchanged else labels), given.index[data.numbers]
        )

    def _check_declared_categories(self) -> None:
        frame = as_frame(self.own.cells)
        for at, (name, one) in enumerate(zip(self.names, self.types, strict=True)):
            if (
                one.declared
                and len(frame) >= _ROWS_TO_MATCH
                and len(found := frame[at].dropna().unique())
                and set(one.categories).isdisjoint(found)
            ):
                raise InputError(
                    f"Column {name!r} holds {', '.join(map(repr, list(found)[:_NAMED]))}, and the model's categories "
                    f"for it are {', '.join(map(repr, one.categories[:_NAMED]))} and the like. Give it the values and "
                    "the type that it had in training."
                )

    def _warn_of_unknown_categories(self, rows: TableRows) -> None:
        dtypes = dict(enumerate(getattr(rows.cells, "dtypes", ())))
        for at, (name, one) in enumerate(zip(rows.names, self.types, strict=True)):
            if isinstance(kind := dtypes.get(at), pd.CategoricalDtype) and set(kind.categories) <= set(one.categories):
                continue  # It can hold only known categories, so it need not be read.
            identifiers = not one.declared and len(one.categories) > max(_ROWS_TO_MATCH, len(self.own.cells) // 2)
            if one.categories and not identifiers and (unknown := one.unknown(as_frame(rows.cells)[at])):
                lacking = "the model was not trained on" if one.declared else "the background lacks"
                warn_once(
                    rows.data.source,
                    (name, "unknown"),
                    f"Column {quoted(name)} holds {listed(unknown, _NAMED)}, which {lacking}. The model gets it as it "
                    "is: check its spelling.",
                )


def _in_memory(source: Source) -> bool:
    """Whether it came as a table or an array, whose cells have the owner's own types."""
    given = source.given
    return isinstance(given, pd.DataFrame) or hasattr(given, "schema") or is_unnamed(source)
