"""Choosing how far to widen each kept column. Both searches use this, and differ only in how they run trials.

A *survey* moves one kept column over all its values, and so estimates the *risk* of each *piece* of them: how often the
decision would be lost there. Risks of different columns roughly multiply, as do their shares of the background. So at a
given price of coverage, each column can choose its best run of pieces by itself. Each price is a *level*, and real
trials then find the highest level at which the whole rule still holds. At level 0 every column keeps its own value.

A *place* is a position in a column's sorted background values, which ``conditions.ColumnValues`` describes.
"""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import inner, uncounted
from tellwhy.direct.tables.conditions import MOST_PARTS

_PRICES = (0.02, 0.2, 0.4, 0.65, 1.0, 1.5, 2.5)
LEVELS = len(_PRICES) + 1
_WORST_PIECE = 0.15
"""No piece of a range may be this much riskier than the row's own value, however little of the background it has."""
_LEAST_RISK = 0.01
"""It is added to every risk, so that a column is not narrowed to avoid what hardly ever happens."""
_OPEN_END, _UNROUND_END = 0.08, -0.15
"""What an end is worth to a reader, on the scale of the logarithm of risk."""
_TAIL = 0.05
_STEPS = 16
_LOGISTIC = 1 / (1 + np.exp(np.arange(0.5 - 10 * _STEPS, 10 * _STEPS) / _STEPS))
"""A table of the function, which is quicker than working it out."""
_NOISE = 0.03
"""The narrowest ranges are taken even if they hold this much less often than the aim."""


class Choices(NamedTuple):
    """For each of some columns, its pieces and the run of them that each level takes."""

    pieces: np.ndarray  # [columns, pieces, 2]: the first place, and the one after the last.
    risks: np.ndarray  # [columns, pieces]
    runs: np.ndarray  # [columns, LEVELS, 2]: the first piece, and the one after the last.
    worth: np.ndarray  # [LEVELS], which is working space.


def new_choices(columns: int) -> Choices:
    pieces = MOST_PARTS + 2
    return Choices(
        np.zeros((columns, pieces, 2), np.intp),
        np.zeros((columns, pieces)),
        np.zeros((columns, LEVELS, 2), np.intp),
        np.zeros(LEVELS),
    )


@inner
def _quantile(values: np.ndarray, share: float) -> float:
    """Approximately, by halving the values' range."""
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    for _ in range(12):
        middle, below = np.float32((low + high) / 2), 0
        for at in range(len(values)):
            below += values[at] <= middle
        low, high = (low, middle) if below > share * len(values) else (middle, high)
    return np.float64(high)


@uncounted
def fit_margins(margins: np.ndarray) -> tuple[float, float]:
    """Return the centre and scale of a logistic distribution that has these margins' median and lower tail."""
    centre = _quantile(margins, 0.5)
    return centre, max((centre - _quantile(margins, _TAIL)) / np.log(1 / _TAIL - 1), 1e-3 * abs(centre), 1e-300)


@inner
def _risk(change: float, fit: tuple[float, float]) -> float:
    place = (fit[0] + change) / fit[1] * _STEPS + len(_LOGISTIC) / 2
    return _LOGISTIC[np.uint64(min(max(place, 0.0), len(_LOGISTIC) - 1.0))]


@uncounted
def choose_ranges(
    choices: Choices,
    column: int,
    edges: np.ndarray,
    ordered: bool,
    own: tuple[int, int],
    places: np.ndarray,
    changes: np.ndarray,
    fit: tuple[float, float],
) -> None:
    """Fill in one column's choices.

    ``own`` bounds the places of the row's own value. The survey drew the ``places``, which are in rising order, and
    they moved the margins by ``changes``.
    """
    pieces, risks, usual = choices.pieces[column], choices.risks[column], _risk(0.0, fit)
    centre = _add_pieces(pieces, 0, edges, 0, own[0])
    pieces[centre, 0], pieces[centre, 1] = own
    count, trial = _add_pieces(pieces, centre + 1, edges, own[1], edges[-1]), 0
    for piece in range(count):
        total, first = 0.0, trial
        while trial < len(places) and places[trial] < pieces[piece, 1]:
            total, trial = total + _risk(changes[trial], fit), trial + 1
        risks[piece] = usual if piece == centre else total / (trial - first) if trial > first else np.nan
    for piece in range(count):
        if np.isnan(
            risks[piece]
        ):  # The survey missed it. It is a sliver beside the row's own value, or a rare category.
            risks[piece] = usual if ordered and abs(piece - centre) == 1 else 1.0
    if not ordered:
        risks[centre] = -1.0
        _sort_by_risk(pieces, risks[:count])
        centre, risks[0] = 0, usual
    _choose_runs(choices, column, count, centre, edges, ordered)


