"""A command's arguments, read in one way by ``fit``, ``audit``, ``compare`` and ``study new``."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeGuard, TypeVar

import numpy as np

from tellwhy.core import InputError, Option, warn
from tellwhy.data.images.files import has_patients
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.labels import gathered
from tellwhy.data.readers import (
    as_image_rows,
    implied_options,
    in_memory,
    is_path,
    lists_images,
    open_source,
    with_column,
)
from tellwhy.data.source import Source
from tellwhy.data.tables import from_frame
from tellwhy.data.tables.cells import keys, objects
from tellwhy.options import COLUMN_OPTIONS, PATIENT_ID, DataOptions, FileOptions, Settings, TeacherOptions, TextOptions

Schema = TypeVar("Schema", bound=DataOptions)

_ABOUT_THE_DATA = (*DataOptions.model_fields, *TextOptions.model_fields, "network", "pretrained", "augment", "glance")
"""What an audit's options share with a fit's. Others of the same name, such as ``keep``, mean something else there."""
_UNITS = "size", "grid", "patch", "window", "by_channel", "rate", "glance", "unit"
_SETTLED_AT_FIT = (*_UNITS, "task", "positive", "negative", "blank", "uncertain", "gather", "rater", "type", "ignore")


def is_model(thing: object) -> bool:
    """Whether it is a function or has a prediction method. A DataFrame column named predict does not count."""
    return callable(thing) or any(
        callable(getattr(thing, name, None)) for name in ("predict", "predict_proba", "get_outputs")
    )


def is_reference(thing: object) -> TypeGuard[str]:
    """Whether it has the form ``FILE.py:NAME`` or ``module:NAME``."""
    return (
        isinstance(thing, str)
        and re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", thing) is not None
        and not os.path.exists(thing)
    )


def array_column(option: str) -> str:
    """The name of the column that holds an array which was passed as ``option``."""
    return f"({option})"


@dataclass(frozen=True)
class Data:
    """Some rows as they were passed: a path, a DataFrame or an array, and arrays beside that."""

    given: object
    y: Any = None
    columns: Mapping[str, object] = field(default_factory=dict)

    def open(
        self, dialects: Sequence[FileOptions], targets: Sequence[str], expect: Iterable[str] = (), signals: bool = False
    ) -> tuple[Source, list[str]]:
        """The rows with the arrays as columns, and the names of those that hold ``y``."""
        source, y = open_source(self.given, dialects, [*targets, *expect], signals=signals), self.y
        if y is None:
            labels = {}
        elif hasattr(y, "columns") or (np.ndim(y) == 2 and np.shape(y)[1] > 1):
            frame = from_frame(y).frame
            labels = {name if hasattr(y, "columns") else f"y{name[1:]}": frame[name] for name in frame.columns}
        else:
            labels = {targets[0] if targets else y.name if isinstance(getattr(y, "name", None), str) else "target": y}
        for name in [] if targets else list(filter(source.has, labels)):
            # Labels that were worked out from a column keep its name. If they are that column, it gives them away.
            if np.array_equal(keys(with_column(source, name, labels[name]), name), keys(source, name)):
                raise InputError(
                    f"The data already has y, as {name!r}. Pass target={name!r} in place of y, or drop it."
                )
            labels = {f"{name} (y)" if key == name else key: values for key, values in labels.items()}
        for name, values in {**self.columns, **labels}.items():
            source = with_column(source, name, values)
        return source, list(labels)


@dataclass(frozen=True)
class Request(Generic[Schema]):
    data: Data
    test: Data | None
    """The held-out rows, where they are given apart. If they are a file, ``options.test`` names it too."""
    teacher: object
    """A model, a reference to one, or its predictions. A Hugging Face name and columns are in ``options``."""
    options: Schema
    model_options: TeacherOptions = field(default_factory=TeacherOptions)

    @classmethod
    def parse(cls, schema: type[Schema], data: object, y: object, teacher: object, given: Mapping[str, Any]) -> Self:
        """Sort out the arguments, and check the options. No file is read."""
        data, y = in_memory(data), in_memory(y)
        options = {name: in_memory(value) for name, value in given.items() if value is not None}
        if isinstance(y, str) and "target" not in options:
            options["target"], y = y, None
        if is_model(y):
            teacher, y = y, None
        if is_path(teacher) and not is_reference(teacher):
            options["teacher"], teacher = teacher, None
        test = options.get("test") if is_path(options.get("test")) else options.pop("test", None)
        if isinstance(test, tuple) and len(test) != 2:
            raise InputError(f"{Option('test')} is a tuple of {len(test)}. Give (X, y), a DataFrame or a path.")
        if hasattr(options.get("probabilities"), "shape"):
            raise InputError(f"{Option('probabilities')} names columns. Give an array of them as {Option('teacher')}.")
        columns = {}
        for option in COLUMN_OPTIONS:
            if np.ndim(options.get(option, "")) > 0:
                columns[array_column(option)], options[option] = options[option], array_column(option)
        if not isinstance(spans := options.get("spans", ""), str | os.PathLike):
            columns[array_column("spans")], options["spans"] = objects(list(spans)), array_column("spans")
        held_out = None if test is None else Data(*map(in_memory, test)) if isinstance(test, tuple) else Data(test)
        if lists_images(data) and "text" not in options and any(map(os.path.isfile, data)):
            data, options["image"] = as_image_rows(data), FOLDER_COLUMN
            held_out = held_out and replace(held_out, given=as_image_rows(held_out.given))
        model_options = TeacherOptions.taken_from(options)
        return cls(Data(data, y, columns), held_out, teacher, schema.of(options), model_options)

    @property
    def test_in_memory(self) -> bool:
        return self.test is not None and self.options.test is None

    def open(self, remembered: Settings | None = None) -> tuple[Source, Settings]:
        """Read the data. A model's ``remembered`` settings supply whatever was left out."""
        options = self.options
        given = options.chosen(Settings.model_fields if isinstance(options, Settings) else _ABOUT_THE_DATA)
        dialects = [options.dialect()] if remembered is None else remembered.for_another_file(options.layout())
        signals = (remembered or options).of_signals
        columns = filter(None, [options.image, options.text, options.signal])
        source, labels = self.data.open(dialects, (remembered or options).target, columns, signals)
        implied = implied_options(self.data.given, source, signals=signals)
        if options.time or options.test:
            implied.pop("split", None)
        given = (
            implied | given | ({"target": labels} if labels else {}) | ({"holdout": 0} if self.test_in_memory else {})
        )
        asked = Settings.of(given)
        for name in asked.roles():
            if not name == asked.group == PATIENT_ID:
                source.column(name)
        settings = asked if remembered is None else _amended(remembered.present_in(source.names), asked)
        if remembered is None and settings.image and not settings.group and has_patients(source, settings.image):
            settings = settings.model_copy(update={"group": PATIENT_ID})
        return gathered(source, settings), settings

    def open_test(self, settings: Settings) -> Source | None:
        if self.test is None:
            return None
        source = self.test.open(settings.for_another_file({}), settings.target, (), settings.of_signals)[0]
        return gathered(source, settings.present_in(source.names))


