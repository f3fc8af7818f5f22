"""Finding the columns that a model was fitted on among a table's, however their names are written."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import column_named, fold, listed, tidy
from tellwhy.data.tables.frames import column_names

_UNNAMED = re.compile(r"Unnamed: (\d+)")
_REPEATED = re.compile(r"(.*)\.([1-9]\d*)")


def is_unnamed(source: Source) -> bool:
    """Whether its columns go by position, as an array's do."""
    given = source.given
    return (
        source.has("x0")
        and (getattr(given, "ndim", 0) == 2 or isinstance(given, list | tuple))
        and not hasattr(given, "columns")
        and not is_records(given)
    )


def is_records(data: Any) -> bool:
    return isinstance(data, Mapping) or (
        isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)
    )


def _as_we_name_it(label: str) -> str:
    """pandas calls a column with no name "Unnamed: 0", and a repeated one "rain.1"."""
    if unnamed := _UNNAMED.fullmatch(label):
        return f"column{int(unnamed[1]) + 1}"
    return f"{repeated[1]}_{int(repeated[2]) + 1}" if (repeated := _REPEATED.fullmatch(label)) else label


def find_columns(source: Source, labels: list[str]) -> list[str]:
    """The source's name for each label. Case is set aside, and so are underscores, which LightGBM writes for spaces."""
    if all(map(source.has, labels)):
        return labels
    ways: list[Callable[[str], str]] = [str, fold, lambda name: fold(name.replace("_", " "))]
    lookups = [pd.Series(source.names).groupby(list(map(way, source.names))).agg(list).to_dict() for way in ways]

    def find(label: str) -> str:
        for name in label, _as_we_name_it(label):
            for way, lookup in zip(ways, lookups, strict=True):
                if len(found := lookup.get(way(tidy(name)), ())) == 1:
                    return found[0]
        return str(source.column(label).name)

    return list(map(find, column_names(labels, "The model")))


def columns_read(adapter: Adapter, source: Source, features: list[str]) -> dict[str, str | None]:
    """The source's names for the columns that the model reads, in its order, each with the model's own name if any."""
    if adapter.columns is None:
        return dict.fromkeys(features)
    if is_unnamed(source) or (
        source.has("x0") and not source.has(adapter.columns[0]) and len(features) == len(adapter.columns)
    ):
        if len(features) != len(adapter.columns):
            raise InputError(
                f"{source.name} has {len(features)} columns, and the model takes {listed(adapter.columns)}."
            )
        return dict(zip(features, adapter.columns, strict=True))
    used = [label for label in adapter.columns if label not in adapter.unused_columns]
    return dict(zip(find_columns(source, used), used, strict=True))


def place_of(source: Source, names: list[str], option: str, given: str) -> int:
    """Of a column that an option names, among those that the model reads."""
    if (name := str(column_named(source, given).name)) not in names:
        raise InputError(f"{option} names {given!r}, which the model does not read. It reads {listed(names, 12)}.")
    return names.index(name)
