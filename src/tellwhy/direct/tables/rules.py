"""From evidence to a rule, by calling the model: each kept value is widened for as long as the decision still holds.

A trial of a rule draws each of its columns from the background values that meet its condition, and takes the other
columns from one background row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tellwhy.direct.oracle import Queries, Row
from tellwhy.direct.tables.conditions import ColumnValues, Condition, roundest

_TRIALS = 128
_HARDEST = 40
"""A new value is tried only in the trials that are nearest to losing the decision."""
_MOST_CATEGORIES = 14
_WORST_PART = 0.12
"""No part of a range may hold this much less often than the goal, however little of the background it has."""
_OWN = -1


class Part(NamedTuple):
    """Some values that a condition could take in."""

    rows: np.ndarray
    """The background rows that have them."""
    reach: Any
    """Where the range would then end, or the category."""


class RuleSearch:
    def __init__(
        self, row: Row, kept: np.ndarray, conditions: dict[int, Condition], values: list[ColumnValues]
    ) -> None:
        """``conditions`` are of the row's own values, by group, in the order in which they may be widened."""
        self.row, self.kept, self.conditions, self.values = row, kept, dict(conditions), values
        self.pools = {group: np.zeros(0, np.intp) for group in conditions}
        """The background rows from which each column is drawn. With none, it keeps the row's own value."""

    def _ask(self, background_rows: np.ndarray, draws: dict[int, np.ndarray]) -> Queries[np.ndarray]:
        """[n] margins, where each drawn column comes from its own background row."""
        masks, sources = (
            np.tile(self.kept, (len(background_rows), 1)),
            np.tile(background_rows[:, None], len(self.kept)),
        )
        for group, drawn in draws.items():
            masks[:, group], sources[:, group] = drawn == _OWN, drawn.clip(0)
        return (yield from self.row.pairs(masks, sources)).margin

    def _draw(self, pool: np.ndarray, count: int) -> np.ndarray:
        """Evenly over the pool, in random order."""
        places = (self.row.rng.permutation(count) + self.row.rng.random(count)) / count
        return pool[(places * len(pool)).astype(np.intp)] if len(pool) else np.full(count, _OWN)

    def check(self, background_rows: np.ndarray) -> Queries[float]:
        draws = {group: self._draw(pool, len(background_rows)) for group, pool in self.pools.items()}
        return float(((yield from self._ask(background_rows, draws)) > 0).mean())

    def widen(self, background_rows: np.ndarray, goal: float) -> Queries[None]:
        trials, draws = background_rows[:_TRIALS], dict[int, np.ndarray]()
        margins = yield from self._ask(trials, draws)
        for group, column in zip(self.conditions, self.values, strict=True):
            condition, hardest = self.conditions[group], np.argsort(margins, kind="stable")[:_HARDEST]
            sides = _sides(column, condition)
            parts = [part for side in sides for part in side]
            tried = {other: np.tile(drawn[hardest], len(parts)) for other, drawn in draws.items()}
            tried[group] = np.concatenate([hardest[:0], *(self._draw(part.rows, len(hardest)) for part in parts)])
            failed = (yield from self._ask(np.tile(trials[hardest], len(parts)), tried)).reshape(
                len(parts), len(hardest)
            ) <= 0
            # Where most of the hardest trials fail, many of the others would too.
            rates = iter(1 - failed.sum(1) * (1 + 3 * failed.mean(1)) / len(trials))
            now = float((margins > 0).mean())
            chosen = _chosen(
                [[(next(rates), part) for part in side] for side in sides],
                now,
                len(column.rows_in(condition)),
                min(now, goal + 0.01),
                condition.categories is None,
            )
            wider = _extended(column, condition, chosen)
            drawn = self._draw(pool := column.rows_in(wider), len(trials))
            margins = yield from self._ask(trials, draws | {group: drawn})
            self.conditions[group], self.pools[group], draws[group] = wider, pool, drawn


def _sides(column: ColumnValues, own: Condition) -> list[list[Part]]:
    """The parts below a value and those above it, each from the nearest on; or the other categories."""
    if own.categories is not None:
        others = [
            Part(rows, category)
            for category, rows in column.by_category.items()
            if category not in own.categories and len(rows)
        ]
        return [others[:_MOST_CATEGORIES]]
    lows = [*column.cuts[column.cuts < own.low][::-1].tolist(), -math.inf]
    highs = [*column.cuts[column.cuts > own.high].tolist(), math.inf]
    starts, ends = column.sorted.searchsorted([own.low, *lows]), column.sorted.searchsorted([own.high, *highs], "right")
    below = [Part(column.order[start:end], low) for low, start, end in zip(lows, starts[1:], starts, strict=False)]
    above = [Part(column.order[start:end], high) for high, start, end in zip(highs, ends, ends[1:], strict=False)]
    return [[part for part in side if len(part.rows)] for side in (below, above)]


def _chosen(
    sides: list[list[tuple[float, Part]]], now: float, size: int, aim: float, ordered: bool
) -> list[list[Part]]:
    """The parts of each side to take in: the one that holds best each time, while the whole still meets the ``aim``."""
    waiting = [list(side) if ordered else sorted(side, key=lambda pair: -pair[0]) for side in sides]
    chosen: list[list[Part]] = [[] for _ in sides]
    held, size = now * max(1, size), max(1, size)
    while open_sides := [at for at, side in enumerate(waiting) if side]:
        at = max(open_sides, key=lambda at: waiting[at][0][0])
        rate, part = waiting[at].pop(0)
        if rate >= aim - _WORST_PART and held + rate * len(part.rows) >= (aim - 1e-9) * (size + len(part.rows)):
            held, size = held + rate * len(part.rows), size + len(part.rows)
            chosen[at].append(part)
        else:
            waiting[at].clear()
    return chosen


def _extended(column: ColumnValues, own: Condition, chosen: list[list[Part]]) -> Condition:
    if own.categories is not None:
        return Condition(categories=(*own.categories, *(part.reach for part in chosen[0])))
    low, high = (taken[-1].reach if taken else own.low for taken in chosen)
    return tidied(column, low, high)


def tidied(column: ColumnValues, low: float, high: float) -> Condition:
    """The same background values, between round ends. An end beyond which the background has no value is open."""
    start, end, values = column.sorted.searchsorted(low), column.sorted.searchsorted(high, "right"), column.sorted
    if not column.is_date and start > 0 and low % 1:
        low = roundest(max(np.nextafter(values[start - 1], np.inf), low - abs(low) / 100), low)
    if not column.is_date and end < len(values) and high % 1:
        high = roundest(high, min(np.nextafter(values[end], -np.inf), high + abs(high) / 100))
    return Condition(-math.inf if start == 0 else float(low), math.inf if end == len(values) else float(high))
