"""What ``explain`` and ``overview`` both begin with: the teacher, the kind of data, and a sample of its rows."""

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.families import adapted
from tellwhy.core import InputError, Option
from tellwhy.data.dataset import Dataset
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import (
    as_picture_rows,
    holds_pictures,
    implied_options,
    in_memory,
    is_path,
    lists_pictures,
    stream_source,
)
from tellwhy.data.source import Source
from tellwhy.direct.background import sample_of
from tellwhy.fitted.model import Model
from tellwhy.modalities import recognise, refuse_options_of_others
from tellwhy.options import DirectOptions, Settings, TeacherOptions
from tellwhy.options.commands import ExplainOptions, RowOptions

PIECE = 2000


def callable_teacher(given: Any, options: DirectOptions, device: str | None) -> Adapter:
    asking = TeacherOptions(**options.chosen(TeacherOptions.model_fields))
    if not isinstance(teacher := adapted(given, asking, device), Adapter):
        raise InputError(
            f"The teacher is a {type(given).__name__}, which cannot be called. Give the model itself, or a function. "
            "To explain stored predictions, fit a stand-in on them."
        )
    new = options.output in options.classes and options.output not in (teacher.classes or ())
    if options.output is not None and (len(options.classes) > 2 or new):  # They name all the outputs.
        teacher = copy.copy(teacher)
        teacher.classes = list(options.classes)
    return teacher


class Opened:
    """``data``, and whatever else is to be read like it. A fitted ``model`` brings its own way to read."""

    def __init__(self, data: Any, model: Model | None, options: DirectOptions) -> None:
        data = in_memory(data)
        self.of_files = holds_pictures(data) or lists_pictures(data)
        if lists_pictures(data) and model is None:
            options = options.model_copy(update={"image": FOLDER_COLUMN})
        self.data, self.model, self.options = data, model, options
        if model is None and not options.of_signals:
            self.data = as_picture_rows(data)
        self.first = next(self.sources(self.data, PIECE))
        if not len(self.first):
            raise InputError(f"{self.first.name} has no rows to explain.")
        self.settings = self._settings()
        self.kind = recognise(self.first, self.settings) if model is None else type(model.modality)
        if options.preprocess is not None and "preprocess" not in self.kind.options:
            raise InputError(
                f"{Option('preprocess')} is for pictures and signals. Give {Option('image')} or {Option('signal')}, "
                "or leave it out."
            )
        refuse_options_of_others(self.kind.kind, options.given())

    def sources(self, data: Any, rows: int | None = PIECE) -> Iterator[Source]:
        if self.model is not None:
            shared = ExplainOptions(**self.options.chosen(RowOptions.model_fields))
            return self.model.modality.sources(data, shared, rows)
        if isinstance(data, str) and " " in data and not os.path.exists(data):
            raise InputError(f"There is no file at {data[:80]!r}. Check the path, or put a single text in a list.")
        expect = list(filter(None, [self.options.column]))
        return stream_source(data, [self.options.dialect()], expect, rows, signals=self.options.of_signals)

    def _settings(self) -> Settings:
        asked = self.options.reading()
        for name in asked.roles():
            self.first.column(name)
        by_file = self.of_files and self.first.has(FOLDER_COLUMN)
        named = {"id": asked.id or FOLDER_COLUMN} if by_file else asked.chosen(["id"])
        named |= asked.chosen(["group"])
        if self.model is None:
            implied = implied_options(self.data, self.first, signals=asked.of_signals)
            return Settings.of(implied | asked.given() | named)
        if settled := next(iter(asked.chosen(["grid", "patch", "unit", "type", "window", "by_channel", "rate"])), None):
            raise InputError(f"{Option(settled)} was settled when the model was fitted. Leave it out.")
        return self.model.settings.present_in(self.first.names).model_copy(update=named)

    def sample(self, data: Any, most: int, name: str) -> Dataset:
        """Readable rows, drawn evenly. Data that is no file goes by ``name``."""
        sample = sample_of(self.sources(data, PIECE), most, self.options.seed)
        if not is_path(data):
            sample = replace(sample, source=replace(sample.source, name=name))
        if self.options.skip_unreadable and (faults := self.kind.unreadable(sample.source, self.settings)):
            sample = sample.take(np.delete(np.arange(len(sample)), list(faults)))
        return sample
