"""The contract of a user's model, which as it stands serves for a function. A model is never changed."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from tellwhy.adapters.answers import Answers, Form
from tellwhy.core import InputError, Option, blaming
from tellwhy.core.processes import ALONE, ProcessGroup
from tellwhy.data.tables.cells import listed, spelling
from tellwhy.data.tensors import as_numpy
from tellwhy.options import TeacherOptions

_MOST_CLASSES = 20
"""With more distinct whole numbers than this, a function's answers are values."""


class Adapter:
    """Only the model's public prediction methods are called. A family's adapter sets what its models declare."""

    task: str | None = None
    classes: list[Any] | None = None
    form: Form | None = None
    columns: list[str] | None = None
    """Those that it was fitted on."""
    takes_pictures = True
    """Whether it may be given a list of PIL pictures."""
    has_processor = False
    """Whether it brings its own way from a picture to a tensor."""
    is_ours = False
    """Whether it is a fitted tellwhy model, which reads pictures as its encoder gives them."""

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        self.model, self.options, self.device = model, options, device

    @property
    def preprocess(self) -> Callable[[Any], Any] | None:
        assert not isinstance(self.options.preprocess, str)
        return self.options.preprocess

    def spelling(self, column: str) -> str:
        """What ``columns`` would call a column of this name."""
        return column

    def in_its_form(self, table: Any) -> Any:
        """A table with names or without, as the model was fitted."""
        if not isinstance(table, pd.DataFrame):
            return (
                table if self.columns is None else pd.DataFrame(as_numpy(table), columns=self.columns).infer_objects()
            )
        return table

    def processed(self, pictures: list[Image.Image]) -> Any:
        """Its input for some pictures, where there is no ``preprocess``."""
        return pictures

    def codes(self) -> list[str] | None:
        """The names of the columns that it makes of a table's, such as one-hot codes, where it says."""
        return None

    def call(self, batch: Any) -> Any:
        return self.model(batch)

    def gradient(self, batch: Any, weights: np.ndarray) -> np.ndarray | None:
        """[n, inputs] of its outputs' sum under [classes] ``weights``, where it has one."""
        return None

    def decide(self, batch: Any) -> Any:
        """[n] labels, where the model has a rule of its own that need not pick the likeliest class."""
        return None

    def recall(self, batch: Any) -> Any:
        """``call``, for rows of the data as they are, whose answers an earlier command may have kept."""
        return self.call(batch)

    def ask(self, batches: Iterable[Any], processes: ProcessGroup = ALONE, *, recalling: bool = False) -> Answers:
        def answer(batch: Any) -> tuple[np.ndarray, Any, list[Any] | None, str | None]:
            pictures = isinstance(batch, list) and isinstance(batch[0], Image.Image)
            remedy = (
                f"It was given PIL pictures: pass {Option('preprocess')}" if pictures else "Pass the data as it expects"
            )
            with blaming("The model to explain failed on this data", f"{remedy}, or wrap it in a function."):
                reply, decision = (self.recall if recalling else self.call)(batch), self.decide(batch)
            if (output := self.options.output) is not None and (part := _part(reply, output)) is not None:
                reply, output = part, None
            classes = list(reply.columns) if isinstance(reply, pd.DataFrame) else self.classes
            return by_row(reply, len(batch)), decision, classes, output

        replies, decisions, (classes, *_), (output, *_) = zip(*processes.divide(batches, answer), strict=True)
        values = np.concatenate(replies)
        form = "logits" if self.options.logits else self.form
        if output is not None:
            return _picked(values, classes, output, form)
        answers = as_answers(values, classes, form)._replace(asked=True)
        if decisions[0] is None or answers.classes is None:
            return answers
        labels = np.concatenate([np.asarray(some).reshape(-1) for some in decisions])
        if (decided := pd.Index(answers.classes).get_indexer(labels)).min() < 0:
            raise InputError(
                f"The model's predict gives {labels[decided.argmin()]!r}, which is not among its classes, "
                f"{listed(answers.classes)}. Wrap it in a function that gives probabilities or labels."
            )
        return answers._replace(decided=decided)


