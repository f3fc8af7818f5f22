"""Which rows an audit or a study may show, and which it may train on: never one that its models learnt from."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tellwhy.core import InputError, Inputs, Option, notice, warn
from tellwhy.data import splits
from tellwhy.data.dataset import Dataset, fit_targets
from tellwhy.data.readers import is_path
from tellwhy.data.request import Data, Request, warn_of_lost
from tellwhy.data.source import Source
from tellwhy.data.targets import Target
from tellwhy.fitted.base import Rows
from tellwhy.fitted.base.rows import rows_of
from tellwhy.fitted.fingerprints import Presented, SealedRows, TrainingFingerprints, digest_of, unpack_parts
from tellwhy.fitted.model import Model
from tellwhy.fitted.networks.factory import NetworkFactory, factory_of
from tellwhy.modalities import recognise
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Encoder, Modality
from tellwhy.options import COLUMN_OPTIONS, AuditOptions, Settings

_LEAST_TO_TRAIN = 20


@dataclass(eq=False)
class Part:
    """One file's usable rows, encoded on demand for each encoder."""

    data: Dataset
    _encoded: list[tuple[Encoder, Inputs]] = field(default_factory=list)

    def inputs(self, modality: Modality) -> Inputs:
        encoder = modality.encoder
        for known, inputs in self._encoded:
            if known is encoder or known == encoder:
                return inputs
        self._encoded.append((encoder, encoder.encode(self.data.source)))
        return self._encoded[-1][1]

    def presented(self, modality: Modality) -> Presented:
        return Presented(self.inputs(modality).fingerprints(), self.data.group_names)


@dataclass(frozen=True)
class Holdout:
    factory: NetworkFactory
    """With the audit's own settings, and the units of its widest model."""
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

    @property
    def modality(self) -> Modality:
        return self.factory.modality

    def rows(self, y: np.ndarray) -> Rows:
        """The held-out rows that have this target. Copies of one row are one group."""
        data, inputs = self.holder.data, self.holder.inputs(self.modality)
        return rows_of(data, inputs, y, self.held, data.groups(self.modality.copies(inputs)))

    def for_files(
        self, rows: Rows, target: Target, options: AuditOptions, predicted: np.ndarray | None = None
    ) -> HeldOut:
        before = 0 if self.holder is self.main else self.main.data.total
        return HeldOut(
            self.holder.data, rows.inputs, rows.index, self.offered, before, target, options.column_map, predicted
        )


