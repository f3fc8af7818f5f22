"""Which players to keep, so that a row's decision holds when the others come from background rows.

The background is dealt into *blocks* of up to 256 rows. The first guides the search, and later ones check it. A
*margin* is above zero in a trial exactly where the decision holds.
"""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import inner, step, summing
from tellwhy.direct.tables.compiled.bits import TRIALS
from tellwhy.direct.tables.compiled.layout import Layout
from tellwhy.direct.tables.compiled.trials import CURRENT, OTHER, OWN, Trials, copy_player, evaluate

_HEAD_START = 1.5
"""The search starts from the players whose support makes up this many times what the average trial lacks."""
_CANDIDATES = 16
_ADDED_AT_ONCE = 2
"""Players are added on the assumption that their changes add up. After this many, the changes are measured again."""
_SOFTNESS = 0.5
"""A trial is at risk until its margin is this many standard deviations of the margins."""
_BEYOND_RISK = 0.3
"""How much a step counts that leaves a trial still failing."""
_CLEARLY_NEEDED = 0.02
"""A player without which the decision holds this much too seldom is not tried in further blocks."""
_BEYOND_CEILING = 2
"""Where a ceiling stops the search, it adds this many more players, and then drops those that it misses least."""


class Blocks(NamedTuple):
    tables: np.ndarray  # [blocks, lines, WORDS]
    sizes: np.ndarray  # How many of each block's trials count.
    for_a_check: int  # How many blocks one check uses.


class Decision(NamedTuple):
    """What must hold for one row, in the units of the sums."""

    winner: int
    limits: np.ndarray
    """With one output, the bounds that it must stay between. With more, by how much the winner must exceed each."""
    is_close: bool
    """Whether the row's own margin is so small that the search too needs exact sums."""


class Search(NamedTuple):
    """One thread's working space."""

    layout: Layout
    blocks: Blocks
    trials: Trials
    kept: np.ndarray  # [players]
    priority: np.ndarray  # [players]
    held_without: np.ndarray  # [players]
    margins: np.ndarray  # [2, TRIALS]: of the current trials, and with one player changed.


@inner
def exactly(decision: Decision) -> Decision:
    """Return the decision as a check takes it."""
    return Decision(decision.winner, decision.limits, np.bool_(True))  # type: ignore[arg-type]


@step
def total(flags: np.ndarray) -> int:
    """Count the flags that are set. NumPy's own functions would take far longer to compile."""
    count = 0
    for flag in flags:
        count += flag
    return count


@inner
def find_margins(sums: np.ndarray, player: int, decision: Decision, margins: np.ndarray) -> None:
    """Fill in the margins of the current trials with this player's change, or with none if it is -1."""
    now, change, used = sums[-1], sums[player], np.int32(player >= 0)
    winner, limits, _ = decision
    if len(now) == 1:
        low, high = limits[0], limits[1]
        for trial in range(TRIALS):
            output = now[0, trial] + used * change[0, trial]
            margins[trial] = min(np.int32(output - low), np.int32(high - output))
        return
    for trial in range(TRIALS):
        margins[trial] = np.inf
    for rival, limit in enumerate(limits):
        if rival != winner:
            for trial in range(TRIALS):
                lead = now[winner, trial] - now[rival, trial] + used * (change[winner, trial] - change[rival, trial])
                margins[trial] = min(margins[trial], np.float32(np.int32(lead - limit)))


@step
def count_held(sums: np.ndarray, player: int, decision: Decision, margins: np.ndarray, size: int) -> int:
    """Fill in the margins as ``find_margins`` does, and count those above zero."""
    find_margins(sums, player, decision, margins)
    held = 0
    for trial in range(size):
        held += margins[trial] > 0
    return held


@step
def use_block(search: Search, block: int, own: bool) -> None:
    """Make the current trials from a block. The kept players are the row's if ``own``, and otherwise all others are."""
    tables, background = search.trials.tables, search.blocks.tables[block]
    for player in range(len(search.kept)):
        source = tables[OWN] if search.kept[player] == own else background
        copy_player(search.layout.start, player, source, tables[CURRENT])


@step
def compare_with(search: Search, table: np.ndarray) -> None:
    """Give the compared players their other lines from this table."""
    for player in range(len(search.kept)):
        if search.trials.compared[player]:
            copy_player(search.layout.start, player, table, search.trials.tables[OTHER])


