"""Other people's masks and scores for a table, matched to its columns."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data.readers import is_path
from tellwhy.data.tables import from_frame, keys, ordinals, read_table
from tellwhy.data.tables.dialect import PLAIN
from tellwhy.modalities.attributions import HeldOut, Numbers


def read_attributions(
    held: HeldOut, features: list[str], label: str, given: Any, id_column: str | None, masks: bool
) -> np.ndarray:
    named = isinstance(given, pd.DataFrame) or hasattr(given, "__arrow_c_stream__")
    if Path(given).suffix.lower() != ".npy" if is_path(given) else named:
        numbers = _table(held, features, label, given, id_column)
    else:
        numbers = _as_contributed(held, features, label, Numbers.read(label, held.by_class(given)))
    return _columns(held, features, label, held.select(label, numbers, masks=masks, axes=2), numbers.names)


def _as_contributed(held: HeldOut, features: list[str], label: str, numbers: Numbers) -> Numbers:
    """Boosters put the classes before the columns, and a base value after them. A pipeline names its own codes."""
    values, widths = numbers.values, {len(features), len(held.codes or features)}
    if numbers.names is not None or values.ndim < 2:
        return numbers
    if values.ndim == 3 and values.shape[1] == held.target.outputs and values.shape[1] not in widths:
        values = values.swapaxes(1, 2)
    if values.shape[1] not in widths and values.shape[1] - 1 in widths and np.allclose(values[:, -1], values[:1, -1]):
        notice(f"{label} end with one more column, the same in every row. It is taken for the base value.")
        values = values[:, :-1]
    codes = held.codes or []
    if values.shape[1] == len(codes) != len(features):
        return numbers._replace(values=values, names=codes)
    if values.shape[1] == len(codes) and [_column_of(code, held, features) for code in codes] != features:
        warn(f"{label} have no names, and are taken in the data's order, which is not the pipeline's. Name them.")
    return numbers._replace(values=values)


def _column_of(code: str, held: HeldOut, features: list[str]) -> str:
    """scikit-learn writes STEP__COLUMN, or STEP__COLUMN_VALUE for a one-hot code."""
    parts = code.split("__")
    for name in ("__".join(parts[start:]).removeprefix("missingindicator_") for start in range(len(parts))):
        columns = sorted((one for one in features if f"{name}_".startswith(f"{one}_")), key=len, reverse=True)
        if len(columns) > 1 and name not in columns:
            columns.sort(key=lambda one: name[len(one) + 1 :] not in keys(held.data.source, one))
        if columns:
            return columns[0]
    return code


def _table(held: HeldOut, features: list[str], label: str, given: Any, id_column: str | None) -> Numbers:
    source = read_table(given, expect=features) if is_path(given) else from_frame(given)
    if id_column and source.has(id_column):
        theirs = keys(source, id_column)[held.rows(label, len(source))]
        ours = keys(held.data.source, id_column)[held.positions]
        if len(wrong := np.flatnonzero(theirs != ours)):
            raise InputError(
                f"{label} has {theirs[wrong[0]]!r} where the data has {ours[wrong[0]]!r}. "
                "Put its rows in the data's order."
            )
    names = [name for name in source.frame.columns if name in features or name not in (id_column, "row")]
    if len(names) > 1 and names[0] == "column1" and "column1" not in features:
        notice(f"{label} starts with an unnamed column, which is taken for an index. Rows go by their order.")
        del names[0]
    _owners(held, features, label, names)
    truths = {"true": 1, "false": 0, "True": 1, "False": 0, "TRUE": 1, "FALSE": 0}
    source = replace(source, frame=source.frame.astype(object).replace(truths))
    return Numbers(np.stack([ordinals(source, name, PLAIN) for name in names], 1), names)


def _owners(held: HeldOut, features: list[str], label: str, names: list[str]) -> list[int]:
    """The feature column that each named column belongs to."""
    mapping = held.column_map or {}
    if not isinstance(mapping, Mapping):
        table = read_table(mapping)
        if table.frame.shape[1] != 2:
            raise InputError(f"{mapping} must have two columns: a code's name, and the column that it belongs to.")
        mapping = dict(zip(*([name, *table.frame[name]] for name in table.frame.columns), strict=True))
    codes = {code: _column_of(code, held, features) for code in held.codes or () if code not in features}
    owners = [mapping.get(name, codes.get(name, name)) for name in names]
    if unknown := [name for name, owner in zip(names, owners, strict=True) if owner not in features]:
        raise InputError(
            f"{label} has the column {unknown[0]!r}, which is no feature of the data. Remove it, or if it is a "
            f"one-hot code, say whose with {Option('column_map')}."
        )
    if names != held.codes and (absent := [name for name in features if name not in owners]):
        raise InputError(
            f"{label} lacks the column {absent[0]!r}. Add it, or leave it out of the audit with {Option('ignore')}."
        )
    return [features.index(owner) for owner in owners]


def _columns(held: HeldOut, features: list[str], label: str, values: np.ndarray, names: list[str] | None) -> np.ndarray:
    """A column's score is the sum over its codes."""
    if values.ndim != 2 or values.shape[1] != len(names or features):
        raise InputError(
            f"{label} has the wrong shape: {list(values.shape[1:])} for each row, and the data has {len(features)} "
            "feature columns. Give one number for each, in the order "
            f"{', '.join(features[:4])}{', ...' * (len(features) > 4)}; or, for one-hot codes, named columns and "
            f"{Option('column_map')}."
        )
    if names is None or (features[0] == "x0" and len(names) == len(features) and not set(names) & set(features)):
        return values
    return values @ np.eye(len(features))[_owners(held, features, label, names)]
