"""Order-free effects on the teacher itself: Shapley values over the kept units, and the strongest units against."""

import numpy as np

from tellwhy.core.shapley import EXACT_UP_TO, AllSubsets, Permutations
from tellwhy.direct.oracle import Asking, Row

_AGAINST = 3
_LEAST_DONORS = 16
"""Every subset is tried only where that leaves this many donors for each."""


def shapley(row: Row, kept: np.ndarray, donors: np.ndarray, calls: int) -> Asking[tuple[np.ndarray, float]]:
    """The effect of each kept unit, and the base: together, the mean level with the evidence kept.

    With too many subsets, it walks random orders and their reverses, each pair under a donor of its own. Where not even
    one walk fits in ``calls``, neighbours in an order step together and share their effect.
    """
    units = np.flatnonzero(kept)
    count, effects = len(units), np.zeros(row.count)
    if not count or (count <= EXACT_UP_TO and 2**count * min(_LEAST_DONORS, len(donors)) <= calls):
        subsets = AllSubsets(count)
        masks = np.zeros((2**count, row.count), bool)
        masks[:, units] = subsets.masks
        values = (yield from row.ask(masks, donors[: min(64, max(1, calls >> count))])).level.mean(1)
        effects[units] = subsets.effects(values)
        return effects, float(values[0])
    steps = min(count, max(1, calls // 2 - 1))
    pairs = max(1, calls // (2 * (steps + 1)))
    orders = Permutations.draw(count, pairs, row.rng, steps)
    masks = np.zeros((2 * pairs * orders.length, row.count), bool)
    masks[:, units] = orders.masks
    values = (yield from row.pairs(masks, np.tile(np.resize(donors, pairs), 2).repeat(orders.length))).level
    effects[units] = orders.effects(values)
    return effects, float(values[:: orders.length].mean())


def against(
    row: Row, kept: np.ndarray, lean: np.ndarray, donors: np.ndarray, calls: int, *, is_value: bool
) -> Asking[dict[int, float]]:
    """The units outside the evidence that pull hardest the other way, hardest first.

    An effect here is the mean of what the unit adds to nothing, and of what it adds to everything else.
    """
    donors = donors[: max(1, calls // (2 * _AGAINST + 4))]
    nothing = np.zeros(row.count, bool)
    empty = float((yield from row.ask(nothing, donors)).level.mean())
    whole = float((yield from row.ask(~nothing, donors[:1])).level.mean())
    way = -1 if is_value and whole < empty else 1
    units = np.flatnonzero(~kept & (way * lean < 0))
    units = units[np.argsort(way * lean[units], kind="stable")[: _AGAINST + (len(donors) > 1)]]
    alone = units[:, None] == np.arange(row.count)
    first, last = (yield from row.ask(np.vstack([alone, ~alone]), donors)).level.mean(1).reshape(2, -1)
    effects = (first - empty + whole - last) / 2
    noise = 1e-3 * abs(whole - empty) + 1e-5 * abs(whole)
    order = np.argsort(way * effects, kind="stable")[:_AGAINST]
    return {int(units[at]): float(effects[at]) for at in order if way * effects[at] < -noise}
