"""Asking a teacher about rows with units filled in.

The work on one row is a generator that yields questions and is sent their outcomes. So it reads as if the row were
alone, while ``Oracle.run`` puts many rows' questions to the teacher in one call.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

import numpy as np
import scipy

from tellwhy.adapters.reading import Reading, Reply
from tellwhy.core import InputError, Option
from tellwhy.modalities.masker import Masker

SURE = 1e-5
"""Probabilities are kept this far from 0 and 1, so that log-odds are finite."""
_TINY = 1e-9


class Question(NamedTuple):
    masks: np.ndarray
    donors: np.ndarray


class Outcome(NamedTuple):
    margin: np.ndarray
    """Above zero exactly where the row's decision holds, and the larger the more surely."""
    level: np.ndarray
    """The scale of effects: the log-odds of the row's decision, the value, or for bare labels 1 where it holds."""


T = TypeVar("T")
Asking = Generator[Question, Outcome, T]


class Oracle:
    def __init__(self, reading: Reading, fills: Masker, tolerance: str | None) -> None:
        self.reading, self.fills = reading, fills
        rows = np.arange(len(fills.inputs))
        runs = np.split(rows, rows[1:]) if fills.effort.together == 1 else [rows]
        replies = [reading.ask(fills.whole(run), whole=True) for run in runs]
        self.own = Reply(*map(np.concatenate, zip(*replies, strict=True)))
        """The teacher's answers for the rows as they are."""
        self.tolerances = self._tolerances(tolerance) if reading.regression else None

    def _tolerances(self, given: str | None) -> np.ndarray:
        values = self.own.values[:, 0]
        if given is not None:
            amount = float(given.removesuffix("%"))
            return np.abs(values) * amount / 100 if given.endswith("%") else np.full(len(values), amount)
        if not self.reading.spread:
            raise InputError(
                "The model's values have no spread from which to say how far one may move. Give "
                f"{Option('tolerance')}, or more rows as {Option('background')}."
            )
        return np.full(len(values), float(f"{self.reading.spread / 2:.2g}"))

    def reply(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Reply:
        return self.reading.ask(self.fills.batches(rows, masks, donors))

    def ask(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Outcome:
        values, decided = self.reply(rows, masks, donors)
        if self.tolerances is not None:
            own = self.own.values[rows, 0]
            slack = self.tolerances[rows] + 1e-6 * np.abs(own) + _TINY  # Beyond what a batch's rounding moves it.
            return Outcome(slack - np.abs(values[:, 0] - own), values[:, 0])
        own = self.own.decided[rows]
        sign = np.where(decided == own, 1.0, -1.0)
        if self.reading.labels_only:
            return Outcome(sign, (sign + 1) / 2)
        at = np.arange(len(rows)), own
        chance = values[at].clip(SURE, 1 - SURE)
        level = np.log(chance / (1 - chance))
        if values.shape[1] == 2:
            lead = level - scipy.special.logit(self.reading.line) * (2 * own - 1)
        else:
            values[at] = 0
            lead = np.log(chance / values.max(1).clip(SURE))
        return Outcome(sign * (np.abs(lead) + _TINY), level)

    def run(self, rows: list[int], start: Callable[[int], Asking[T]]) -> list[T]:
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
            masks, donors = map(np.concatenate, zip(*questions.values(), strict=True))
            margin, level = self.ask(np.repeat(list(questions), sizes), masks, donors)
            ends = np.cumsum(sizes).tolist()
            outcomes = {
                row: Outcome(margin[end - size : end], level[end - size : end])
                for row, size, end in zip(questions, sizes, ends, strict=True)
            }


class OutOfCalls(Exception):
    """A question would take a row over its limit."""


class Row:
    """One row's questions, over its sets of tied units, and within its limit of calls."""

    def __init__(self, oracle: Oracle, number: int, seed: tuple[int, int], calls: int) -> None:
        self.oracle, self.number, self.rng = oracle, number, np.random.default_rng(seed)
        self.fills = fills = oracle.fills
        self.count = fills.count(number) if fills.ties is None else int(fills.ties.max()) + 1
        self.spent, self.limit = 1, calls
        self._known: dict[bytes, tuple[float, float]] = {}

    @property
    def left(self) -> int:
        return self.limit - self.spent

    def units(self, masks: np.ndarray) -> np.ndarray:
        return masks if self.fills.ties is None else masks[..., self.fills.ties]

    def slopes(self, masks: np.ndarray, donors: np.ndarray) -> np.ndarray | None:
        """[n, units] gradients towards the row's decision, where the teacher has any."""
        chances, decided = (part[self.number] for part in self.oracle.own)
        if len(chances) < 2:
            return None
        rivals = np.where(np.arange(len(chances)) == decided, 0, chances.clip(1e-30))
        self.spent += len(masks)
        return self.fills.slopes(self.number, masks, donors, np.where(rivals > 0, -rivals / rivals.sum(), 1))

    def pairs(self, masks: np.ndarray, donors: np.ndarray) -> Asking[Outcome]:
        """[n] outcomes, of each mask with its own donor."""
        if not self.fills.donors:
            return (yield from self._remembered(masks))
        return (yield from self._ask(masks, donors))

    def ask(self, masks: np.ndarray, donors: np.ndarray) -> Asking[Outcome]:
        """[masks, donors] outcomes."""
        masks = masks if masks.ndim == 2 else masks[None]
        margin, level = yield from self.pairs(masks.repeat(len(donors), 0), donors[None].repeat(len(masks), 0).ravel())
        return Outcome(margin.reshape(len(masks), len(donors)), level.reshape(len(masks), len(donors)))

    def _ask(self, masks: np.ndarray, donors: np.ndarray) -> Asking[Outcome]:
        if not len(masks):
            return Outcome(np.zeros(0), np.zeros(0))
        if len(masks) > self.left:
            raise OutOfCalls
        self.spent += len(masks)
        return (yield Question(self.units(masks), donors))

    def _remembered(self, masks: np.ndarray) -> Asking[Outcome]:
        """With no background a mask has one outcome, and is asked about once."""
        keys = [mask.tobytes() for mask in masks]
        new = {key: at for at, key in enumerate(keys) if key not in self._known}
        outcome = yield from self._ask(masks[list(new.values())], np.full(len(new), -1))
        self._known |= zip(new, zip(*outcome, strict=True), strict=True)
        return Outcome(*np.array([self._known[key] for key in keys]).reshape(-1, 2).T)
