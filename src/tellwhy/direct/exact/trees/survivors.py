"""The background patterns that matter to a single row, found without visiting the whole background at each leaf.

A background row drops out of a subtree once it and the explained row fail the same condition. In a deep tree few
*survive* to any one leaf, and neighbouring leaves share the work of finding them.
"""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import inner
from tellwhy.direct.exact.trees.forest import goes_left
from tellwhy.direct.exact.trees.leaves import Leaves


class Survivors(NamedTuple):
    """For each depth, the last node visited there and the background rows that survive to it."""

    node: np.ndarray
    row_failed: np.ndarray  # The explained row's pattern so far.
    size: np.ndarray  # The number of survivors.
    rows: np.ndarray  # [depths, background rows]
    failed: np.ndarray  # The survivors' patterns so far, [depths, background rows].


def new_survivors(depths: int, background_rows: int) -> Survivors:
    """Allocate the lists, and start them with the whole background at the root."""
    rows, failed = np.empty((depths, background_rows), np.uint32), np.empty((depths, background_rows), np.int64)
    rows[0], failed[0] = np.arange(background_rows), 0
    return Survivors(np.full(depths, -1), np.zeros(depths, np.int64), np.full(depths, background_rows), rows, failed)


@inner
def find_survivors(survivors: Survivors, leaves: Leaves, leaf: int, row: np.ndarray, background: np.ndarray) -> int:
    """Update the lists down to a leaf, and return its depth. ``row`` and ``background`` are [features, rows]."""
    paths, splits, rows, failed = leaves.paths, leaves.splits, survivors.rows, survivors.failed
    node = paths.leaf_node[leaf]
    shared = last = paths.depth[node]
    while shared > 0 and survivors.node[shared] != node:
        survivors.node[shared] = node
        node, shared = paths.parent[node], shared - 1
    for depth in range(shared + 1, last + 1):
        condition, bit = paths.condition[survivors.node[depth]], 1 << paths.slot[survivors.node[depth]]
        split, right = leaves.split[condition], condition & 1 == 1
        feature = splits.feature[split]
        row_failed = survivors.row_failed[depth - 1] | bit * (goes_left(splits, split, row[feature, 0]) == right)
        found = 0
        for index in range(survivors.size[depth - 1]):
            other = rows[depth - 1, index]
            pattern = failed[depth - 1, index] | bit * (goes_left(splits, split, background[feature, other]) == right)
            rows[depth, np.uint64(found)], failed[depth, np.uint64(found)] = other, pattern
            found += pattern & row_failed == 0
        survivors.row_failed[depth], survivors.size[depth] = row_failed, found
    return last
