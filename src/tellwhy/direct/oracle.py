"""Queries a model about rows with units filled in.

The work on one row is a generator that yields questions and is sent their outcomes. So it reads as if the row were
alone, while ``Oracle.run`` puts many rows' questions to the model in one call.
"""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np

from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.masker import Masker
from tellwhy.adapters.outputs import Predictions
from tellwhy.direct.scores import Outcome, Score, score_of


class Question(NamedTuple):
    masks: np.ndarray
    background_rows: np.ndarray


T = TypeVar("T")
Queries = Generator[Question, Outcome, T]


class Oracle:
    """Answers questions about a masker's rows. ``own`` is the model's prediction for each row as it is."""

    def __init__(self, caller: ModelCaller, masker: Masker, own: Predictions, score: Score) -> None:
        self.caller, self.masker, self.own, self.score = caller, masker, own, score

    @classmethod
    def of(cls, caller: ModelCaller, masker: Masker, tolerance: str | None) -> Self:
        rows = np.arange(len(masker.inputs))
        runs = np.split(rows, rows[1:]) if masker.effort.together == caller.dispatcher.workers == 1 else [rows]
        own = Predictions(*map(np.concatenate, zip(*(caller.own(masker, run) for run in runs), strict=True)))
        return cls(caller, masker, own, score_of(caller.format, own, tolerance))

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
            masks, others = zip(*questions.values(), strict=True)
            if len({some.ndim for some in others}) > 1:  # Some name a background row for each unit, so all must.
                others = tuple(
                    some if some.ndim > 1 else np.broadcast_to(some[:, None], mask.shape)
                    for mask, some in zip(masks, others, strict=True)
                )
            if len(widths := {mask.shape[1] for mask in masks}) > 1:  # Texts and signals differ in length.
                masks = tuple(np.pad(mask, ((0, 0), (0, max(widths) - mask.shape[1]))) for mask in masks)
            margin, output = self.ask(np.repeat(list(questions), sizes), np.concatenate(masks), np.concatenate(others))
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
        self._known: dict[bytes, tuple[float, float]] = {}

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def units(self, masks: np.ndarray) -> np.ndarray:
        return masks if self.masker.ties is None else masks[..., self.masker.ties]

    def slopes(self, masks: np.ndarray, background_rows: np.ndarray) -> np.ndarray | None:
        """[n, units] gradients towards the row's decision, where the model has any."""
        chances, decided = (part[self.number] for part in self.oracle.own)
        if len(chances) < 2:
            return None
        rivals = np.where(np.arange(len(chances)) == decided, 0, chances.clip(1e-30))
        self.spent += len(masks)
        return self.masker.slopes(self.number, masks, background_rows, np.where(rivals > 0, -rivals / rivals.sum(), 1))

    def pairs(self, masks: np.ndarray, background_rows: np.ndarray) -> Queries[Outcome]:
        """[n] outcomes, of each mask with its own background row, or with one for each unit."""
        if not self.masker.background_size:
            return (yield from self._remembered(masks))
        return (yield from self._ask(masks, background_rows))

    def ask(self, masks: np.ndarray, background_rows: np.ndarray) -> Queries[Outcome]:
        """[masks, background rows] outcomes."""
        masks = masks if masks.ndim == 2 else masks[None]
        margin, output = yield from self.pairs(
            masks.repeat(len(background_rows), 0), background_rows[None].repeat(len(masks), 0).ravel()
        )
        return Outcome(
            margin.reshape(len(masks), len(background_rows)), output.reshape(len(masks), len(background_rows))
        )

    def _ask(self, masks: np.ndarray, background_rows: np.ndarray) -> Queries[Outcome]:
        if not len(masks):
            return Outcome(np.zeros(0), np.zeros(0))
        if len(masks) > self.left:
            raise OutOfCalls
        self.spent += len(masks)
        return (
            yield Question(
                self.units(masks), self.units(background_rows) if background_rows.ndim > 1 else background_rows
            )
        )

    def _remembered(self, masks: np.ndarray) -> Queries[Outcome]:
        """With no background a mask has one outcome, and is asked about once."""
        keys = [mask.tobytes() for mask in masks]
        new = {key: at for at, key in enumerate(keys) if key not in self._known}
        outcome = yield from self._ask(masks[list(new.values())], np.full(len(new), -1))
        self._known |= zip(new, zip(*outcome, strict=True), strict=True)
        return Outcome(*np.array([self._known[key] for key in keys]).reshape(-1, 2).T)
