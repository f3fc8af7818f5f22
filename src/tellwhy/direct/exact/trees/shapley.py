"""The Shapley values of a forest, as the sum of those of its leaves."""

import numpy as np

from tellwhy.direct.exact.threads import in_threads, thread_count
from tellwhy.direct.exact.trees.compiled import LANES, add_lanes, inner, uncounted
from tellwhy.direct.exact.trees.forest import Forest
from tellwhy.direct.exact.trees.formulas import padded, values_for_pattern
from tellwhy.direct.exact.trees.leaves import Leaves, list_leaves
from tellwhy.direct.exact.trees.patterns import Patterns, count_distinct, move_to_leaf, new_patterns
from tellwhy.direct.exact.trees.survivors import Survivors, find_survivors, new_survivors
from tellwhy.direct.exact.trees.terms import Terms, prepare_terms

CHUNK_ROWS = (64, 2048)  # Larger chunks share more work among their rows, until they outgrow the processor's cache.
FEW_ROWS = 4  # Up to this many rows, following each one's survivors beats counting the whole background at each leaf.


class TreeShapley:
    """A function from features [rows, features] to Shapley values [rows, players, outputs].

    A row's values are the same to the last bit whatever the other rows and the number of threads.
    """

    def __init__(self, forest: Forest, background: np.ndarray, players: np.ndarray, player_count: int) -> None:
        self.shape = (player_count, len(forest.offset))
        self.background = np.ascontiguousarray(background.T)
        self.leaves = list_leaves(forest, players)
        self.terms = prepare_terms(self.leaves, self.background)
        self.slots = LANES * -(-int(np.diff(self.leaves.start).max()) // LANES)
        self.depths = int(self.leaves.paths.depth.max()) + 1
        unprepared = (self.terms.table_start < 0) & (np.diff(self.terms.stored_start) == 0)
        self.one_by_one = FEW_ROWS if unprepared.any() else 1

    def __call__(self, features: np.ndarray, threads: int | None) -> np.ndarray:
        threads = thread_count(threads)
        size = min(max(-(-len(features) // threads), CHUNK_ROWS[0]), CHUNK_ROWS[1])
        size = 1 if len(features) <= self.one_by_one else size
        result = np.empty((len(features), *self.shape))

        def fill(rows: slice) -> None:
            result[rows] = self._chunk(features[rows])

        in_threads(fill, len(features), size, threads)
        return result

    def _chunk(self, features: np.ndarray) -> np.ndarray:
        rows, background = new_patterns(features.T), new_patterns(self.background)
        totals = np.zeros((self.shape[0] * self.shape[1], len(features)))
        pending, values = np.zeros((2, self.slots * len(features)))
        owners, kept = np.full(self.slots, -1), np.empty(len(background.failed), np.int64)
        survivors = new_survivors(self.depths, len(background.failed))
        _add_terms(totals, self.leaves, self.terms, rows, background, survivors, pending, owners, values, kept)
        return totals.T.reshape(-1, *self.shape)


@uncounted
def _add_terms(
    totals: np.ndarray,
    leaves: Leaves,
    terms: Terms,
    rows: Patterns,
    background: Patterns,
    survivors: Survivors,
    pending: np.ndarray,
    owners: np.ndarray,
    values: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Add every term's values to ``totals`` [players * outputs, rows]. The last four arguments are working space.

    Values are first added slot by slot to ``pending`` [slots / LANES, rows, LANES], which takes one instruction for
    several slots. A slot is moved to its row of ``totals``, its owner, only when a term brings another player to it.
    """
    for term in range(len(terms.leaf)):
        leaf, output = terms.leaf[term], terms.output[term]
        width = move_to_leaf(rows, leaves, leaf)
        for slot in range(width):
            owner = leaves.player[rows.condition[slot]] * leaves.value.shape[1] + output
            if owners[slot] != owner:
                _flush(totals, pending, slot, owners[slot])
                owners[slot] = owner
        if terms.table_start[term] >= 0:
            _look_up(pending, terms.tables, terms.table_start[term], rows.failed, (1 << width) - 1, padded(width))
            continue

        distinct = count_distinct(rows, rows.failed, width)
        patterns, counts = terms.patterns, terms.counts
        start, stop = terms.stored_start[term], terms.stored_start[term + 1]
        if start == stop:
            if len(rows.failed) == 1:
                depth = find_survivors(survivors, leaves, leaf, rows.features, background.features)
                failed = survivors.failed[depth, : survivors.size[depth]]
            else:
                move_to_leaf(background, leaves, leaf)
                failed = background.failed
            patterns, counts = background.distinct, background.counts
            start, stop = 0, count_distinct(background, failed, width)
        scale = leaves.value[leaf, output] / len(background.failed)
        for index in range(distinct):
            into = values[index * padded(width) :]
            values_for_pattern(into, rows.distinct[index], width, scale, patterns[start:stop], counts[start:stop], kept)
        _look_up(pending, values, 0, rows.position, -1, padded(width))
    for slot in range(len(owners)):
        _flush(totals, pending, slot, owners[slot])


@inner
def _look_up(pending: np.ndarray, table: np.ndarray, start: int, keys: np.ndarray, mask: int, stride: int) -> None:
    """Add to each row's pending slots the row of the table that its masked key selects."""
    for slot in range(0, stride, LANES):
        for row in range(len(keys)):
            add_lanes(pending, slot * len(keys) + row * LANES, table, start + (keys[row] & mask) * stride + slot)


@inner
def _flush(totals: np.ndarray, pending: np.ndarray, slot: int, owner: int) -> None:
    if owner < 0:
        return
    start = (slot - slot % LANES) * totals.shape[1] + slot % LANES
    for row in range(totals.shape[1]):
        at = np.uint64(start + row * LANES)
        totals[owner, row] += pending[at]
        pending[at] = 0.0