@step
def held_now(search: Search, decision: Decision, block: int, compare: bool) -> int:
    """Evaluate the current trials, and count those in which the decision holds."""
    evaluate(search.layout, search.trials, compare, decision.is_close)
    return count_held(search.trials.sums, -1, decision, search.margins[0], search.blocks.sizes[block])


@summing
def _spread(margins: np.ndarray) -> float:
    mean = squares = 0.0
    for trial in range(len(margins)):
        mean += margins[trial]
    mean /= len(margins)
    for trial in range(len(margins)):
        squares += (margins[trial] - mean) ** 2
    return max((squares / len(margins)) ** 0.5, 0.01 * abs(mean), 1.0)


@summing
def _risk(margins: np.ndarray, softness: float) -> float:
    """A smooth count of the trials that fail, which also rewards each step of a failing trial towards holding."""
    total, scale, one, zero = np.float32(0), np.float32(1 / softness), np.float32(1), np.float32(0)
    for trial in range(len(margins)):
        short = max(one - margins[trial] * scale, zero)
        total += min(short, one) * min(short, one) + max(short - one, zero) * np.float32(_BEYOND_RISK)
    return float(total)


@step
def _least_risky(search: Search, decision: Decision, size: int) -> tuple[int, float]:
    """Return the compared player whose change is best, and how far that lowers the risk. Ties go by priority."""
    softness = _SOFTNESS * _spread(search.margins[0, :size])
    best, least = -1, np.inf
    for player in range(len(search.kept)):
        if search.trials.compared[player]:
            count_held(search.trials.sums, player, decision, search.margins[1], 0)
            risk = _risk(search.margins[1, :size], softness)
            if best < 0 or risk < least or (risk == least and search.priority[player] > search.priority[best]):
                best, least = player, risk
    return best, _risk(search.margins[0, :size], softness) - least


@step
def _first_in_priority(search: Search) -> int:
    """Return the best player that is neither kept nor compared, or -1."""
    best = -1
    for player in range(len(search.kept)):
        free = not search.kept[player] and not search.trials.compared[player]
        if free and (best < 0 or search.priority[player] > search.priority[best]):
            best = player
    return best


@step
def _strongest(search: Search) -> int:
    best = 0
    for player in range(len(search.priority)):
        best = player if search.priority[player] > search.priority[best] else best
    return best


@step
def _switch(search: Search, decision: Decision, player: int, block: int) -> int:
    """Keep a compared player, or stop keeping it. Return the count of trials that hold if its change is as measured."""
    trials = search.trials
    search.kept[player], trials.compared[player] = not search.kept[player], False
    copy_player(search.layout.start, player, trials.tables[OTHER], trials.tables[CURRENT])
    for output in range(trials.sums.shape[1]):
        now, change = trials.sums[-1, output], trials.sums[player, output]
        for trial in range(TRIALS):
            now[trial] += change[trial]
    return count_held(trials.sums, -1, decision, search.margins[0], search.blocks.sizes[block])


@step
def _grow(search: Search, decision: Decision, block: int, needed: int, most: int) -> None:
    """Add players until the decision holds in ``needed`` trials, or ``most`` are kept."""
    trials, size, count = search.trials, search.blocks.sizes[block], total(search.kept)
    held, candidates = 0 if count else held_now(search, decision, block, False), _CANDIDATES
    if held < needed and not count:  # Comparing players costs most with none kept, and the strongest stays anyway.
        player = _strongest(search)
        search.kept[player], count = True, 1
        copy_player(search.layout.start, player, trials.tables[OWN], trials.tables[CURRENT])
    while held < needed and count < most:
        trials.compared[:] = False
        for _ in range(candidates):
            player = _first_in_priority(search)
            if player < 0:
                break
            trials.compared[player] = True
        compare_with(search, trials.tables[OWN])
        held = held_now(search, decision, block, True)
        added, allowed = 0, _ADDED_AT_ONCE + count // 4
        while added < allowed and held < needed and count < most and total(trials.compared):
            player, gain = _least_risky(search, decision, size)
            if gain <= 0 and added:
                break
            if gain <= 0 and candidates < len(search.kept) - count:
                candidates = len(search.kept)
                break
            if gain <= 0:  # No player helps by itself. One that supports the decision will, along with others.
                trials.compared[:] = False
                player = _first_in_priority(search)
            held, count, added = _switch(search, decision, player, block), count + 1, added + 1
        if held >= needed and added > 1:
            held = held_now(search, decision, block, False)


