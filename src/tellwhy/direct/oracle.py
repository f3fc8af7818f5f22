"""Queries a model about rows with units filled in.

The work on one row is a generator that yields questions and is sent their outcomes. So it reads as if the row were
alone, while ``Oracle.run`` puts many rows' questions to the model in one call.
"""

from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from tellwhy.adapters.base import Tracer
from tellwhy.adapters.caller import TRACE_CALLS, ModelCaller
from tellwhy.adapters.masker import Masker
from tellwhy.adapters.outputs import Predictions
from tellwhy.direct.scores import Outcome, Score, score_of
from tellwhy.options import DirectOptions


class Question(NamedTuple):
    masks: np.ndarray
    background_rows: np.ndarray
    row: int | None = None
    """Which of the oracle's rows it is about, where one generator works on several."""


T = TypeVar("T")
Queries = Generator[Question, Outcome, T]


class Oracle:
    """Answers questions about a masker's rows. ``own`` is the model's prediction for each row as it is."""

    def __init__(self, caller: ModelCaller, masker: Masker, own: Predictions, score: Score) -> None:
        self.caller, self.masker, self.own, self.score = caller, masker, own, score

    @classmethod
    def of(cls, caller: ModelCaller, masker: Masker, options: DirectOptions) -> Self:
        rows = np.arange(len(masker.inputs))
        runs = np.split(rows, rows[1:]) if masker.effort.together == caller.dispatcher.workers == 1 else [rows]
        own = Predictions(*map(np.concatenate, zip(*(caller.own(masker, run) for run in runs), strict=True)))
        return cls(caller, masker, own, score_of(caller.format, own, options))

    def ask(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Outcome:
        return self.score(rows, self.caller.perturbed(self.masker, rows, masks, background_rows))

    def run(self, rows: list[int], start: Callable[[int], Queries[T]]) -> list[T]:
        """Drive a generator for each row to its result."""
        work = {row: start(row) for row in rows}
        results: dict[int, T] = {}
        outcomes: dict[int, Outcome | None] = dict.fromkeys(work)
        while True:
            questions = {}
            for row, outcome in outcomes.items():
                try:
                    questions[row] = next(work[row]) if outcome is None else work[row].send(outcome)
                except StopIteration as finished:
                    results[row] = finished.value
            if not questions:
                return [results[row] for row in rows]
            sizes = [len(question.masks) for question in questions.values()]
            masks, others, _ = zip(*questions.values(), strict=True)
            asking = [row if question.row is None else question.row for row, question in questions.items()]
            if len({some.ndim for some in others}) > 1:  # Some name a background row for each unit, so all must.
                others = tuple(
                    some if some.ndim > 1 else np.broadcast_to(some[:, None], mask.shape)
                    for mask, some in zip(masks, others, strict=True)
                )
            if len(widths := {mask.shape[1] for mask in masks}) > 1:  # Texts and signals differ in length.
                masks = tuple(np.pad(mask, ((0, 0), (0, max(widths) - mask.shape[1]))) for mask in masks)
            margin, output = self.ask(np.repeat(asking, sizes), np.concatenate(masks), np.concatenate(others))
            ends = np.cumsum(sizes).tolist()
            outcomes = {
                row: Outcome(margin[end - size : end], output[end - size : end])
                for row, size, end in zip(questions, sizes, ends, strict=True)
            }


class OutOfCalls(Exception):
    """A question would take a row over its limit."""


class Row:
    """One row's questions, over its sets of tied units, and within its limit of calls."""

    def __init__(self, oracle: Oracle, number: int, seed: Sequence[int], calls: int) -> None:
        self.oracle, self.number, self.rng = oracle, number, np.random.default_rng(seed)
        self.masker = masker = oracle.masker
        self.count = masker.count(number) if masker.ties is None else int(masker.ties.max()) + 1
        self.spent, self.limit = 1, calls
        self._known: dict[tuple[bytes, int], tuple[float, float]] = {}
        self.paid: set[tuple[bytes, int]] = set()
        """The inputs that cost nothing more. Searches that share their inputs share this."""

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def units(self, masks: np.ndarray) -> np.ndarray:
        return masks if self.masker.ties is None else masks[..., self.masker.ties]

    def pairs(self, masks: np.ndarray, background_rows: np.ndarray) -> Queries[Outcome]:
        """[n] outcomes, of each mask with its own background row, or for a table with one for each unit.

        Except in a table, which has too many, an input that was asked about before costs nothing.
        """
        if self.masker.units.scalar:
            return (yield from self._ask(masks, background_rows))
        keys = [(mask.tobytes(), fill) for mask, fill in zip(masks, background_rows.tolist(), strict=True)]
        new = {
            key: at
            for at, key in enumerate(keys)
            if key not in self._known and not self.masker.is_whole(masks[at], key[1])
        }
        free = len(self.paid & new.keys())
        outcome = yield from self._ask(masks[list(new.values())], background_rows[list(new.values())], free)
        self.paid.update(new)
        self._known |= zip(new, zip(*outcome, strict=True), strict=True)
        return Outcome(*np.array([self._known.get(key, self.own) for key in keys]).reshape(-1, 2).T)

    def trace(self, tracer: Tracer, mask: np.ndarray, fill: int) -> np.ndarray | None:
        """[units] how much each supports the decision in one input, by gradients. Its outcome is remembered."""
        if self.left < TRACE_CALLS:
            raise OutOfCalls
        caller, score, rows = self.oracle.caller, self.oracle.score, np.array([self.number])

        def made(kept: np.ndarray) -> Any:
            return next(iter(self.masker.batches(rows, kept[None], np.array([fill]))))

        if (predictions := caller.traced(tracer, made(mask))) is None:
            return None
        self.spent += TRACE_CALLS
        outcome = self._single(score(rows, predictions))
        if mask.all() and not np.isclose(outcome[1], self.own[1], 0.02, 0.02):  # Then it ran something else.
            return None
        self._known.setdefault((mask.tobytes(), fill), outcome)
        values = tracer.backward(score.direction(self.number, predictions.values[0]), lambda: made(np.zeros_like(mask)))
        return None if values is None else self.masker.by_unit(self.number, mask, values)

    @cached_property
    def own(self) -> tuple[float, float]:
        """The margin and the output of the row as it is."""
        rows = np.array([self.number])
        return self._single(self.oracle.score(rows, Predictions(*(part[rows] for part in self.oracle.own))))

    @staticmethod
    def _single(outcome: Outcome) -> tuple[float, float]:
        return float(outcome.margin[0]), float(outcome.output[0])

    def outcome(self, mask: np.ndarray, fill: int) -> Queries[tuple[float, float]]:
        """The margin and the output of one input."""
        return self._single((yield from self.pairs(mask[None], np.array([fill]))))

    def ask(self, masks: np.ndarray, background_rows: np.ndarray) -> Queries[Outcome]:
        """[masks, background rows] outcomes."""
        masks = masks if masks.ndim == 2 else masks[None]
        margin, output = yield from self.pairs(
            masks.repeat(len(background_rows), 0), background_rows[None].repeat(len(masks), 0).ravel()
        )
        return Outcome(
            margin.reshape(len(masks), len(background_rows)), output.reshape(len(masks), len(background_rows))
        )

    def _ask(self, masks: np.ndarray, background_rows: np.ndarray, free: int = 0) -> Queries[Outcome]:
        if not len(masks):
            return Outcome(np.zeros(0), np.zeros(0))
        if len(masks) - free > max(0, self.left):
            raise OutOfCalls
        self.spent += len(masks) - free
        others = self.units(background_rows) if background_rows.ndim > 1 else background_rows
        return (yield Question(self.units(masks), others, self.number))
