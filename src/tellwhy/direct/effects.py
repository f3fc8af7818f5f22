"""Order-free effects on the model itself: Shapley values over the kept units, and the strongest units against."""

import numpy as np

from tellwhy.core.shapley import EXACT_UP_TO, AllSubsets, Permutations
from tellwhy.direct.oracle import Queries, Row

_AGAINST = 3
_LEAST_BACKGROUND_ROWS = 16
"""Every subset is tried only where that leaves this many background rows for each."""


def shapley(row: Row, kept: np.ndarray, background_rows: np.ndarray, calls: int) -> Queries[tuple[np.ndarray, float]]:
    """The effect of each kept unit, and the base: together, the mean output with the evidence kept.

    With too many subsets, it walks random orders and their reverses, each pair under a background row of its own. Where
    not even one walk fits in ``calls``, neighbours in an order step together and share their effect.
    """
    units = np.flatnonzero(kept)
    count, effects = len(units), np.zeros(row.count)
    if not count or (count <= EXACT_UP_TO and 2**count * min(_LEAST_BACKGROUND_ROWS, len(background_rows)) <= calls):
        subsets = AllSubsets(count)
        masks = np.zeros((2**count, row.count), bool)
        masks[:, units] = subsets.masks
        values = (yield from row.ask(masks, background_rows[: min(64, max(1, calls >> count))])).output.mean(1)
        effects[units] = subsets.effects(values)
        return effects, float(values[0])
    steps = min(count, max(1, calls // 2 - 1))
    pairs = max(1, calls // (2 * (steps + 1)))
    orders = Permutations.draw(count, pairs, row.rng, steps)
    masks = np.zeros((2 * pairs * orders.length, row.count), bool)
    masks[:, units] = orders.masks
    values = (yield from row.pairs(masks, np.tile(np.resize(background_rows, pairs), 2).repeat(orders.length))).output
    effects[units] = orders.effects(values)
    return effects, float(values[:: orders.length].mean())


def against(
    row: Row, kept: np.ndarray, estimates: np.ndarray, background_rows: np.ndarray, calls: int, *, is_value: bool
) -> Queries[dict[int, float]]:
    """The units outside the evidence that pull hardest the other way, hardest first.

    An effect here is the mean of what the unit adds to nothing, and of what it adds to everything else.
    """
    background_rows = background_rows[: max(1, calls // (2 * _AGAINST + 4))]
    nothing = np.zeros(row.count, bool)
    empty = float((yield from row.ask(nothing, background_rows)).output.mean())
    whole = float((yield from row.ask(~nothing, background_rows[:1])).output.mean())
    way = -1 if is_value and whole < empty else 1
    units = np.flatnonzero(~kept & (way * estimates < 0))
    units = units[np.argsort(way * estimates[units], kind="stable")[: _AGAINST + (len(background_rows) > 1)]]
    alone = units[:, None] == np.arange(row.count)
    first, last = (yield from row.ask(np.vstack([alone, ~alone]), background_rows)).output.mean(1).reshape(2, -1)
    effects = (first - empty + whole - last) / 2
    noise = 1e-3 * abs(whole - empty) + 1e-5 * abs(whole)
    order = np.argsort(way * effects, kind="stable")[:_AGAINST]
    return {int(units[at]): float(effects[at]) for at in order if way * effects[at] < -noise}