def _amended(remembered: Settings, asked: Settings) -> Settings:
    for name, value in asked.chosen(_SETTLED_AT_FIT).items():
        if value != getattr(remembered, name):
            raise InputError(f"{Option(name)} was fixed when the model was fitted. Leave it out.")
    if asked.target and remembered.target and not set(asked.target) <= set(remembered.target):
        raise InputError(
            f"The model predicts {remembered.target[0]!r}, not {asked.target[0]!r}. Leave out {Option('target')}."
        )
    return remembered.model_copy(update=asked.chosen(_ABOUT_THE_DATA))


_WITHOUT = {
    "weight": "every row counts the same",
    "group": "rows count as independent, and those of its training groups cannot be left out",
    "id": "rows go by their order alone",
    "split": "whatever it did not learn from counts as held out",
    "time": "whatever it did not learn from counts as held out, however early",
}


def warn_of_lost(option: str, column: str, source: str) -> None:
    """Warn that a model was fitted with an optional column that the rows to be scored lack."""
    if column == array_column(option):
        lost, remedy = f"an array as {Option(option)}, which it does not store", f"Pass {Option(option)} again"
    else:
        lost, remedy = (
            f"{Option(option)} {column!r}, which is not used for {source}",
            f"Name a column with {Option(option)}",
        )
    warn(f"A model was fitted with {lost}. So {_WITHOUT[option]}. {remedy}.")
