"""Other people's masks and scores, as a number for each unit of each held-out row. What does not fit is an error."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.audits.holdout import Holdout
from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice, warn
from tellwhy.data.images.regions import pool_maps
from tellwhy.data.readers import as_numpy, is_path, load_numpy
from tellwhy.data.tables import from_frame, keys, ordinals, read_table
from tellwhy.data.tables.dialect import PLAIN
from tellwhy.data.tables.frames import column_names
from tellwhy.data.targets import Target
from tellwhy.data.word_scores import read_word_masks, read_word_scores


@dataclass(frozen=True)
class Outside:
    holdout: Holdout
    target: Target
    held: np.ndarray
    """Positions, in the holder's usable rows, of those to score."""
    id_column: str | None = None
    column_map: Any = None
    predicted: np.ndarray | None = None
    """[len(held)] which of its own outputs the explained model predicts, for choosing among class-by-class scores."""

    def masks(self, name: str, given: Any) -> np.ndarray:
        label = _label("masks", name, given)
        values = self._read(label, given, masks=True)
        if len(wrong := np.argwhere(np.abs(values - values.round()) > 1e-6)):
            raise InputError(
                f"{label} covers only part of patch {wrong[0, 1]} in held-out row {wrong[0, 0]}. "
                "Masks are used as given, so choose a --grid or --patch that they fit, or pass them as --scores."
            )
        if not values.any():
            raise InputError(f"{label} keeps nothing in any held-out row. Mark kept units with 1.")
        return (values > 0.5).astype(np.float32)

    def scores(self, name: str, given: Any) -> np.ndarray:
        label = _label("scores", name, given)
        values = self._read(label, given, masks=False)
        flat = np.ptp(values, axis=1) <= 1e-9 * np.abs(values).max(axis=1)
        if flat.all():
            raise InputError(f"{label} are all equal within each row, so they rank nothing. Check how they were made.")
        if flat.any() and self.holdout.encoder.kind != "text":
            warn(f"{label} are all equal in {flat.sum():,} held-out rows, where the first units are therefore kept.")
        return values

    def rows(self, label: str, count: int) -> np.ndarray:
        """Where the scored rows are in a file of ``count`` rows, which covers every row or the held-out rows alone."""
        found = self.holdout
        data, numbers = found.holder.data, found.holder.data.numbers[self.held]
        before = 0 if found.holder is found.main else found.main.data.total
        if count in (data.total, before + data.total):
            return numbers + count - data.total
        if count == len(found.offered):
            return np.searchsorted(found.offered, numbers)
        if count == len(numbers):
            return np.arange(count)
        raise InputError(
            f"{label} has the wrong shape: {count:,} rows. Give every row ({before + data.total:,}), "
            f"or the held-out rows alone ({len(found.offered):,}), in order."
        )

    def _read(self, label: str, given: Any, masks: bool) -> np.ndarray:
        encoder = self.holdout.encoder
        if encoder.kind == "text":
            return self._words(label, given, masks)
        values, names, own_class = self._array(label, given)
        if values.ndim < 2 or values.dtype.kind not in "buif":
            raise InputError(
                f"{label} has the wrong shape or type: {values.dtype.name} {list(values.shape)}. Give numbers, "
                "a line for each row."
            )
        rows = self.rows(label, len(values))
        values = np.asarray(values[rows], np.float64)
        if len(wrong := np.argwhere(~np.isfinite(values))):
            raise InputError(f"{label} holds NaN or infinity in row {rows[wrong[0, 0]]}. Give every unit a number.")
        if masks and not np.isin(values, (0, 1)).all() and not np.isin(values := values / 255, (0, 1)).all():
            raise InputError(f"{label} holds values other than 0 and 1. Pass it as --scores, with --keep.")
        if own_class is not None or values.ndim == (3 if encoder.kind == "table" else 5):
            values = self._for_predicted_class(label, values, None if own_class is None else own_class[rows])
        pooled = self._columns(label, values, names) if encoder.kind == "table" else self._patches(label, values, masks)
        return np.minimum(pooled, 1) if masks else pooled

    def _array(self, label: str, given: Any) -> tuple[np.ndarray, list[str] | None, np.ndarray | None]:
        """The values, their column names if they have any, and the class that a ``shap.Explanation`` predicts."""
        if is_path(given) and Path(given).suffix.lower() == ".npy":
            return load_numpy(Path(given)), None, None
        if is_path(given) and self.holdout.encoder.kind == "image":
            raise InputError(f"{label} must be an .npy file of maps, one for each image.")
        if is_path(given) or isinstance(given, pd.DataFrame):
            return *self._table(label, given), None
        if hasattr(given, "base_values"):
            values, base = np.asarray(given.values), np.asarray(given.base_values)
            by_class = values.ndim > 2 and base.ndim == 2 and base.shape[1] > 1 and base.shape[1] == values.shape[-1]
            totals = base + values.reshape(len(values), -1, base.shape[1]).sum(1) if by_class else None
            stored = () if given.feature_names is None else given.feature_names
            names = column_names([name for name in stored if isinstance(name, str)], label)
            named = bool(names) and names[0] != "Feature 0" and self.holdout.encoder.kind == "table"
            return values, names if named else None, None if totals is None else totals.argmax(1)
        if isinstance(given, tuple) and len(given) == 1:
            given = given[0]
        try:
            return as_numpy(given), None, None
        except ValueError:
            raise InputError(f"{label} has the wrong shape: its rows differ in length. Give one array.") from None

    def _table(self, label: str, given: Any) -> tuple[np.ndarray, list[str]]:
        features = self.holdout.encoder.names
        source = read_table(given, expect=features) if is_path(given) else from_frame(given)
        if self.id_column and source.has(self.id_column):
            theirs = keys(source, self.id_column)[self.rows(label, len(source))]
            ours = keys(self.holdout.holder.data.source, self.id_column)[self.held]
            if len(wrong := np.flatnonzero(theirs != ours)):
                raise InputError(
                    f"{label} has {theirs[wrong[0]]!r} where the data has {ours[wrong[0]]!r}. "
                    "Put its rows in the data's order."
                )
        names = [name for name in source.frame.columns if name in features or name not in (self.id_column, "row")]
        if len(names) > 1 and names[0] == "column1" and "column1" not in features:
            notice(f"{label} starts with an unnamed column, which is taken for an index. Rows go by their order.")
            del names[0]
        self._owners(label, names)
        truths = {"true": 1, "false": 0, "True": 1, "False": 0, "TRUE": 1, "FALSE": 0}
        source = replace(source, frame=source.frame.astype(object).replace(truths))
        return np.stack([ordinals(source, name, PLAIN) for name in names], 1), names

    def _owners(self, label: str, names: list[str]) -> list[int]:
        """The feature column that each named column belongs to."""
        features, mapping = self.holdout.encoder.names, self.column_map or {}
        if not isinstance(mapping, Mapping):
            table = read_table(mapping)
            if table.frame.shape[1] != 2:
                raise InputError(f"{mapping} must have two columns: a code's name, and the column that it belongs to.")
            codes, columns = ([name, *table.frame[name]] for name in table.frame.columns)
            mapping = dict(zip(codes, columns, strict=True))
        owners = [mapping.get(name, name) for name in names]
        if unknown := [name for name, owner in zip(names, owners, strict=True) if owner not in features]:
            raise InputError(
                f"{label} has the column {unknown[0]!r}, which is no feature of the data. Remove it, "
                "or if it is a one-hot code, say whose with --column-map."
            )
        if absent := [name for name in features if name not in owners]:
            raise InputError(
                f"{label} lacks the column {absent[0]!r}. Add it, or leave it out of the audit with --ignore."
            )
        return [features.index(owner) for owner in owners]

    def _columns(self, label: str, values: np.ndarray, names: list[str] | None) -> np.ndarray:
        """A column's score is the sum over its codes."""
        features = self.holdout.encoder.names
        if values.ndim != 2 or values.shape[1] != len(names or features):
            raise InputError(
                f"{label} has the wrong shape: {list(values.shape[1:])} for each row, "
                f"and the data has {len(features)} feature columns. Give one number for each, "
                f"in the order {', '.join(features[:4])}{', ...' * (len(features) > 4)}; "
                "or, for one-hot codes, named columns and --column-map."
            )
        if names is None or (features[0] == "x0" and len(names) == len(features) and not set(names) & set(features)):
            return values
        return values @ np.eye(len(features))[self._owners(label, names)]

    def _patches(self, label: str, values: np.ndarray, masks: bool) -> np.ndarray:
        """A patch's score is the mean over its pixels of the sum over channels."""
        encoder = self.holdout.encoder
        if values.ndim == 2 and values.shape[1] == encoder.grid[0] * encoder.grid[1]:
            return values
        if values.ndim == 4 and (
            axis := next((a for a in (1, 3) if values.shape[a] in (1, 3, encoder.channels)), None)
        ):
            values = values.max(axis) if masks else values.sum(axis)
        if values.ndim != 3:
            raise InputError(
                f"{label} has the wrong shape: {list(values.shape[1:])} for each image. "
                "Give [height, width] maps over the whole picture, with or without its channels, "
                "for the predicted class."
            )
        return pool_maps(values, encoder.grid)

    def _for_predicted_class(self, label: str, values: np.ndarray, own_class: np.ndarray | None) -> np.ndarray:
        """Never the true label's scores: that choice would itself leak."""
        chosen = own_class if own_class is not None else self.predicted
        if values.shape[-1] == 1:
            return values[..., 0]
        if own_class is None and values.shape[-1] != self.target.outputs:
            raise InputError(
                f"{label} has the wrong shape: {list(values.shape[1:])} for each row. Give one number for each unit."
            )
        if chosen is None:
            raise InputError(
                f"{label} has scores for each class. Give the explained model's --probabilities, "
                "or only the scores of its predicted class. They are never picked by the true label."
            )
        notice(
            f"{label} has scores for each class; each row uses those of the class that the explained model predicts."
        )
        return values[np.arange(len(values)), ..., chosen]

    def _words(self, label: str, given: Any, masks: bool) -> np.ndarray:
        if is_path(given) and Path(given).is_file():
            with open(given, "rb") as file:
                count = sum(1 for line in file if line.strip())
        else:
            count = len(given) if not is_path(given) else len(self.held)
        ours = np.full(count, -1)
        ours[self.rows(label, count)] = self.held
        inputs: Any = self.holdout.holder.inputs(self.holdout.encoder)
        return (read_word_masks if masks else read_word_scores)(given, inputs, self.held, [ours], self.target.name)


def _label(kind: str, name: str, given: Any) -> str:
    return f"--{kind} {name}" + (f" ({given})" if is_path(given) else "")