def _part(reply: Any, output: str) -> Any:
    """One of the arrays in a dict or a tuple. None where the reply is a single array."""
    if isinstance(reply, Mapping):
        return reply.get(output)
    return reply[int(output)] if isinstance(reply, tuple) and output in map(str, range(len(reply))) else None


def _picked(values: np.ndarray, classes: list[Any] | None, output: str, form: Form | None) -> Answers:
    names, places = [spelling(name) for name in classes or ()], list(map(str, range(values.shape[1])))
    if names and len(names) != len(places):
        raise InputError(
            f"The model has {len(places)} outputs, and {len(names)} names for them. Check {Option('classes')}."
        )
    if output not in names and output not in places:
        naming = "" if names else f" To name them, list all as {Option('classes')}."
        raise InputError(
            f"{Option('output')} is {output!r}, and the model's outputs are {listed(names or places, 20)}.{naming}"
        )
    at = names.index(output) if output in names else int(output)
    return as_answers(values[:, [at]], None, form)._replace(asked=True, named=names[at] if names else output)


def by_row(reply: Any, count: int) -> np.ndarray:
    """[count, outputs] from what a model returned."""
    if not hasattr(reply, "shape"):
        reply = reply.get("logits", reply) if isinstance(reply, Mapping) else getattr(reply, "logits", reply)
    try:
        exact = isinstance(reply, torch.Tensor) and (reply.dtype == torch.float64 or not reply.is_floating_point())
        values = np.atleast_1d(reply.numpy(force=True) if exact else as_numpy(reply))
    except (ValueError, TypeError, RuntimeError):
        values = np.empty(0)
    if count == 1 and values.ndim == 1:
        values = values[None]
    if len(values) != count or values.size != count * max(values.shape[1:], default=1):
        raise InputError(
            f"The predictions to explain are a {type(reply).__name__} of shape {list(values.shape)}, for {count:,} "
            "rows. Give, for each row, one label, one number, or one number for each class; or pick one with "
            f"{Option('output')}."
        )
    return values.reshape(count, -1)


def as_answers(values: np.ndarray, classes: Any, form: Form | None) -> Answers:
    if values.dtype == object:
        values = pd.DataFrame(values).infer_objects().to_numpy()
    names = None if classes is None or len(classes) < 2 else np.asarray(classes).tolist()
    numeric = values.dtype.kind in "biuf"
    if values.shape[1] > 1:
        if not numeric or (names is not None and len(names) != values.shape[1]):
            raise InputError(f"The model to explain gives several labels for a row. Pick one with {Option('output')}.")
        return Answers(values.astype(np.float64), names, form)
    if names is not None and np.isin(values, names).all():
        return Answers((values == np.array(names)).astype(np.float64), names, "labels")
    if form == "values" or (values.dtype.kind == "f" and form != "labels"):
        return Answers(values.astype(np.float64), None, form)
    if not pd.api.types.is_scalar(values[0, 0]):
        raise InputError(
            f"The model to explain gives a {type(values[0, 0]).__name__} for each row. Return labels or numbers; "
            "or if it is a Hugging Face pipeline, pass the pipeline itself."
        )
    codes, labels = pd.factorize(values[:, 0], sort=True)
    if (codes < 0).any():
        raise InputError(f"The model to explain gives no label for row {codes.argmin()}. Mend that row, or the model.")
    if numeric and form != "labels" and len(labels) > max(_MOST_CLASSES, len(values) ** 0.5):
        return Answers(values.astype(np.float64))
    hot = (codes[:, None] == np.arange(len(labels))).astype(np.float64)
    return Answers(hot, labels.tolist(), "labels", partial=True)
