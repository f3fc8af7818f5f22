"""Calling a user's model. ``explain``, ``overview``, ``fit`` and ``audit`` all get its predictions here."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tenacity
from PIL import Image

from tellwhy.adapters.base import Adapter, Tracer, unanswered
from tellwhy.adapters.masker import Masker
from tellwhy.adapters.outputs import OutputFormat, Predictions, RawOutput, are_probabilities
from tellwhy.core import InputError, Option, TellwhyError, notice
from tellwhy.core.errors import first_line
from tellwhy.core.processes import ALONE

_PASSING = re.compile("Connect|Timeout|RateLimit|Unavailable")
"""Each client library has errors of its own for these, so they are known by name."""
_RETRIES = 5


class ModelFailure(InputError):
    """The model raised an error, or gave no answer."""

    position: int | None = None
    """Which of the inputs it failed on, where that is known."""
    is_passing = False
    """Whether it is a service's failure, such as a lost connection, and no fault of the input."""


class ModelCaller:
    """With ``recalling``, the answers for the user's own rows may be those that an earlier command kept."""

    format: OutputFormat
    processes = ALONE
    """Those among which the batches of each question are divided."""

    def __init__(self, adapter: Adapter, recalling: bool = False) -> None:
        self.adapter, self.recalling = adapter, recalling
        self.calls = 0
        """How many inputs the model has been asked about."""

    def settle(self, raw: RawOutput, task: str | None, logits: bool = False) -> OutputFormat:
        """Decide what the model's outputs mean, from those for some background rows."""
        adapter, logits = self.adapter, logits or self.adapter.options.logits
        if adapter.is_network and raw.form is None and raw.values.shape[1] == 1 and raw.values.dtype.kind == "f":
            raw = raw if are_probabilities(raw.values) else raw._replace(form="scores")
        self.format = OutputFormat.of(raw, task or adapter.task, logits and raw.form != "probabilities")
        if adapter.options.logits and self.format.kind != "logits":
            raise InputError(f"The model gives {self.format.kind}, and not logits. Leave out {Option('logits')}.")
        return self.format

    def own(self, masker: Masker, rows: np.ndarray) -> Predictions:
        """For the user's rows, as they are."""
        return self.format.decode(self.raw_own(masker, rows))

    def raw_own(self, masker: Masker, rows: np.ndarray, *, afresh: bool = False) -> RawOutput:
        def ask(some: np.ndarray) -> RawOutput:
            return self._raw(lambda: masker.whole(some), own_rows=True, recalling=self.recalling and not afresh)

        try:
            return ask(rows)
        except ModelFailure as failure:
            row, failure = _first_failing(rows, ask, failure)
            place = f"several rows of {masker.data.source.name} together" if row is None else masker.data.where(row)
            cause = failure.__cause__
            if type(cause).__name__ == "NotFittedError":
                raise InputError("The model has not been fitted. Call its fit first.") from cause
            advice = "" if row is None else masker.advice(row)
            raise ModelFailure(f"The model failed on {place}: {failure.message}{advice}") from cause

    def perturbed(
        self, masker: Masker, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray
    ) -> Predictions:
        """For rows with the units outside their masks hidden."""

        def ask(some: np.ndarray) -> RawOutput:
            return self._raw(lambda: masker.batches(rows[some], masks[some], background_rows[some]))

        try:
            return self.format.decode(self._raw(lambda: masker.batches(rows, masks, background_rows)))
        except ModelFailure as failure:
            at, failure = _first_failing(np.arange(len(rows)), ask, failure)
            made = "a batch of inputs that tellwhy made"
            if at is not None:
                made = (
                    f"an input that tellwhy made from {masker.data.where(rows[at])}, with "
                    f"{masker.describe_input(masks[at])}"
                )
            tie = f" If some columns must agree, keep them together with {Option('tie')}." * masker.units.scalar
            raise ModelFailure(f"The model failed on {made}: {failure.message}{tie}") from failure.__cause__

    def traced(self, tracer: Tracer, batch: Any) -> Predictions | None:
        """For one input, whose gradient the ``tracer`` can then give."""
        if (reply := tracer.forward(batch)) is None:
            return None
        self.calls += 1
        return self.format.decode(self.adapter.raw_output(reply, None, 1))

    def made(self, batches: Callable[[], Iterable[Any]]) -> Predictions:
        """For other inputs that tellwhy made, as when an overview pastes a pattern."""
        try:
            return self.format.decode(self._raw(batches))
        except ModelFailure as failure:
            raise ModelFailure(
                f"The model failed on an input that tellwhy made: {failure.message}"
            ) from failure.__cause__

    def _raw(self, batches: Callable[[], Iterable[Any]], **how: bool) -> RawOutput:
        """The batches are built anew for each attempt, since a model may change its input."""
        try:
            return self._attempt(batches(), **how)
        except ModelFailure as failure:
            if not failure.is_passing:
                raise
        notice("The model could not be reached, so it is tried again.")
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(_RETRIES),
            wait=tenacity.wait_exponential(),
            retry=tenacity.retry_if_exception(lambda error: getattr(error, "is_passing", False)),
        )
        try:
            return retrying(lambda: self._attempt(batches(), **how))
        except tenacity.RetryError as error:
            last = error.last_attempt.exception()
            raise InputError(f"The model could not be reached in {_RETRIES + 1} tries: {last}") from last

    def _attempt(self, batches: Iterable[Any], **how: bool) -> RawOutput:
        def answer(batch: Any) -> RawOutput:
            count = batch.shape[0] if hasattr(batch, "shape") else len(batch)
            are_images = isinstance(batch, list) and isinstance(batch[0], Image.Image)
            try:
                reply, decisions = self.adapter.ask(batch, **how)
            except TellwhyError:
                raise
            except Exception as error:
                if any(_PASSING.search(kind.__name__) for kind in type(error).__mro__):
                    outage = ModelFailure(f"{first_line(error)}. Check the service, and run this again.")
                    outage.is_passing = True
                    raise outage from error
                remedy = (
                    f"It was given PIL images: pass {Option('preprocess')}"
                    if are_images
                    else "Pass the data as it expects"
                )
                raise ModelFailure(f"{first_line(error)}. {remedy}, or wrap it in a function.") from error
            return self.adapter.raw_output(reply, decisions, count)

        raw, *others = parts = self.processes.divide(batches, answer)
        if others:
            decisions = None if raw.decisions is None else np.concatenate([part.decisions for part in parts])
            raw = raw._replace(values=np.concatenate([part.values for part in parts]), decisions=decisions)
        self.calls += len(raw.values)
        if len(blank := unanswered(raw.values)):
            failure = ModelFailure("it gave NaN, infinity or no label. Fix the input, or the model.")
            failure.position = int(blank[0])
            raise failure
        return raw


def _first_failing(items: np.ndarray, ask: Any, failure: ModelFailure) -> tuple[int | None, ModelFailure]:
    """By halving, the first item on which the model fails by itself. None where it fails only on several together."""
    if failure.position is not None:
        return int(items[failure.position]), failure
    while len(items) > 1:
        for half in np.array_split(items, 2):
            try:
                ask(half)
            except ModelFailure as narrower:
                items, failure = half, narrower
                break
        else:
            return None, failure
    return int(items[0]), failure