def hold_out(request: Request[AuditOptions], models: Sequence[Model]) -> Holdout:
    """The first model supplies the data options that the request leaves out."""
    source, settings = request.open(models[0].settings if models else None)
    if models and not models[0].facts.explains_a_model:
        for name in settings.target:
            source.column(name)
    if models and request.test is None and request.options.split is None:
        request = replace(request, test=_remembered_test(request.data, models[0]))
    test, labelled = request.open_test(settings), bool(settings.target) and all(map(source.has, settings.target))
    targets = [head.target for head in models[0].heads] if models else fit_targets(source.unreported(), settings)
    widest = _widest(models) if models else None
    kind = recognise(source, settings) if widest is None else type(widest.modality)
    main = Part(Dataset.read(source, settings, targets if labelled else [], kind))

    marked = main.data.marked(settings)
    if widest is not None:
        factory = widest.with_settings(settings, {})
        if not (marked == splits.TEST).any() and _is_the_fitted_data(main, models[0]):
            marked = unpack_parts(models[0].facts.parts, main.inputs(models[0].modality).fingerprints())
        elif test is None and not (marked == splits.TEST).any() and _needs_its_test_marked(request.data, models[0]):
            marked = np.full_like(marked, splits.TEST)
    else:
        marked = main.data.split(settings, kind.copies_in, splits.TEST) if settings.time else marked
        if labelled:
            data, targets = main.data.with_targets(settings, marked)
            main = Part(data)
        marked = main.data.with_validation(marked, settings, kind.copies_in) if settings.time else marked
        factory = factory_of(kind.kind).fit(
            main.data.source, np.flatnonzero((marked != splits.TEST) | (marked == splits.TEST).all()), settings
        )

    holder, offered, scored = main, marked == splits.TEST, settings
    if test is not None:
        for name in settings.target if labelled else ():
            test.column(name)
        scored = settings.present_in(test.names)
        holder = Part(Dataset.read(test, scored, targets if labelled else [], kind))
        offered = np.ones(len(holder.data), bool)
    factory = factory.covering(main.inputs(factory.modality), holder.inputs(factory.modality))
    _warn_of_what_is_lost(models, scored, holder.data.source.name, is_split=test is not None or bool(offered.any()))

    is_marked = bool(offered.any())
    records = [_record(model, main, holder, marked != splits.TEST) for model in models]
    unsure = [model for model, record in zip(models, records, strict=True) if record is None]
    if not is_marked:
        if not models or unsure:
            why = (
                _why_unsure(unsure[0], main)
                if unsure
                else "an audit scores only rows that the explained model never saw"
            )
            new = f" For new rows, give the data of the fit, with these as {Option('test')}." * bool(unsure)
            raise InputError(f"Say which rows were held out, with {Option('split')} or {Option('test')}: {why}.{new}")
        offered = np.ones(len(main.data), bool)
    learnt, notes = np.zeros(len(offered), bool), []
    for model, record in zip(models, records, strict=True):
        if record is not None:
            learnt |= _learnt(record, model.modality, main, holder, offered, is_marked)
    unnamed = main.data.group_names is None and holder.data.group_names is not None
    if unnamed and any(record is not None and not len(record.groups) for record in records):
        notes.append(f"{main.data.source.name} names no groups, so nothing confirms that the held-out groups are new.")
        warn(notes[-1])
    if unsure:
        notes.append(f"Nothing confirms that the held-out rows are new: {_why_unsure(unsure[0], main)}.")
        warn(notes[-1])
    held = offered & ~learnt
    if holder is main:
        marked = np.where(held, splits.TEST, np.where(offered & (learnt | (not is_marked)), splits.TRAIN, marked))
    held &= ~_overlapping(main, marked != splits.TEST, holder, factory.modality)
    if not held.any():
        raise InputError(
            f"Every {'held-out ' if is_marked else ''}row of {holder.data.source.name} was learnt from, or shares a "
            f"group with one that was. Give new rows with {Option('test')}, or fit every model with the same "
            f"{Option('split')}."
        )
    if is_marked and (left_out := int((offered & ~held).sum())):
        notes.append(
            f"{left_out:,} held-out rows are left out: they equal rows that were learnt from, or share a group with "
            "them."
        )
        warn(notes[-1])
    numbers = _offered_numbers(source if test is None else test, holder, offered, settings if test is None else None)
    return Holdout(factory, targets, main, marked, holder, held, numbers, notes)


