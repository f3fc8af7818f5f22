"""What ``explain`` and ``overview`` both begin with: the kind of data, its rows, and the model that is called on
them."""

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.families import adapted
from tellwhy.core import InputError, Option
from tellwhy.data.dataset import Dataset
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import (
    as_image_rows,
    holds_images,
    implied_options,
    in_memory,
    is_path,
    lists_images,
    stream_source,
    with_column,
)
from tellwhy.data.source import Source
from tellwhy.direct.background import sample_of, sample_rows
from tellwhy.direct.fitted_model import FittedModel
from tellwhy.modalities import recognise, refuse_options_of_others
from tellwhy.options import DirectOptions, FileOptions, Settings, TeacherOptions
from tellwhy.options.calling import CallingOptions
from tellwhy.options.commands import ExplainOptions, RowOptions
from tellwhy.options.generation import GenerationOptions

CHUNK = 2000
_WITH_GENERATION = {*FileOptions.model_fields, *CallingOptions.model_fields, "prompt", "answer", "same_answer"}
_WITH_GENERATION |= {"task", "text", "column", "id", "ignore", "seed", "keep"}
_SAMPLED_CELLS = 8_000_000
"""A very wide table has a smaller background."""


def adapter_for(given: Any, options: DirectOptions, device: str | None) -> Adapter:
    if isinstance(given, tuple) and any(type(one).__module__.startswith("transformers.") for one in given):
        raise InputError(
            "Give the Hugging Face model alone, and its tokenizer is found by its name. For another tokenizer, give "
            "transformers.pipeline(task, model=model, tokenizer=tokenizer)."
        )
    if not isinstance(
        adapter := adapted(given, TeacherOptions(**options.chosen(TeacherOptions.model_fields)), device), Adapter
    ):
        raise InputError(
            f"The model is a {type(given).__name__}, which cannot be called. Give the model itself, or a function. "
            "It comes after the data in explain, and first in Explainer. To explain stored predictions, fit a "
            "surrogate model on them."
        )
    if device is not None and not adapter.uses_device:
        raise InputError(f"{Option('device')} applies only to a torch module or a Hugging Face model. Leave it out.")
    if options.generates or adapter.task == "generation":
        return _generating(copy.copy(adapter), options)
    new = options.output in options.classes and options.output not in (adapter.classes or ())
    if options.output is not None and (len(options.classes) > 2 or new):  # They name all the outputs.
        adapter = copy.copy(adapter)
        adapter.classes = list(options.classes)
    return adapter


def _generating(adapter: Adapter, options: DirectOptions) -> Adapter:
    if not adapter.scores_answers and type(adapter) is not Adapter:
        raise InputError(
            "That model generates no text. Give a Hugging Face language model or a function from prompts to answers; "
            f"or leave out {Option(next(iter(options.given(GenerationOptions.model_fields)), 'task'))}."
        )
    others = options.given().keys() - _WITH_GENERATION - ({"max_tokens"} if adapter.scores_answers else set())
    if wrong := min(others, default=options.task not in (None, "generation") and "task"):
        raise InputError(f"{Option(wrong)} does not apply to this model's generated text. Leave it out.")
    vars(adapter).update(task="generation", max_tokens=options.max_tokens)
    return adapter


class DataReader:
    """``data``, and whatever else is to be read like it. A fitted ``model`` brings its own way to read."""

    def __init__(self, data: Any, model: FittedModel | None, options: DirectOptions) -> None:
        data = in_memory(data)
        self.of_files = holds_images(data) or lists_images(data)
        if lists_images(data) and model is None:
            options = options.model_copy(update={"image": FOLDER_COLUMN})
        self.data, self.model, self.options = data, model, options
        if model is None and not options.of_signals:
            self.data = as_image_rows(data)
        self.first = next(self.sources(self.data))
        if not len(self.first):
            raise InputError(f"{self.first.name} has no rows to explain.")
        self.settings = self._settings()
        self.kind = recognise(self.first, self.settings) if model is None else type(model.modality)
        refuse_options_of_others(self.kind.kind, options.given())

    def sources(self, data: Any, rows: int | None = CHUNK) -> Iterator[Source]:
        if self.model is not None:
            shared = ExplainOptions(**self.options.chosen(RowOptions.model_fields))
            return self.model.modality.sources(data, shared, rows)
        if isinstance(data, str) and " " in data and not os.path.exists(data):
            raise InputError(f"There is no file at {data[:80]!r}. Check the path, or put a single text in a list.")
        expect = list(filter(None, [self.options.column]))
        sources = stream_source(data, [self.options.dialect()], expect, rows, signals=self.options.of_signals)
        if (text := self.options.text) and not hasattr(data, "columns") and not is_path(data):  # A list has no names.
            return (with_column(one, text, one.column("text")) if one.names == ["text"] else one for one in sources)
        return sources

    def chunks(self, rows: int | None) -> Iterator[Source]:
        """Of the data itself. What is in memory comes whole, and has been read already."""
        return self.sources(self.data, rows) if is_path(self.data) or self.model is not None else iter([self.first])

    def count(self) -> int:
        """The rows of the data itself."""
        return sum(map(len, self.chunks(CHUNK)))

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
        if settled := next(
            iter(asked.chosen(["grid", "patch", "unit", "type", "window", "by_channel", "channels_last", "rate"])), None
        ):
            raise InputError(f"{Option(settled)} was settled when the model was fitted. Leave it out.")
        return self.model.modality.settings.present_in(self.first.names).model_copy(update=named)

    def sample(self, data: Any, most: int, name: str) -> Dataset:
        """Readable rows, drawn evenly. Data that is no file goes by ``name``."""
        of_table = self.kind.kind == "table"
        most = min(most, max(200, _SAMPLED_CELLS // len(self.first.names))) if of_table else most
        sample = sample_of(self.sources(data), most, self.options.seed, with_examples=of_table)
        if not is_path(data):
            sample = replace(sample, source=replace(sample.source, name=name))
        if self.options.skip_unreadable and (faults := self.kind.unreadable(sample.source, self.settings)):
            sample = sample.take(np.delete(np.arange(len(sample)), list(faults)))
        return sample


def sampled_if_sparse(data: Any, seed: int) -> Any:
    """A sparse background is sampled before its cells are laid out in full."""
    if not sparse.issparse(data):
        return data
    return data.tocsr()[
        sample_rows(data.shape[0], max(200, _SAMPLED_CELLS // data.shape[1]), np.random.default_rng(seed))
    ].asformat(data.format)
