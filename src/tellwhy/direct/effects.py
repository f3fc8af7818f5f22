"""Order-free effects on the model itself: Shapley values over the kept units, and the strongest units against."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from tellwhy.core.shapley import EXACT_UP_TO, AllSubsets, Permutations
from tellwhy.direct.oracle import OutOfCalls, Queries, Row

_AGAINST = 3
_LEAST_AGAINST = 0.05
"""Of what the whole input adds to nothing. A smaller effect may be only the noise of the fill."""
_LEAST_BACKGROUND_ROWS = 16
"""Every subset is tried only where that leaves this many background rows for each."""


def mask_of(row: Row, pieces: Iterable[np.ndarray]) -> np.ndarray:
    """A piece of evidence is the positions of some units."""
    mask = np.zeros(row.count, bool)
    for piece in pieces:
        mask[piece] = True
    return mask


def shapley(
    row: Row, pieces: list[np.ndarray], background_rows: np.ndarray, calls: int
) -> Queries[tuple[np.ndarray, float]]:
    """The effect of each piece, and the base: together, the mean output with the evidence kept.

    With too many subsets, it walks random orders and their reverses, each pair under a background row of its own. Where
    the row has no calls left for even one, no piece is valued by itself, and the effects are NaN.
    """
    count, members = (
        len(pieces),
        np.array([mask_of(row, [piece]) for piece in pieces], bool).reshape(len(pieces), row.count),
    )
    with suppress(OutOfCalls):
        if count < 2 or (
            count <= EXACT_UP_TO and 2**count * min(_LEAST_BACKGROUND_ROWS, len(background_rows)) <= calls
        ):
            subsets = AllSubsets(count)
            some = background_rows[: min(64, max(1, calls >> count))]
            values = (yield from row.ask(subsets.masks @ members, some)).output.mean(1)
            return subsets.effects(values), float(values[0])
        if 2 * (count - 1) <= row.left:
            pairs = max(1, calls // (2 * (count + 1)))
            orders = Permutations.draw(count, pairs, row.rng)
            others = np.tile(np.resize(background_rows, pairs), 2).repeat(orders.length)
            values = (yield from row.pairs(orders.masks @ members, others)).output
            return orders.effects(values), float(values[:: orders.length].mean())
    return np.full(count, np.nan), (yield from row.outcome(mask_of(row, []), int(background_rows[0])))[1]


def against(
    row: Row, kept: np.ndarray, estimates: np.ndarray, background_rows: np.ndarray, calls: int
) -> Queries[list[tuple[np.ndarray, float]]]:
    """The units outside the evidence that pull hardest the other way, hardest first.

    An effect here is the mean of what the unit adds to nothing, and of what it adds to everything else.
    """
    background_rows = background_rows[: max(1, calls // (2 * _AGAINST + 4))]
    nothing = np.zeros(row.count, bool)
    empty = float((yield from row.ask(nothing, background_rows)).output.mean())
    whole = float((yield from row.ask(~nothing, background_rows[:1])).output.mean())
    way = -1 if row.oracle.caller.format.regression and whole < empty else 1
    units = np.flatnonzero(~kept & (way * estimates < 0))
    units = units[np.argsort(way * estimates[units], kind="stable")[: _AGAINST + (len(background_rows) > 1)]]
    alone = units[:, None] == np.arange(row.count)
    first, last = (yield from row.ask(np.vstack([alone, ~alone]), background_rows)).output.mean(1).reshape(2, -1)
    effects = (first - empty + whole - last) / 2
    noise = _LEAST_AGAINST * abs(whole - empty) + 1e-5 * abs(whole)
    order = np.argsort(way * effects, kind="stable")[:_AGAINST]
    return [(units[[at]], float(effects[at])) for at in order if way * effects[at] < -noise]