@step
def _prune(search: Search, decision: Decision, blocks: int, aim: float, most: int) -> None:
    """Drop players while the decision holds as often in the first ``blocks``, or often enough, and down to ``most``.

    Only that ceiling drops the player of most support. So the evidence begins as the attributions do, and the first
    reason does not depend on which of several sufficient sets the background happened to favour.
    """
    trials, count, held_without = search.trials, total(search.kept), search.held_without
    for player in range(len(search.kept)):
        trials.compared[player] = search.kept[player]
    strongest = _strongest(search)
    trials.compared[strongest] &= count > most or search.priority[strongest] <= 0
    while total(trials.compared):
        held, best = 0, -1
        for block in range(blocks):
            size = search.blocks.sizes[block]
            use_block(search, block, True)
            compare_with(search, search.blocks.tables[block])
            held += held_now(search, decision, block, True)
            doubt = _CLEARLY_NEEDED * size * (block + 1) if block + 1 < blocks else 1e-9
            enough = min(held, aim * size * (block + 1)) - doubt
            for player in range(len(search.kept)):
                if trials.compared[player]:
                    more = count_held(trials.sums, player, decision, search.margins[1], size)
                    held_without[player] = more + (held_without[player] if block else 0)
                    trials.compared[player] = held_without[player] >= enough or count > most
            if not total(trials.compared):
                return
        for player in range(len(search.kept)):
            if trials.compared[player] and (best < 0 or _is_missed_less(search, player, best)):
                best = player
        if best >= 0:
            search.kept[best] = trials.compared[best] = False
            count -= 1


@inner
def _is_missed_less(search: Search, player: int, other: int) -> bool:
    gain = search.held_without[player] - search.held_without[other]
    return gain > 0 or (gain == 0 and search.priority[player] < search.priority[other])


@step
def _start(search: Search, most: int, shortfall: float) -> None:
    """Keep the players of most support, until that makes up the ``shortfall``."""
    search.kept[:] = False
    search.trials.compared[:] = False
    for _ in range(most):
        player = _first_in_priority(search)
        if shortfall <= 0 or search.priority[player] <= 0:
            break
        search.kept[player] = True
        shortfall -= search.priority[player]


@step
def find_evidence(search: Search, decision: Decision, goal: float, most: int, shortfall: float) -> tuple[int, int]:
    """Fill in ``search.kept``. Return the first block of its last check, and the count of trials that held there.

    Evidence that fails a check grows on those trials, is pruned on all the trials so far, and is checked on new ones.
    """
    sizes, together = search.blocks.sizes, search.blocks.for_a_check
    # Evidence that only just meets the goal would fail half of all checks, so with few of them it aims higher.
    aim = goal + (1 - goal) * max(0.0, 0.9 - 0.3 * ((len(sizes) - 1) // together))
    needed = int(np.ceil(aim * sizes[0] - 1e-9))
    _start(search, most, _HEAD_START * shortfall)
    use_block(search, 0, True)
    _grow(search, decision, 0, needed, min(most + _BEYOND_CEILING, len(search.kept)))
    _prune(search, decision, 1, aim, most)
    first = 1
    while True:
        held, worst, fewest = 0, first, TRIALS + 1
        for block in range(first, first + together):
            use_block(search, block, True)
            count = held_now(search, exactly(decision), block, False)
            held += count
            if count < fewest:
                worst, fewest = block, count
        passed = held >= goal * together * sizes[first] - 1e-9
        if passed or first + 2 * together > len(sizes) or total(search.kept) >= most:
            return first, held
        use_block(search, worst, True)
        _grow(search, decision, worst, int(np.ceil(goal * sizes[worst] - 1e-9)), most)
        first += together
        _prune(search, decision, first, aim, most)


@step
def count_flips(search: Search, decision: Decision, first: int) -> int:
    """Count the trials of a check in which the decision is lost when only the kept players are hidden."""
    flips = 0
    for block in range(first, first + search.blocks.for_a_check):
        use_block(search, block, False)
        flips += search.blocks.sizes[block] - held_now(search, exactly(decision), block, False)
    return flips
