"""Which rows an audit or a study may show, and which it may train on: never one that its models learnt from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Inputs
from tellwhy.data import splits
from tellwhy.data.fingerprints import digest_of, unpack_parts
from tellwhy.data.readers import is_path
from tellwhy.data.source import Source
from tellwhy.data.targets import Target
from tellwhy.model.dataset import Dataset, copies_of, fit_encoder, fit_targets
from tellwhy.model.model import Model
from tellwhy.options import Settings

_LEAST_TO_TRAIN = 20


@dataclass(eq=False)
class Part:
    """One file's usable rows, encoded on demand for each encoder."""

    given: Any
    data: Dataset
    _encoded: list[tuple[Any, Inputs]] = field(default_factory=list)

    def inputs(self, encoder: Any) -> Inputs:
        for known, inputs in self._encoded:
            if known is encoder or known == encoder:
                return inputs
        self._encoded.append((encoder, encoder.encode(self.data.source)))
        return self._encoded[-1][1]


@dataclass(frozen=True)
class Holdout:
    encoder: Any
    targets: list[Target]
    main: Part
    parts: np.ndarray
    """[len(main)] TRAIN or VAL for the evaluator; TEST for rows that it must not see."""
    holder: Part
    """Where the held-out rows are: ``main``, or the test file."""
    held: np.ndarray
    """[len(holder)] booleans."""
    offered: np.ndarray
    """Row numbers, in the holder as it was given, of the rows marked as held out, before any were left out."""
    notes: list[str]


def hold_out(
    given: Any, source: Source, test: tuple[Any, Source] | None, settings: Settings, models: Sequence[Model]
) -> Holdout:
    """``test`` is the held-out data as it was given, and as it was read."""
    labelled = bool(settings.target) and all(map(source.has, settings.target))
    targets = [head.target for head in models[0].heads] if models else fit_targets(source, settings)
    main = Part(given, Dataset.read(source, settings, targets if labelled else []))
    strata = splits.strata_of(main.data.labels[0]) if labelled else np.zeros(len(main.data), int)
    marked = (
        splits.read_split(main.data.source, settings.split) if settings.split else np.zeros(len(main.data), np.int8)
    )
    if models:
        encoder = max((model.kit.encoder for model in models), key=lambda found: len(getattr(found, "names", ())))
        if not (marked == splits.TEST).any() and _is_the_fitted_data(main, models[0]):
            marked = unpack_parts(models[0].facts["parts"])
    elif settings.time:
        marked = main.data.split(settings, strata, None)
    if not models:
        encoder = fit_encoder(
            main.data.source, np.flatnonzero((marked != splits.TEST) | (marked == splits.TEST).all()), settings
        )
    holder, offered = main, marked == splits.TEST
    if test is not None:
        if labelled:
            for name in settings.target:
                test[1].column(name)
        holder = Part(test[0], Dataset.read(test[1], settings.present_in(test[1].names), targets if labelled else []))
        offered = np.ones(len(holder.data), bool)
    is_marked = bool(offered.any())
    if not is_marked:
        if not models or any(model.fingerprints is None for model in models):
            raise InputError(
                "Say which rows were held out, with --split or --test: "
                + (
                    "the model does not remember its training rows."
                    if models
                    else "an audit scores only rows that the explained model never saw."
                )
            )
        offered = np.ones(len(main.data), bool)
    learnt = np.zeros(len(offered), bool)
    for model in models:
        learnt |= _learnt(model, main, holder, offered, is_marked)
    held, notes = offered & ~learnt, []
    if holder is main:
        marked = np.where(held, splits.TEST, np.where(offered & (learnt | ~is_marked), splits.TRAIN, marked))
    held &= ~_overlapping(main, marked != splits.TEST, holder, encoder)
    if not held.any():
        raise InputError(
            f"Every {'held-out ' if is_marked else ''}row of {holder.data.source.name} was learnt from, "
            "or shares a group with one that was. Give new rows with --test, or fit every model with the same --split."
        )
    if is_marked and (left_out := int((offered & ~held).sum())):
        notes.append(
            f"{left_out:,} held-out rows are left out: they were learnt from, or share a group with rows that were."
        )
        warn(notes[-1])
    numbers = _offered_numbers(source if test is None else test[1], holder, offered, settings if test is None else None)
    return Holdout(encoder, targets, main, marked, holder, held, numbers, notes)


