"""From kept players to ranges, with the steps that ``tables.ranges`` describes; and the whole search for some rows."""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import step, uncounted
from tellwhy.direct.tables.compiled.evidence import (
    Decision,
    Search,
    compare_with,
    count_flips,
    count_held,
    exactly,
    find_evidence,
    held_now,
    total,
    use_block,
)
from tellwhy.direct.tables.compiled.trials import CURRENT, OWN, draw_player, read_row
from tellwhy.direct.tables.ranges import (
    LEVELS,
    Choices,
    aim_of_rule,
    choose_ranges,
    draw_rows,
    fit_margins,
    narrow_levels,
    selection,
)


class Columns(NamedTuple):
    """Each player's ``ColumnValues``, padded to one length, and the random numbers that every row shares."""

    keys: np.ndarray  # [players, background rows]
    order: np.ndarray  # [players, background rows]
    edges: np.ndarray  # [players, parts + 1]
    ordered: np.ndarray  # [players]
    survey_places: np.ndarray  # [players, size of the first block]
    survey_table: np.ndarray
    turns: np.ndarray  # [1 + blocks for a check, players, TRIALS]: random orders of the trials that count.


class Rows(NamedTuple):
    """What the search is given about each row."""

    inputs: np.ndarray
    keys: np.ndarray  # [rows, players]. NaN is a value that cannot be widened.
    support: np.ndarray  # [rows, players]
    shortfall: np.ndarray
    winner: np.ndarray
    limits: np.ndarray
    is_close: np.ndarray


class Found(NamedTuple):
    kept: np.ndarray  # [rows, players]
    selections: np.ndarray  # [rows, players, 2]
    counts: np.ndarray  # [rows, 4]: the trials that hold, that flip, that were run, and that hold within the ranges.


@step
def _count_below(keys: np.ndarray, key: float, or_equal: bool) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key or (or_equal and keys[middle] == key) else (low, middle)
    return low


@step
def _survey(search: Search, decision: Decision, columns: Columns, keys: np.ndarray, choices: Choices) -> float:
    """Fill in the choices of the kept players, and return how often the row's own values hold."""
    trials, size = search.trials, search.blocks.sizes[0]
    use_block(search, 0, True)
    for player in range(len(keys)):
        trials.compared[player] = search.kept[player] and not np.isnan(keys[player])
    compare_with(search, columns.survey_table)
    held = held_now(search, decision, 0, True)
    margins, changes = search.margins[0], search.margins[1]
    fit = fit_margins(margins[:size])
    for player in range(len(keys)):
        if trials.compared[player]:
            count_held(trials.sums, player, decision, changes, 0)
            for trial in range(size):
                changes[trial] -= margins[trial]
            own = (
                _count_below(columns.keys[player], keys[player], False),
                _count_below(columns.keys[player], keys[player], True),
            )
            places = columns.survey_places[player]
            choose_ranges(choices, player, columns.edges[player], columns.ordered[player], own, places, changes, fit)
    return held / size


@step
def _held_within(
    search: Search,
    decision: Decision,
    columns: Columns,
    choices: Choices,
    level: int,
    block: int,
    turns: np.ndarray,
    drawn: np.ndarray,
) -> int:
    """Count the trials of a block that hold when each surveyed player is drawn from its range at this level."""
    trials, size = search.trials, search.blocks.sizes[block]
    use_block(search, block, True)
    for player in range(len(search.kept)):
        if trials.compared[player] and draw_rows(
            choices, player, level, columns.order[player], turns[player, :size], drawn
        ):
            draw_player(search.layout, player, drawn, trials.tables[CURRENT], trials.by_bin)
    return held_now(search, decision, block, False)


@uncounted
def find_rules(
    search: Search,
    columns: Columns,
    choices: Choices,
    drawn: np.ndarray,
    rows: Rows,
    goal: float,
    most: int,
    found: Found,
) -> None:
    """Fill in ``found`` for each row. ``drawn`` is working space, with a background row for each trial."""
    sizes, together = search.blocks.sizes, search.blocks.for_a_check
    for row in range(len(rows.inputs)):
        decision = Decision(rows.winner[row], rows.limits[row], rows.is_close[row])
        read_row(search.layout, rows.inputs[row], search.trials.tables[OWN])
        for player in range(len(search.kept)):
            search.priority[player] = rows.support[row, player]
        first, held = find_evidence(search, decision, goal, most, rows.shortfall[row])
        flips, held_within = 0, held
        if total(search.kept):
            flips = count_flips(search, decision, first)
            aim = aim_of_rule(_survey(search, decision, columns, rows.keys[row], choices), goal)
            level, too_wide = np.int64(0), np.int64(LEVELS)
            while too_wide - level > 1:
                tried = (level + too_wide) // 2
                count = _held_within(search, decision, columns, choices, tried, 0, columns.turns[0], drawn)
                level, too_wide = narrow_levels(level, too_wide, count / sizes[0], aim)
            held_within = 0
            for at in range(together):
                turns = columns.turns[1 + at]
                held_within += _held_within(
                    search, exactly(decision), columns, choices, level, first + at, turns, drawn
                )
            for player in range(len(search.kept)):
                found.kept[row, player] = search.kept[player]
                if search.trials.compared[player]:
                    chosen = selection(choices, player, level, columns.keys[player], columns.ordered[player])
                    found.selections[row, player, 0], found.selections[row, player, 1] = chosen
        counts = found.counts[row]
        counts[0], counts[1], counts[2], counts[3] = held, flips, together * sizes[first], held_within
