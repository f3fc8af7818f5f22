"""A forest as a list of leaves, each a conjunction of one condition for each player on its path."""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import compiled
from tellwhy.direct.exact.trees.forest import Forest, Splits


class Paths(NamedTuple):
    """The way from a root to each leaf. All but ``leaf_node`` have an entry for each node of the forest."""

    leaf_node: np.ndarray
    parent: np.ndarray
    depth: np.ndarray
    condition: np.ndarray  # All that the path to the node asks of the player that its parent tests.
    slot: np.ndarray  # That player's slot in the leaves below the node.


class Leaves(NamedTuple):
    """A row's output is the forest's offset plus the values of all leaves whose conditions it meets.

    A *condition* is everything that a path asks of one player. A row meets condition ``c`` if it goes left (for even
    ``c``) or right (for odd ``c``) at ``split[c]``, and also meets ``earlier[c]`` unless that is -1. Leaves that ask
    the same in the same order share a condition, across trees too.

    Leaf ``i`` has the conditions ``conditions[start[i]:start[i + 1]]``. A position in that list is a *slot*, and its
    length is the leaf's *width*. Leaves are in depth-first order and slots in path order, so that neighbouring leaves
    agree in most slots.
    """

    splits: Splits
    split: np.ndarray  # [conditions]
    earlier: np.ndarray  # [conditions]
    player: np.ndarray  # [conditions]
    start: np.ndarray  # [leaves + 1]
    conditions: np.ndarray
    value: np.ndarray  # [leaves, outputs]
    paths: Paths


def list_leaves(forest: Forest, players: np.ndarray) -> Leaves:
    """Return the leaves of a forest, given each feature's player."""
    player_of_split = players[forest.splits.feature].astype(np.int32)
    leaf_node, parent, depth, condition, slot, width, split, earlier = np.zeros((8, len(forest.entry)), np.int32)
    paths = Paths(leaf_node, parent, depth, condition, slot)
    leaf_count, condition_count = _walk(forest, player_of_split, paths, width, split, earlier)
    paths = paths._replace(leaf_node=leaf_node[:leaf_count])
    split, earlier = split[:condition_count], earlier[:condition_count]
    start = np.concatenate([[0], np.cumsum(width[paths.leaf_node])])
    value = forest.value[forest.entry[paths.leaf_node]]
    return Leaves(forest.splits, split, earlier, player_of_split[split], start, _conditions(paths, start), value, paths)


@compiled
def _walk(
    forest: Forest, player_of_split: np.ndarray, paths: Paths, width: np.ndarray, split: np.ndarray, earlier: np.ndarray
) -> tuple[int, int]:
    """Fill in the last four arguments depth first, and return the numbers of leaves and of conditions."""
    known = {-1: -1}  # The even condition for each pair of an earlier condition and a split.
    leaf_count = condition_count = 0
    pending = [np.int64(root) for root in forest.roots[::-1]]
    while pending:
        node = pending.pop()
        if forest.children[node, 0] < 0:
            paths.leaf_node[leaf_count] = node
            leaf_count += 1
            continue
        tested, above = forest.entry[node], node
        while paths.depth[above] and player_of_split[split[paths.condition[above]]] != player_of_split[tested]:
            above = paths.parent[above]
        before, slot = (paths.condition[above], paths.slot[above]) if paths.depth[above] else (-1, width[node])
        key = (before + 1) * len(player_of_split) + tested
        if key not in known:
            known[key] = condition_count
            for _ in range(2):
                split[condition_count], earlier[condition_count] = tested, before
                condition_count += 1
        for side in (1, 0):
            child = forest.children[node, side]
            paths.parent[child], paths.depth[child] = node, paths.depth[node] + 1
            paths.condition[child], paths.slot[child] = known[key] + side, slot
            width[child] = max(width[node], slot + 1)
            pending.append(np.int64(child))
    return leaf_count, condition_count


@compiled
def _conditions(paths: Paths, start: np.ndarray) -> np.ndarray:
    """Return the deepest condition in each slot of each leaf, which includes those above it."""
    conditions = np.full(start[-1], -1, np.int32)
    for leaf in range(len(paths.leaf_node)):
        node = paths.leaf_node[leaf]
        while paths.depth[node]:
            if conditions[start[leaf] + paths.slot[node]] < 0:
                conditions[start[leaf] + paths.slot[node]] = paths.condition[node]
            node = paths.parent[node]
    return conditions