def with_training_rows(found: Holdout, settings: Settings) -> Holdout:
    """The same, with rows for the evaluator to train and validate on: if need be, half of the held-out rows."""
    main, parts, held, notes = found.main, found.parts.copy(), found.held.copy(), list(found.notes)
    strata = splits.strata_of(main.data.labels[0]) if main.data.labels else np.zeros(len(parts), int)
    groups = main.data.groups(copies_of(main.inputs(found.encoder), found.encoder.kind))
    spare = int((parts != splits.TEST).sum())
    if found.holder is main and spare < max(_LEAST_TO_TRAIN, held.sum() // 10):
        lent = splits.draw(np.flatnonzero(held), 0.5, strata, groups, settings.seed)
        parts[lent], held[lent] = splits.TRAIN, False
        notes.append(
            "The data holds almost no training rows, "
            f"so {len(lent):,} of its held-out rows train the evaluator and are not "
            "scored. To score them all, give the training data as DATA and these rows as --test."
        )
        warn(notes[-1])
    if not (parts == splits.TRAIN).any():
        parts[parts == splits.VAL] = splits.TRAIN
    parts = splits.complete(parts, 0.0, strata, groups, None, settings.seed)
    if (parts == splits.TRAIN).sum() < 2:
        raise InputError(
            f"{main.data.source.name} has too few rows to train the evaluator. Give the training data too."
        )
    notice(
        f"The audit scores {held.sum():,} held-out rows. "
        f"Its evaluator learns from {(parts != splits.TEST).sum():,} others."
    )
    return Holdout(found.encoder, found.targets, main, parts, found.holder, held, found.offered, notes)


def remembered_test(given: Any, settings: Settings) -> str | None:
    """The test file that a model was fitted with, unless the data is that very file."""
    if settings.test is None or not os.path.exists(settings.test):
        if settings.test is not None:
            notice(f"The model's held-out file, {settings.test}, is no longer there. Name it with --test.")
        return None
    return None if is_path(given) and os.path.samefile(given, settings.test) else settings.test


def _is_the_fitted_data(main: Part, model: Model) -> bool:
    return bool(digest_of(main.inputs(model.kit.encoder).fingerprints()) == model.facts["data"])


def _learnt(model: Model, main: Part, holder: Part, offered: np.ndarray, is_marked: bool) -> np.ndarray:
    """[len(holder)] whether the model learnt from each row, or from its group."""
    if model.fingerprints is None:
        notice("A model does not remember its training rows, so the held-out rows are taken on trust.")
        return np.zeros(len(offered), bool)
    encoder = model.kit.encoder
    prints = holder.inputs(encoder).fingerprints()
    if copies_of(main.inputs(encoder), encoder.kind) is not None:
        known = model.fingerprints.knows_rows(prints)
    else:
        # Equal rows need not be copies here. Rows not offered as held out account for the remembered ones first.
        before = prints[:0] if holder is main else main.inputs(encoder).fingerprints()
        order = np.argsort(np.concatenate([np.zeros(len(before), bool), offered]), kind="stable")
        known = model.fingerprints.knows_rows(np.concatenate([before, prints]), order)
        accounted = known.sum() >= 0.99 * len(model.fingerprints.rows)
        known = known[len(before) :] & (accounted or not is_marked)
    names = holder.data.group_names
    if names is None and len(model.fingerprints.groups):
        warn(
            f"The data has no column {model.settings.group!r}, "
            "so rows of the model's training groups cannot be left out."
        )
    return known if names is None else known | model.fingerprints.knows_groups(names)


def _overlapping(main: Part, trainable: np.ndarray, holder: Part, encoder: Any) -> np.ndarray:
    """[len(holder)] whether each row is a copy of one that the evaluator may train on, or in the same group as one."""
    shared = np.zeros(len(holder.data), bool)
    if (copies := copies_of(main.inputs(encoder), encoder.kind)) is not None:
        shared |= np.isin(holder.inputs(encoder).fingerprints(), copies[trainable])
    if main.data.group_names is not None and holder.data.group_names is not None:
        taken = set(main.data.group_names[trainable]) - {None}
        shared |= np.array([name in taken for name in holder.data.group_names])
    return shared


def _offered_numbers(source: Source, holder: Part, offered: np.ndarray, settings: Settings | None) -> np.ndarray:
    """A user's file of held-out explanations also covers rows that we could not use, such as unlabelled ones."""
    if settings is None:
        return np.arange(len(source))
    if settings.split and len(numbers := np.flatnonzero(splits.read_split(source, settings.split) == splits.TEST)):
        return numbers
    return holder.data.numbers[offered]