@inner
def _add_pieces(pieces: np.ndarray, count: int, edges: np.ndarray, start: int, stop: int) -> int:
    """Append what lies between ``start`` and ``stop`` of each part, and return the new count."""
    for part in range(len(edges) - 1):
        if max(edges[part], start) < min(edges[part + 1], stop):
            pieces[count, 0], pieces[count, 1] = max(edges[part], start), min(edges[part + 1], stop)
            count += 1
    return count


@inner
def _sort_by_risk(pieces: np.ndarray, risks: np.ndarray) -> None:
    for last in range(1, len(risks)):
        for at in range(last, 0, -1):
            if risks[at - 1] <= risks[at]:
                break
            risks[at - 1], risks[at] = risks[at], risks[at - 1]
            for end in range(2):
                pieces[at - 1, end], pieces[at, end] = pieces[at, end], pieces[at - 1, end]


@inner
def _worth_of_end(place: int, edges: np.ndarray) -> float:
    if place == 0 or place == edges[-1]:
        return _OPEN_END
    worth = _UNROUND_END
    for edge in edges:
        worth = 0.0 if edge == place else worth
    return worth


@inner
def _choose_runs(choices: Choices, column: int, count: int, centre: int, edges: np.ndarray, ordered: bool) -> None:
    """Try every run around the row's own piece, except that of all the pieces, which would be no condition at all."""
    pieces, risks, runs = choices.pieces[column], choices.risks[column], choices.runs[column]
    runs[:] = 0
    choices.worth[:] = -np.inf
    worst, size_below, risk_below = risks[centre] + _WORST_PIECE, 1.0, risks[centre]
    for first in range(centre, -1, -1):
        if risks[first] > worst:
            break
        size, risk = size_below, risk_below
        for last in range(first, count):
            if risks[last] > worst or (last - first == count - 1 and last > first):
                break
            if first < last < centre:
                continue
            if last == first or last > centre:
                size += pieces[last, 1] - pieces[last, 0]
                risk += (pieces[last, 1] - pieces[last, 0]) * risks[last]
            if last == first:
                size_below, risk_below = size, risk
            if last < centre:
                continue
            ends = _worth_of_end(pieces[first, 0], edges) + _worth_of_end(pieces[last, 1], edges) if ordered else 0.0
            coverage, cost = np.log(size), np.log(risk / size + _LEAST_RISK) - ends
            for level in range(1, LEVELS):
                worth = _PRICES[level - 1] * coverage - cost
                if worth > choices.worth[level]:
                    choices.worth[level], runs[level, 0], runs[level, 1] = worth, first, last + 1


@uncounted
def draw_rows(
    choices: Choices, column: int, level: int, order: np.ndarray, turns: np.ndarray, rows: np.ndarray
) -> bool:
    """Fill ``rows`` with background rows, evenly over a level's pieces. Return False if those have none.

    ``order`` has the background row at each place, and ``turns`` is a random order of the trials.
    """
    pieces, (piece, stop), total = choices.pieces[column], choices.runs[column, level], 0
    for at in range(piece, stop):
        total += pieces[at, 1] - pieces[at, 0]
    if not total:
        return False
    skipped, step = pieces[piece, 0], total / len(turns)
    for turn in range(len(turns)):
        drawn = int((turn + (turns[0] + 0.5) / len(turns)) * step)
        while drawn + skipped >= pieces[piece, 1]:
            skipped, piece = skipped + pieces[piece + 1, 0] - pieces[piece, 1], piece + 1
        rows[turns[turn]] = order[drawn + skipped]
    return True


@uncounted
def selection(choices: Choices, column: int, level: int, keys: np.ndarray, ordered: bool) -> tuple[int, int]:
    """Return a level's choice as ``ColumnValues.condition`` takes it."""
    pieces, (first, stop) = choices.pieces[column], choices.runs[column, level]
    if ordered and first < stop:
        return pieces[first, 0], pieces[stop - 1, 1]
    others = 0
    for piece in range(first + 1, stop):
        others |= 1 << int(keys[pieces[piece, 0]])
    return others, 0


@uncounted
def narrow_levels(low: int, high: int, holds: float, aim: float) -> tuple[int, int]:
    """One step of the bisection between a level that holds and one that does not, after trying the one between them."""
    level = (low + high) // 2
    return (level, high) if holds >= aim - _NOISE * (level == 1) - 1e-9 else (low, level)


@uncounted
def aim_of_rule(holds: float, goal: float) -> float:
    """How often a rule must hold in the search, where the row's own values hold that often."""
    return min(holds, goal + 0.2 * (1 - goal))
