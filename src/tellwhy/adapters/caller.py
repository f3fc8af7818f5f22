"""Calling a user's model. ``explain``, ``overview``, ``fit`` and ``audit`` all get its predictions here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tellwhy.adapters.base import Adapter, Tracer
from tellwhy.adapters.batches import Build
from tellwhy.adapters.dispatch import Dispatcher, Purpose
from tellwhy.adapters.failures import ModelFailure
from tellwhy.adapters.masker import Masker
from tellwhy.adapters.outputs import OutputFormat, Predictions, RawOutput, are_probabilities
from tellwhy.core import InputError, Option
from tellwhy.core.processes import ALONE

TRACE_CALLS = 3
"""A gradient costs a call, and twice that for its backward pass."""


class ModelCaller:
    """With ``recalling``, the answers for the user's own rows may be those that an earlier command kept."""

    format: OutputFormat
    processes = ALONE
    """Those among which the batches of each question are divided."""
    set_up_rows: int | None = None
    """A limit on the rows that a set-up asks about, where the user wants few calls."""
    usual_calls = 0
    """The limit for one row, where the user sets none."""

    def __init__(self, adapter: Adapter, recalling: bool = False, dispatcher: Dispatcher | None = None) -> None:
        self.adapter, self.recalling, self.dispatcher = adapter, recalling, dispatcher or Dispatcher(adapter)
        self.calls = 0
        """How many inputs have been answered. Those that needed no call count too, so no result depends on that."""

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
            return self._raw(lambda: masker.whole(some), Purpose(True, self.recalling and not afresh, afresh))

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
        self, masker: Masker, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray, *, afresh: bool = False
    ) -> Predictions:
        """For rows with the units outside their masks hidden."""
        purpose = Purpose(afresh=afresh)

        def ask(some: np.ndarray) -> RawOutput:
            return self._raw(lambda: masker.batches(rows[some], masks[some], background_rows[some]), purpose)

        try:
            return self.format.decode(self._raw(lambda: masker.batches(rows, masks, background_rows), purpose))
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
        self.dispatcher.meter.answered(TRACE_CALLS)
        return self.format.decode(self.adapter.raw_output(reply, None, 1))

    def made(self, batches: Build) -> Predictions:
        """For other inputs that tellwhy made, as when an overview pastes a pattern."""
        try:
            return self.format.decode(self._raw(batches, Purpose()))
        except ModelFailure as failure:
            raise ModelFailure(
                f"The model failed on an input that tellwhy made: {failure.message}"
            ) from failure.__cause__

    def _raw(self, batches: Build, purpose: Purpose) -> RawOutput:
        raw = self.dispatcher.send(batches, self.processes, purpose)
        self.calls += len(raw.values)
        return raw


def _first_failing(
    items: np.ndarray, ask: Callable[[np.ndarray], Any], failure: ModelFailure
) -> tuple[int | None, ModelFailure]:
    """By halving, the first item on which the model fails by itself. None where it fails only on several together."""
    while len(items) > 1 and failure.position is None:
        for half in np.array_split(items, 2):
            try:
                ask(half)
            except ModelFailure as narrower:
                items, failure = half, narrower
                break
        else:
            return None, failure
    return int(items[failure.position or 0]), failure
