"""The contract of a family of users' models. As it stands, it serves for a function. A model is never changed."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from tellwhy.adapters.outputs import Form, RawOutput
from tellwhy.core import InputError, Option
from tellwhy.data.tables.cells import listed, spelling
from tellwhy.data.tensors import as_numpy
from tellwhy.options import TeacherOptions


class Continuation(NamedTuple):
    """What a language model that tellwhy runs itself is asked: to go on from the ``begun`` part of its answer."""

    prompt: str
    begun: str = ""
    expected: str | None = None
    """The sentence that came next in the answer. The model writes about twice as much."""
    is_scored: bool = False
    """Whether it gives that sentence's log-probability, and writes nothing."""


class Tracer(ABC):
    """Runs a network on one input at a time, and traces its outputs back to that input."""

    @abstractmethod
    def forward(self, batch: Any) -> Any:
        """The model's reply, or None where it cannot be traced."""

    @abstractmethod
    def backward(self, weights: np.ndarray, empty: Callable[[], Any]) -> np.ndarray | None:
        """How much each number or character of the last input adds to its outputs' sum under these weights.

        ``empty`` makes that input with everything hidden.
        """


class Adapter:
    """Calls a model through its public prediction methods, and says what the model declares about itself."""

    task: str | None = None
    classes: list[Any] | None = None
    form: Form | None = None
    columns: list[str] | None = None
    """The names of the columns that it was fitted on."""
    unused_columns: frozenset[str] = frozenset()
    """Those among them that it drops unread."""
    takes_images = True
    """Whether it may be given a list of PIL images."""
    has_processor = False
    """Whether it brings its own way from an image to a tensor."""
    is_network = False
    """Whether it takes tensors, so that a single raw output may well be a logit."""
    is_fitted_model = False
    """Whether it is a tellwhy model, which reads images as its encoder gives them."""
    needs_checks = True
    """False where tellwhy itself runs the model, which is then known to be deterministic."""
    is_large = False
    """Whether it is a network whose passes take so long that an image gets few."""
    scores_answers = False
    """Whether it is a language model that takes a ``Continuation``, where a function takes only a prompt."""
    uses_device = False

    def __init__(self, model: Any, options: TeacherOptions, device: str | None = None) -> None:
        self.model, self.options, self.device = model, options, device

    @property
    def preprocess(self) -> Callable[[Any], Any] | None:
        assert not isinstance(self.options.preprocess, str)
        return self.options.preprocess

    @property
    def loader(self) -> Callable[[Any], Any] | None:
        assert not isinstance(self.options.loader, str)
        return self.options.loader

    def categories(self, names: list[str], texts: set[int]) -> dict[int, list[Any]]:
        """The categories that it knows, by the position of their column among ``names``. ``texts`` hold no numbers."""
        return {}

    @property
    def takes_records(self) -> bool:
        """Whether a list of dicts stays one. Most libraries need a DataFrame in its place."""
        return type(self) is Adapter

    def takes_array(self, labels: pd.Index) -> bool:
        """Whether it was fitted on an array, and so must not be given a table with these column labels."""
        return False

    def needs_categorical(self) -> bool:
        """Whether a column of ``categories`` must have pandas' categorical type."""
        return False

    def processed(self, images: list[Image.Image]) -> Any:
        """Its input for some images, where there is no ``preprocess``."""
        return images

    def codes(self) -> list[str] | None:
        """The names of the columns that it makes of a table's, such as one-hot codes, where it says."""
        return None

    def call(self, batch: Any) -> Any:
        return self.model(batch)

    def recall(self, batch: Any) -> Any:
        """``call``, for the user's own rows, whose answers an earlier command may have kept."""
        return self.call(batch)

    def decider(self, *, own_rows: bool) -> Callable[[Any], Any] | None:
        """The method that gives its labels, where those need not be the likeliest classes."""
        return None

    def tracer(self, kind: str) -> Tracer | None:
        """A new one for this kind of data, or for an image network's ``"layers"``, where the model has gradients."""
        return None

    def check_prompt(self, prompt: str, answer: str | None, place: str) -> None:
        """Refuse one that is too long for it. ``place`` names the row."""

    def attention(self, prompt: str, claims: list[str], spans: np.ndarray) -> np.ndarray | None:
        """[claims, spans] how much each part of an answer attends to each span of the prompt, where that is known."""
        return None

    def mask_token(self) -> str | None:
        """What its tokenizer takes for a hidden word."""
        return None

    def ask(self, batch: Any, *, own_rows: bool = False, recalling: bool = False) -> tuple[Any, Any]:
        """Its reply and its decisions. A model may change its input in place, so each call gets its own."""
        decide = self.decider(own_rows=own_rows)
        second = None if decide is None else copy.deepcopy(batch)
        reply = (self.recall if recalling else self.call)(batch)
        return reply, None if decide is None else decide(second)

    def raw_output(self, reply: Any, decisions: Any, count: int) -> RawOutput:
        """What ``ask`` returned for ``count`` rows, less all but the ``output`` that the user picked."""
        output, form = self.options.output, self.form
        labels = None if decisions is None else by_row(decisions, count)
        if labels is not None and labels.shape[1] > 1:
            if str(output) not in map(str, range(labels.shape[1])):
                raise InputError(f"The model has {labels.shape[1]} targets. Pick one with {Option('output')}, from 0.")
            labels = labels[:, [int(str(output))]]
        elif output is not None:
            labels = None
        chosen = None if labels is None else labels[:, 0]
        if output is not None and (part := _part(reply, output)) is not None:
            reply, output = part, None
        values = by_row(reply, count)
        classes = list(reply.columns) if isinstance(reply, pd.DataFrame) else self.classes
        if output is None:
            names = classes if classes and len(classes) > 1 else None
            if names is not None and len(names) != values.shape[1] > 1:
                raise InputError(
                    f"The model has {values.shape[1]} outputs, and {len(names)} classes. Pick one with "
                    f"{Option('output')}."
                )
            return RawOutput(values, names, form, chosen)
        if chosen is not None or form == "labels":  # One of several targets, which has these classes.
            return RawOutput(values[:, [_position(output, None, values.shape[1])]], classes, form, chosen)
        at = _position(output, classes, values.shape[1])
        return RawOutput(values[:, [at]], None, form, None, spelling(classes[at]) if classes else output)