def with_training_rows(holdout: Holdout) -> Holdout:
    """The same, with rows for the evaluator to train and validate on: if need be, half of the held-out rows."""
    main, parts, held, notes = holdout.main, holdout.parts.copy(), holdout.held.copy(), list(holdout.notes)
    strata, settings = main.data.strata(), holdout.modality.settings
    groups = main.data.groups(holdout.modality.copies(main.inputs(holdout.modality)))
    spare = int((parts != splits.TEST).sum())
    if holdout.holder is main and spare < max(_LEAST_TO_TRAIN, held.sum() // 10):
        lent = splits.draw(np.flatnonzero(held), 0.5, strata, groups, settings.seed)
        parts[lent], held[lent] = splits.TRAIN, False
        notes.append(
            f"The data holds almost no training rows, so {len(lent):,} of its held-out rows train the evaluator and "
            f"are not scored. To score them all, audit the training data, and give these rows as {Option('test')}."
        )
        warn(notes[-1])
    if not (parts == splits.TRAIN).any():
        parts[parts == splits.VAL] = splits.TRAIN
    rest = np.flatnonzero(parts != splits.TEST)
    strata = main.data.only(rest).strata()
    parts[rest] = splits.complete(parts[rest], splits.VAL, None, strata, groups[rest], None, settings.seed)
    if (parts == splits.TRAIN).sum() < 2:
        raise InputError(
            f"{main.data.source.name} has too few rows to train the evaluator. Give the training data too."
        )
    notice(
        f"The audit scores {held.sum():,} held-out rows. "
        f"Its evaluator learns from {(parts != splits.TEST).sum():,} others."
    )
    return replace(holdout, parts=parts, held=held, notes=notes)


def _widest(models: Sequence[Model]) -> NetworkFactory:
    """The networks that have every model's units, so that one evaluator can judge them all."""
    widest = max((model.factory for model in models), key=lambda factory: factory.units.count or 0)
    for model in models:
        if model.modality.kind != widest.modality.kind:
            raise InputError(
                "The models do not read the same input, so one evaluator cannot judge them. Audit them apart."
            )
        model.modality.places_among(widest.modality)
        if [head.target.labels for head in model.heads] != [head.target.labels for head in models[0].heads]:
            raise InputError("The models have different targets, classes or positive classes. Audit them apart.")
    return widest


def _remembered_test(data: Data, model: Model) -> Data | None:
    """The test file that a model was fitted with, unless the data is that very file."""
    if (path := model.settings.test) is None:
        if model.facts.test_in_memory:
            warn(
                f"A model was fitted with {Option('test')} rows that it does not store, so they are not scored. Pass "
                f"{Option('test')} again."
            )
        return None
    if not os.path.exists(path):
        warn(f"The model's held-out file, {path}, is no longer there. Name it with {Option('test')}.")
        return None
    return None if _is_file(data, path) else Data(path)


def _is_file(data: Data, path: str | None) -> bool:
    return path is not None and os.path.exists(path) and is_path(data.given) and os.path.samefile(data.given, path)


def _needs_its_test_marked(data: Data, model: Model) -> bool:
    """Whether the data is the file that was held out at ``fit``, and the model cannot tell that from its rows."""
    return isinstance(model.fingerprints, SealedRows) and _is_file(data, model.settings.test)


def _warn_of_what_is_lost(models: Sequence[Model], scored: Settings, source: str, is_split: bool) -> None:
    """``scored`` are the settings that apply to the held-out rows. A split that is known needs no column."""
    fitted = {
        option: column for model in models for option in COLUMN_OPTIONS if (column := getattr(model.settings, option))
    }
    for option, column in fitted.items():
        if not (is_split if option in ("split", "time") else getattr(scored, option)):
            warn_of_lost(option, column, source)


def _is_the_fitted_data(main: Part, model: Model) -> bool:
    return bool(digest_of(main.inputs(model.modality).fingerprints()) == model.facts.data)


def _record(model: Model, main: Part, holder: Part, unmarked: np.ndarray) -> TrainingFingerprints | None:
    """What the model learnt from. None if it does not remember, or needs training rows that are not here."""
    if model.fingerprints is None:
        return None
    rows, others = main.presented(model.modality), holder.presented(model.modality)
    candidates = [rows, rows.take(unmarked)] + ([] if holder is main else [rows.followed_by(others), others])
    return model.fingerprints.opened(candidates)


def _why_unsure(model: Model, main: Part) -> str:
    if model.fingerprints is None:
        return "the model does not remember its training rows"
    return (
        f"a saved model recognises its {model.facts.train + model.facts.val:,} training rows only when all of them are "
        f"given, unchanged, and it does not find them in {main.data.source.name}"
    )


def _learnt(
    record: TrainingFingerprints, modality: Modality, main: Part, holder: Part, offered: np.ndarray, is_marked: bool
) -> np.ndarray:
    """[len(holder)] whether a model learnt from each row, or from its group."""
    prints = holder.inputs(modality).fingerprints()
    if modality.copies(main.inputs(modality)) is not None:
        known = record.knows_rows(prints)
    else:
        # Equal rows need not be copies here. Rows not offered as held out account for the remembered ones first.
        before = prints[:0] if holder is main else main.inputs(modality).fingerprints()
        order = np.argsort(np.concatenate([np.zeros(len(before), bool), offered]), kind="stable")
        known = record.knows_rows(np.concatenate([before, prints]), order)
        accounted = known.sum() >= 0.99 * len(record.rows)
        known = known[len(before) :] & (accounted or not is_marked)
    names = holder.data.group_names
    return known if names is None else known | record.knows_groups(names)


def _overlapping(main: Part, trainable: np.ndarray, holder: Part, modality: Modality) -> np.ndarray:
    """[len(holder)] whether each row is a copy of one that the evaluator may train on, or in the same group as one."""
    shared = np.zeros(len(holder.data), bool)
    if (copies := modality.copies(main.inputs(modality))) is not None:
        shared |= np.isin(holder.inputs(modality).fingerprints(), copies[trainable])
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
