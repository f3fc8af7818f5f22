"""``explain``: reasons for the predictions of the user's own model, with no fitting."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from tellwhy.core import Amount, InputError, at_least, check_fits, cut, notice, progress, warn
from tellwhy.data.dataset import Dataset
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import holds_pictures, implied_options, is_path, stream_source
from tellwhy.data.source import IMAGE_SUFFIXES, Source
from tellwhy.data.tables.cells import column_named, counted
from tellwhy.direct.background import sample_of, some_rows
from tellwhy.direct.changes import Changes
from tellwhy.direct.oracle import Asking, Oracle, Row
from tellwhy.direct.reasons import Reasons, find_reasons
from tellwhy.direct.records import explanation_of
from tellwhy.modalities import recognise, refuse_options_of_others, view_of
from tellwhy.modalities.fill_ins import FillIns
from tellwhy.model.explaining import masks_of, readable_rows
from tellwhy.model.explanations import Explanations
from tellwhy.model.loading import as_model
from tellwhy.model.model import Model
from tellwhy.options import DirectOptions, Settings, TeacherOptions, flag
from tellwhy.options.commands import ExplainOptions, RowOptions
from tellwhy.teachers.base import Teacher
from tellwhy.teachers.families import adapted
from tellwhy.teachers.reading import Reading

_PIECE = 2000
_CHANGES_TOGETHER = 32


def explain(
    data: Any, teacher: Any, *, background: Any = None, model: Any = None, device: str | None = None, **options: Any
) -> Explanations:
    """Find the evidence that holds each of a model's decisions, and check it on that model.

    Args:
        data: A path (table, image manifest, folder of images), a DataFrame, an array, or a list of texts or pictures.
        teacher: A model, a pipeline or a function; or the name or folder of a Hugging Face classifier.
        background: The rows from which hidden units are filled in, such as the training data. The default is ``data``.
        model: A fitted tellwhy model or its path, whose evidence is tried first.
        device: Where a torch teacher runs.
        options: The flags of ``tellwhy explain``, with underscores.
    """
    (whole,) = explain_in_pieces(data, teacher, background, model, device, options, rows=None)
    return whole


def explain_in_pieces(
    data: Any,
    teacher: Any,
    background: Any,
    model: Any,
    device: str | None,
    given: dict[str, Any],
    rows: int | None = _PIECE,
) -> Iterator[Explanations]:
    options = DirectOptions.of({name: value for name, value in given.items() if value is not None})
    if not options.change and (limit := next(iter(options.chosen(["freeze", "bound"])), None)):
        raise InputError(f"{flag(limit)} applies only to --change. Add that, or leave it out.")
    proposer = None if model is None else as_model(model, device, "Pass it as the teacher.")
    if proposer is not None and (not isinstance(proposer, Model) or proposer.explainer.concepts() is not None):
        raise InputError("That model selects no units of its input, so it has none to propose. Leave out --model.")
    if _are_picture_paths(data):
        options = options.model_copy(update={"image": FOLDER_COLUMN, "id": FOLDER_COLUMN})
    data, background = _as_rows(data), _as_rows(background)
    run = Run(data, background, _teacher(teacher, options, device), proposer, options)
    first = explained = not_held = 0
    with progress("explaining", run.total) as advance:
        for source in run.sources(data, rows):
            yield (piece := run.explain(source, first, advance))
            held = piece.targets["prediction"].columns["held"]
            explained, not_held = explained + len(held), not_held + int((~held).sum())
            first += len(source)
    if not_held:
        warn(
            f"In {not_held:,} of {explained:,} rows, the evidence does not hold the decision in {options.goal:.0%} of "
            f"fill-ins. Each record says so. A larger {'--keep or ' * bool(options.keep)}--calls may help."
        )


def _are_picture_paths(data: Any) -> bool:
    listed = isinstance(data, list | tuple) and bool(data)
    return listed and all(is_path(one) and os.fspath(one).lower().endswith(IMAGE_SUFFIXES) for one in data)


def _as_rows(data: Any) -> Any:
    if _are_picture_paths(data):
        return pd.DataFrame({FOLDER_COLUMN: list(map(os.fspath, data))})
    return [data] if isinstance(data, Image.Image) else data


def _teacher(given: Any, options: DirectOptions, device: str | None) -> Teacher:
    asking = TeacherOptions(**options.chosen(TeacherOptions.model_fields))
    if not isinstance(teacher := adapted(given, asking, device), Teacher):
        raise InputError(
            f"The teacher is a {type(given).__name__}, which cannot be called. Give the model itself, or a function. "
            "To explain stored predictions, fit a stand-in on them."
        )
    return teacher


class Run:
    """What the pieces of one call share: the background, and how the teacher's outputs are read."""

    def __init__(
        self, data: Any, background: Any, teacher: Teacher, proposer: Model | None, options: DirectOptions
    ) -> None:
        self.options, self.proposer = options, proposer
        with at_least(logging.ERROR):  # What reading the data has to say is said once, as the rows are explained.
            first = next(self.sources(data, _PIECE))
        if not len(first):
            raise InputError(f"{first.name} has no rows to explain.")
        self.settings = self._settings(data, first)
        self.kind = recognise(first, self.settings) if proposer is None else type(proposer.modality)
        if options.preprocess is not None and "preprocess" not in self.kind.options:
            raise InputError("--preprocess is for pictures. Name their column with --image, or leave it out.")
        refuse_options_of_others(self.kind.kind, options.given())
        self.names = _display_names(options, first)
        with at_least(logging.ERROR):
            self.total = sum(map(len, self.sources(data, _PIECE))) if is_path(data) else len(first)
            own = self._background(data, "The data") if background is None else None
        sample = own or self._background(background, "The background")
        like = None if proposer is None else proposer.modality
        self.fills_of = self.kind.fill_ins(teacher, sample, self.settings, options, like)
        with at_least(logging.ERROR):
            fills = self.fills_of(sample if options.skip_unreadable else some_rows(first, np.arange(1)))
        self.keep = None if options.keep is None else Amount.parse(options.keep)
        check_fits(self.keep, "--keep", fills.units)
        self.reading = Reading(teacher, fills.sample(), options.task, options.classes, options.threshold)
        if options.tolerance is not None and not self.reading.regression:
            raise InputError("--tolerance applies only to a model of values. Leave it out, or give --task regression.")
        self.calls = options.calls or fills.effort.calls
        self._announce(fills)

    def sources(self, data: Any, rows: int | None) -> Iterator[Source]:
        if self.proposer is not None:
            shared = ExplainOptions(**self.options.chosen(RowOptions.model_fields))
            return self.proposer.modality.sources(data, shared, rows)
        if isinstance(data, str) and " " in data and not os.path.exists(data):
            raise InputError(f"There is no file at {data[:80]!r}. Check the path, or put a single text in a list.")
        return stream_source(data, [self.options.dialect()], list(filter(None, [self.options.column])), rows)

    def _settings(self, data: Any, first: Source) -> Settings:
        asked = self.options.reading()
        for name in asked.roles():
            first.column(name)
        named = {"id": asked.id or FOLDER_COLUMN} if holds_pictures(data) else asked.chosen(["id"])
        if self.proposer is None:
            return Settings.of(implied_options(data, first) | asked.given() | named)
        if settled := next(iter(asked.chosen(["grid", "patch", "unit", "type"])), None):
            raise InputError(f"{flag(settled)} was settled when the model was fitted. Leave it out.")
        return self.proposer.settings.present_in(first.names).model_copy(update=named)

    def _background(self, data: Any, name: str) -> Dataset:
        fewest, most = self.kind.background_rows
        sample = sample_of(self.sources(data, _PIECE), most, self.options.seed)
        if not is_path(data):
            sample = replace(sample, source=replace(sample.source, name=name.lower()))
        if self.options.skip_unreadable and (faults := self.kind.unreadable(sample.source, self.settings)):
            sample = sample.take(np.delete(np.arange(len(sample)), list(faults)))
        if len(sample) < fewest:
            raise InputError(
                f"{name} has {counted(len(sample), 'usable row')}, too few to fill in from. Give at least {fewest} as "
                "--background, and better some hundreds: the model's training data serves well. If the rows "
                "are texts or pictures, name their column with --text or --image."
            )
        return sample

    def _announce(self, fills: FillIns) -> None:
        how = f"{fills.hiding} ({fills.donors:,} of them)" if fills.donors else fills.fallback or fills.hiding
        notice(
            f"Hidden {fills.units.plural} are {how}. The model is asked about at most {self.calls:,} inputs for each "
            f"row{', and as many again for --change' * self.options.change} (see --calls)."
        )
        if fills.fallback and not fills.donors:
            warn("The background is too small to fill in from, so each check is one trial. Give a larger --background.")
        elif 0 < fills.donors < fills.effort.check:
            trials = fills.donors - fills.donors // 2
            warn(f"Each check has only {trials} fill-ins, so its figures are rough. Give a larger --background.")

    def explain(self, source: Source, first: int, advance: Callable[[int], None]) -> Explanations:
        options, is_value = self.options, self.reading.regression
        faults = self.kind.unreadable(source, self.settings) if options.skip_unreadable else {}
        readable, names, skipped = readable_rows(source, first, self.settings.id, faults)
        if not len(readable):
            raise InputError(f"No image from {source.where(0)} on can be read. Check the paths.")
        data = some_rows(source, readable)
        oracle = Oracle(self.reading, fills := self.fills_of(data), options.tolerance)
        proposals, prints = self._proposals(data, fills), fills.inputs.fingerprints().tolist()

        def row(at: int) -> Row:
            return Row(oracle, at, (options.seed, prints[at]), self.calls)

        def reasons(at: int) -> Asking[Reasons]:
            return find_reasons(row(at), options.goal, self.keep, proposals[at], is_value=is_value)

        found, changes = [], []
        for run in cut(np.arange(len(data)), fills.effort.together, None):
            found += oracle.run(run.tolist(), reasons)
            for few in cut(run, _CHANGES_TOGETHER, None) if options.change else ():
                changes += oracle.run(few.tolist(), lambda at: Changes(row(at)).find())
            advance(len(run))
        listed = explanation_of(oracle, found, changes, options.goal, self.names, view_of(self.kind.kind))
        return Explanations({"prediction": listed.named(names)}, self.kind.kind, skipped, options.skip_unreadable)

    def _proposals(self, data: Dataset, fills: FillIns) -> list[np.ndarray | None]:
        if self.proposer is None:
            return [None] * len(data)
        masks = fills.places(masks_of(self.proposer.explainer, self.proposer.modality.encoder.encode(data.source)))
        if fills.ties is not None:
            return list(masks @ (fills.ties[:, None] == np.arange(fills.ties.max() + 1)))
        return [mask[: fills.count(at)] for at, mask in enumerate(masks)]


def _display_names(options: DirectOptions, source: Source) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in options.display_names]
    if wrong := next((column for column, _, name in pairs if not name), None):
        raise InputError(f"--display-names is {wrong!r}. Give COLUMN=NAME.")
    return {str(column_named(source, column).name): name for column, _, name in pairs}