def _part(reply: Any, output: str) -> Any:
    """One of the arrays in a dict, a tuple or a list. None where the reply is a single array."""
    if isinstance(reply, Mapping):
        return reply.get(output)
    several = isinstance(reply, tuple) or (isinstance(reply, list) and getattr(reply[0], "ndim", 0) == 2)
    return reply[int(output)] if several and output in map(str, range(len(reply))) else None


def _position(output: str, classes: list[Any] | None, count: int) -> int:
    names, positions = [spelling(name) for name in classes or ()], list(map(str, range(count)))
    if names and len(names) != count:
        raise InputError(f"The model has {count} outputs, and {len(names)} names for them. Check {Option('classes')}.")
    if output not in names and output not in positions:
        naming = "" if names else f" To name them, list all as {Option('classes')}."
        raise InputError(
            f"{Option('output')} is {output!r}, and the model's outputs are {listed(names or positions, 20)}.{naming}"
        )
    return names.index(output) if output in names else int(output)


def by_row(reply: Any, count: int) -> np.ndarray:
    """[count, outputs] from what a model returned."""
    if not hasattr(reply, "shape"):
        reply = reply.get("logits", reply) if isinstance(reply, Mapping) else getattr(reply, "logits", reply)
    try:
        values = np.atleast_1d(as_numpy(reply))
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
    values = values.reshape(count, -1)
    if values.dtype == object:
        if not pd.api.types.is_scalar(values[0, 0]):
            raise InputError(
                f"The model to explain gives a {type(values[0, 0]).__name__} for each row. Return labels or numbers; "
                "or if it is a Hugging Face pipeline, pass the pipeline itself."
            )
        values = pd.DataFrame(values).infer_objects().to_numpy()
    return values


def unanswered(values: np.ndarray) -> np.ndarray:
    """The rows for which a model gave no label, NaN or infinity."""
    return np.flatnonzero((~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)).any(1))
