"""A source with its roles read: labels, groups, weights and the split. ``fit`` and ``audit`` both start here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Inputs, Rows
from tellwhy.data import splits
from tellwhy.data.fingerprints import alike_by_chance
from tellwhy.data.images import ImageEncoder, patient_ids, unreadable
from tellwhy.data.source import Source
from tellwhy.data.tables import TableEncoder, keys, ordinals
from tellwhy.data.tables.frames import column_names
from tellwhy.data.targets import Target
from tellwhy.options import Settings
from tellwhy.teachers import asking as teachers

DICOM_GROUP = "PatientID"


def kind_of(source: Source, settings: Settings) -> str:
    return "image" if settings.image or source.pixels is not None else "text" if settings.text else "table"


def fit_targets(source: Source, settings: Settings) -> list[Target]:
    task = "classification" if settings.task == "retrieval" else settings.task
    chosen = {"positive": settings.positive, "negative": settings.negative, "dialect": settings.dialect()}
    return [Target.fit(source, name, task=task, **chosen) for name in settings.target]  # type: ignore[arg-type]


def fit_encoder(source: Source, rows: np.ndarray, settings: Settings) -> Any:
    kind = kind_of(source, settings)
    if kind == "image":
        grid = None if settings.grid is None else tuple(map(int, settings.grid.split("x")))
        size = settings.size or {"densenet121": 224, "resnet18": 128}.get(settings.network or "")
        return ImageEncoder.fit(source, settings.image, rows, size=size, grid=grid, patch=settings.patch)  # type: ignore[arg-type]
    if kind == "text":
        from tellwhy.model.kits.text import TextKit

        return TextKit.fit_encoder(source, rows, settings)
    for name in settings.ignore:
        source.column(name)
    roles = set(settings.roles())
    columns = [name for name in source.frame.columns if name not in roles]
    return TableEncoder.fit(source, columns, rows, types=settings.column_types(), dialect=settings.dialect())


@dataclass(frozen=True)
class Dataset:
    source: Source
    """The usable rows."""
    numbers: np.ndarray
    """Their row numbers in the data as it was given."""
    total: int
    """How many rows were given."""
    labels: list[np.ndarray]
    """For each target, [N, K] with NaN where a row has no label. Empty where there is only a model's predictions."""
    group_names: np.ndarray | None
    weights: np.ndarray | None

    @classmethod
    def read(cls, source: Source, settings: Settings, targets: list[Target], *, labels_needed: bool = True) -> Dataset:
        """Leave out, saying so, the rows with no label, no weight or no readable image."""
        labels = [target.encode(source) for target in targets]
        usable = np.ones(len(source), bool)
        if labels and labels_needed:
            usable = ~np.all([np.isnan(y[:, 0]) for y in labels], 0)
            if not usable.all() and settings.negative is None:
                first = source.where(int(usable.argmin()))
                warn(f"{(~usable).sum():,} rows have no label and are left out (first: {first}).")
        weights = None
        if settings.weight is not None and source.has(settings.weight):
            weights = ordinals(source, settings.weight, settings.dialect())
            if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
                raise InputError(f"{source.where(wrong[0])}: the weight is blank or negative. Give zero or more.")
            if not weights.all():
                notice(f"{(weights == 0).sum():,} rows have a weight of zero and are left out.")
            usable &= weights > 0
        numbers = np.flatnonzero(usable)
        if settings.balance and labels and len(numbers):
            if len(labels) > 1 or labels[0].shape[1] == 1:
                raise InputError("--balance needs a single target of classes. Leave it out.")
            numbers = numbers[splits.balanced(splits.strata_of(labels[0][numbers]), settings.seed)]
            notice(f"Balanced the classes: {len(numbers):,} of {usable.sum():,} labelled rows are used.")
        if settings.image and settings.skip_unreadable and source.pixels is None:
            numbers = np.delete(numbers, list(skip_unreadable(source.take(numbers), settings.image)))
        if not len(numbers):
            raise InputError(f"{source.name} has no usable row: each lacks a label, or has a weight of zero.")
        kept = source if len(numbers) == len(source) else source.take(numbers)
        chosen = None if weights is None else weights[numbers]
        return cls(kept, numbers, len(source), [y[numbers] for y in labels], _group_names(kept, settings), chosen)

    def __len__(self) -> int:
        return len(self.numbers)

    def groups(self, copies: np.ndarray | None = None) -> np.ndarray:
        """[N] group numbers. Rows with the same number in ``copies`` are one group too."""
        return splits.number_groups(self.group_names, np.arange(len(self)) if copies is None else copies)

    def split(self, settings: Settings, strata: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
        """[N] TRAIN, VAL or TEST, as ``fit`` decides them."""
        parts = splits.read_split(self.source, settings.split) if settings.split else np.zeros(len(self), np.int8)
        times = None
        if settings.time is not None:
            times = ordinals(self.source, settings.time, settings.dialect())
            if len(blank := np.flatnonzero(np.isnan(times))):
                raise InputError(
                    f"{self.source.where(blank[0])}: the time is blank. Give every row a time, or use --split."
                )
        holdout = 0.0 if settings.test is not None else settings.holdout
        parts = splits.complete(parts, holdout, strata, self.groups(copies), times, settings.seed)
        if not (parts == splits.TRAIN).any():
            raise InputError(f"{self.source.name} has no training rows. Mark some as train in {settings.split!r}.")
        return parts

    def rows(self, inputs: Inputs, y: np.ndarray, chosen: np.ndarray, groups: np.ndarray) -> Rows:
        """The ``chosen`` rows that have this target."""
        index = np.flatnonzero(chosen & ~np.isnan(y[:, 0]))
        weight = None
        if self.weights is not None and len(index):
            weight = torch.tensor(self.weights[index] / self.weights[index].mean(), dtype=torch.float32)
        return Rows(inputs, index, torch.from_numpy(y[index]), weight, groups[index])


def skip_unreadable(source: Source, column: str) -> dict[int, str]:
    faults = unreadable(source, column)
    if faults:
        row, reason = next(iter(faults.items()))
        warn(f"{len(faults):,} images cannot be read and are skipped (first: {source.where(row)}, {reason}).")
    return faults


def _group_names(source: Source, settings: Settings) -> np.ndarray | None:
    if settings.group == DICOM_GROUP and not source.has(DICOM_GROUP) and settings.image:
        names = patient_ids(source, settings.image)
        if not pd.notna(names).any():
            raise InputError(f"No image in {source.name} is a DICOM file with a PatientID. Name a column with --group.")
        return names
    column = settings.group or (settings.query if settings.task == "retrieval" else None)
    return None if column is None else keys(source, column, settings.dialect())


def copies_of(inputs: Inputs, kind: str) -> np.ndarray | None:
    """[N] equal for rows that are copies of one another. None for a table whose rows are often equal by chance."""
    coarse = kind == "table" and alike_by_chance(inputs.read(np.arange(len(inputs))).numpy())
    return None if coarse else inputs.fingerprints()


def raw_copies(source: Source, settings: Settings) -> np.ndarray | None:
    """Like ``copies_of``, before there is an encoder, so that a drawn split keeps copies on one side."""
    if source.pixels is not None:
        return None
    roles = set(settings.roles())
    names = [name for name in (settings.image, settings.text, settings.query) if name]
    frame = source.frame[names or [name for name in source.frame.columns if name not in roles]]
    if frame.empty:
        return None
    codes = np.stack([pd.factorize(keys(source, name))[0] for name in frame.columns], 1)
    if not names and alike_by_chance(codes):
        return None
    return pd.util.hash_pandas_object(pd.DataFrame(codes), index=False).to_numpy()


def ask_teacher(
    teacher: Any, given: Any, data: Dataset, settings: Settings, encoder: Any, inputs: Inputs
) -> teachers.Answers | None:
    """An existing model's predictions for these rows: from the model itself, from an array, or from columns."""
    if teacher is None and settings.probabilities:
        return teachers.from_columns(data.source, settings)
    if teacher is None and encoder.kind == "text" and settings.teacher:
        from tellwhy.teachers.huggingface import classifier_probabilities

        classes, values = classifier_probabilities(settings.teacher, [inputs.original(i) for i in range(len(data))])
        return teachers.Answers(np.asarray(values, np.float64), list(classes))
    if teacher is None:
        return None
    if not teachers.is_model(teacher):
        return teachers.from_array(teacher, data.numbers, data.total)
    return teachers.ask(teacher, _as_the_teacher_expects(teacher, given, data, encoder, inputs))


def _as_the_teacher_expects(teacher: Any, given: Any, data: Dataset, encoder: Any, inputs: Inputs) -> Iterator[Any]:
    """Batches in the caller's own form where there is one, so that the model sees the types that it was fitted on."""
    step = 50_000 if encoder.kind == "table" else min(256, inputs.read_rows)
    table = _table_for(teacher, given, data, encoder) if encoder.kind == "table" else None
    for start in range(0, len(data), step):
        positions = np.arange(start, min(start + step, len(data)))
        if encoder.kind == "text":
            yield [inputs.original(i) for i in positions.tolist()]
        elif table is not None:
            yield teachers.in_its_form(teacher, getattr(table, "iloc", table)[positions])
        elif isinstance(given, np.ndarray | torch.Tensor):
            yield given[data.numbers[positions]]
        else:
            yield inputs.read(positions)


def _table_for(teacher: Any, given: Any, data: Dataset, encoder: Any) -> Any:
    theirs, source = teachers.columns_of(teacher), data.source
    if isinstance(given, np.ndarray | torch.Tensor) and not (theirs and all(map(source.has, theirs))):
        return given[data.numbers]
    names = column_names(theirs, "The model") if theirs else encoder.names
    if isinstance(given, pd.DataFrame):
        return given.iloc[data.numbers, [source.frame.columns.get_loc(source.column(name).name) for name in names]]
    typed = encoder.typed(source)
    if unread := [name for name in names if name not in typed]:
        raise InputError(
            f"The model to explain needs the column {unread[0]!r}. Keep it a feature, or pass a DataFrame."
        )
    return typed[names].set_axis(theirs or names, axis=1)
