"""What is computed once from a forest and its background, within a fixed amount of memory.

A *term* is what one leaf adds to one output. Narrow terms get a table of their Shapley values for every pattern. Leaves
whose conditions are equal or opposite slot by slot share a table and act as one term, as do most sibling leaves and the
leaves of a CatBoost tree. Wider terms keep the background's distinct patterns. When the memory for those has run out
too, the remaining terms count the background's patterns again in each call.
"""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.trees.compiled import LANES, compiled
from tellwhy.direct.exact.trees.forest import number_distinct
from tellwhy.direct.exact.trees.formulas import add_values_for_all_patterns, padded
from tellwhy.direct.exact.trees.leaves import Leaves
from tellwhy.direct.exact.trees.patterns import MAX_WIDTH, Patterns, count_distinct, move_to_leaf, new_patterns

MAX_TABLE_WIDTH = 12
TABLE_ENTRIES = 24_000_000  # 8 bytes each.
STORED_PATTERNS = 6_000_000  # 16 bytes each.


class Terms(NamedTuple):
    """The terms of a forest, ordered by leaf and then by output."""

    leaf: np.ndarray
    output: np.ndarray
    table_start: np.ndarray  # Where the term's table starts in ``tables``, or -1 if it has none.
    tables: np.ndarray
    stored_start: np.ndarray  # [terms + 1] bounds of each term's part of ``patterns`` and ``counts``. It may be empty.
    patterns: np.ndarray
    counts: np.ndarray


def prepare_terms(leaves: Leaves, background: np.ndarray) -> Terms:
    """Return the terms for a background that is given as [features, rows]."""
    widths = np.diff(leaves.start)
    if widths.max() > MAX_WIDTH:
        raise Unsupported(f"a path in one of the trees tests more than {MAX_WIDTH} different columns")
    leaf, output = np.nonzero((leaves.value != 0) & (widths[:, None] > 0))
    narrow = np.flatnonzero(widths[leaf] <= MAX_TABLE_WIDTH)
    table_of, first = _share_tables(leaves, leaf[narrow], output[narrow])

    table_widths = widths[leaf[narrow[first]]]
    sizes = (-(-table_widths // LANES) * LANES) << table_widths
    smallest_first = np.argsort(sizes, kind="stable")
    sizes[smallest_first[np.cumsum(sizes[smallest_first]) > TABLE_ENTRIES]] = 0
    starts = np.where(sizes > 0, np.cumsum(sizes) - sizes, -1)
    table_start = np.full(len(leaf), -1)
    table_start[narrow] = starts[table_of]
    tabulated = np.flatnonzero(table_start >= 0)
    tabulated = tabulated[np.argsort(table_start[tabulated], kind="stable")]
    tables = np.zeros(sizes.sum())
    _fill_tables(tables, table_start[tabulated], leaf[tabulated], output[tabulated], leaves, new_patterns(background))

    is_term = table_start < 0
    is_term[narrow[first]] = True
    leaf, output, table_start = leaf[is_term], output[is_term], table_start[is_term]
    patterns, counts = np.empty((2, STORED_PATTERNS), np.int64)
    stored_start = _store_patterns(patterns, counts, leaf, table_start, leaves, new_patterns(background))
    used = stored_start[-1]
    return Terms(leaf, output, table_start, tables, stored_start, patterns[:used].copy(), counts[:used].copy())


def _share_tables(leaves: Leaves, leaf: np.ndarray, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each leaf's table, and the position of the first leaf that uses each table."""
    start, stop = leaves.start[leaf], leaves.start[leaf + 1]

    def condition_or_opposite(slot: int) -> np.ndarray:
        condition = leaves.conditions[np.minimum(start + slot, stop - 1)]
        return np.where(start + slot < stop, condition & ~(leaves.earlier[condition] < 0).astype(np.int32), -1)

    slots = range((stop - start).max(initial=0))
    return number_distinct(output if slot < 0 else condition_or_opposite(slot) for slot in (-1, *slots))


@compiled
def _fill_tables(
    tables: np.ndarray, starts: np.ndarray, leaf: np.ndarray, output: np.ndarray, leaves: Leaves, background: Patterns
) -> None:
    histogram = np.empty(1 << MAX_TABLE_WIDTH, np.int64)
    within = np.empty(padded(MAX_TABLE_WIDTH + 1) << MAX_TABLE_WIDTH)
    width = 0
    for index in range(len(leaf)):
        if index == 0 or starts[index] != starts[index - 1]:
            width = move_to_leaf(background, leaves, leaf[index])
            histogram[: 1 << width] = 0
            for failed in background.failed:
                histogram[failed & ((1 << width) - 1)] += 1
        flipped = 0
        for slot in range(width):
            flipped |= (leaves.conditions[leaves.start[leaf[index]] + slot] != background.condition[slot]) << slot
        scale = leaves.value[leaf[index], output[index]] / len(background.failed)
        add_values_for_all_patterns(tables[starts[index] :], flipped, width, scale, histogram, within)


@compiled
def _store_patterns(
    patterns: np.ndarray,
    counts: np.ndarray,
    leaf: np.ndarray,
    table_start: np.ndarray,
    leaves: Leaves,
    background: Patterns,
) -> np.ndarray:
    start = np.zeros(len(leaf) + 1, np.int64)
    for term in range(len(leaf)):
        at, found = start[term], 0
        if table_start[term] < 0 and at + len(background.failed) <= len(patterns):
            found = count_distinct(background, background.failed, move_to_leaf(background, leaves, leaf[term]))
            for index in range(found):
                patterns[at + index], counts[at + index] = background.distinct[index], background.counts[index]
        start[term + 1] = at + found
    return start
