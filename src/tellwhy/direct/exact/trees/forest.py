"""One array form for the tree ensembles of every library."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tellwhy.direct.exact.links import Link, single_output_for_two_classes
from tellwhy.direct.exact.trees.compiled import compiled, inner


class Tree(NamedTuple):
    """One tree as a converter gives it. Each array has an entry for each node, and node 0 is the root."""

    left: np.ndarray  # The left child, which is negative at a leaf.
    right: np.ndarray
    column: np.ndarray  # The column of the estimator's input that the node tests.
    threshold: np.ndarray  # A number goes left if it is at most the threshold.
    missing_left: np.ndarray  # Whether a missing value goes left.
    value: np.ndarray  # What a leaf adds to one output, [nodes], or to all of them, [nodes, outputs].
    output: int = 0  # The output that a one-dimensional ``value`` adds to.
    categories: Mapping[int, Sequence[int] | np.ndarray] = {}  # For each categorical node, the codes that go left.


class Splits(NamedTuple):
    """The distinct tests of a forest. Each sends a feature's value left or right.

    A missing value (NaN) goes left if ``missing_left``. At a numeric split, which has ``set_start`` -1, any other value
    goes left if it is at most ``threshold``. At a categorical split, a code goes left if its bit is set in the bytes
    ``sets[set_start:set_stop]``, least significant bit first.
    """

    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    set_start: np.ndarray
    set_stop: np.ndarray
    sets: np.ndarray


class Forest(NamedTuple):
    """A model whose output is ``offset`` plus the value of the leaf that a row reaches in each tree."""

    splits: Splits
    roots: np.ndarray  # The first node of each tree.
    children: np.ndarray  # The left and right child of each node, [nodes, 2]. A leaf has -1.
    entry: np.ndarray  # For an inner node its position in ``splits``, and for a leaf its row of ``value``.
    value: np.ndarray  # [leaves, outputs]
    offset: np.ndarray  # [outputs]

    def output(self, features: np.ndarray) -> np.ndarray:
        """Return the model's additive output, [rows, outputs]."""
        return _sum_of_leaves(self, np.ascontiguousarray(features)) + self.offset


def build_forest(trees: list[Tree], offset: np.ndarray, link: Link) -> tuple[Forest, np.ndarray]:
    """Join trees into a forest. Also return the column of each feature, since only tested columns become features."""
    roots = np.cumsum([0, *(len(tree.left) for tree in trees)])
    children = np.full((roots[-1], 2), -1, np.int32)
    set_bounds = np.full((roots[-1], 2), -1, np.int32)
    sets, set_starts, values = bytearray(), dict[bytes, int](), []
    for root, tree in zip(roots, trees, strict=False):
        is_leaf = tree.left < 0
        children[root + np.flatnonzero(~is_leaf)] = root + np.column_stack([tree.left, tree.right])[~is_leaf]
        value = tree.value[is_leaf]
        if value.ndim == 1:
            value = value[:, None] * np.eye(len(offset))[tree.output]
        values.append(single_output_for_two_classes(value, link))
        for node, codes in tree.categories.items():
            bits = np.packbits(np.bincount(np.asarray(codes, np.int64)) > 0, bitorder="little").tobytes()
            if bits not in set_starts:
                set_starts[bits] = len(sets)
                sets += bits
            set_bounds[root + node] = set_starts[bits], set_starts[bits] + len(bits)

    is_split = children[:, 0] >= 0
    columns, feature = np.unique(np.concatenate([tree.column for tree in trees])[is_split], return_inverse=True)
    fields: list[np.ndarray] = [
        feature.astype(np.int32),
        np.concatenate([tree.threshold for tree in trees]).astype(np.float64)[is_split],
        np.concatenate([tree.missing_left for tree in trees]).astype(bool)[is_split],
        *set_bounds[is_split].T,
    ]
    split, first = number_distinct(fields)
    entry = np.cumsum(~is_split, dtype=np.int32) - 1
    entry[is_split] = split
    splits = Splits._make([*(field[first] for field in fields), np.array(sets, np.uint8)])
    offset = single_output_for_two_classes(np.asarray(offset, np.float64), link)
    value = np.ascontiguousarray(np.concatenate(values), np.float64)
    return Forest(splits, roots[:-1], children, entry, value, offset), columns.astype(np.int64)


def number_distinct(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns in order of appearance. Also return each number's first row."""
    numbers = np.zeros(1, np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers, np.unique(numbers, return_index=True)[1]


@inner
def number_goes_left(value: float, threshold: float, missing_left: bool) -> bool:
    """Apply a numeric split."""
    return (value <= threshold) | (missing_left & (value != value))


@inner
def goes_left(splits: Splits, split: int, value: float) -> bool:
    """Apply a split of either kind."""
    start = splits.set_start[split]
    if start < 0 or value != value:
        return number_goes_left(value, splits.threshold[split], splits.missing_left[split])
    if value < 0 or value >= 8 * (splits.set_stop[split] - start):
        return False
    return (splits.sets[start + (int(value) >> 3)] >> (int(value) & 7)) & 1 == 1


@compiled
def _sum_of_leaves(forest: Forest, features: np.ndarray) -> np.ndarray:
    total = np.zeros((len(features), forest.value.shape[1]))
    splits = forest.splits
    for root in forest.roots:
        for row in range(len(features)):
            node = root
            while forest.children[node, 0] >= 0:
                split = forest.entry[node]
                node = forest.children[node, 1 - goes_left(splits, split, features[row, splits.feature[split]])]
            for output in range(total.shape[1]):
                total[row, output] += forest.value[forest.entry[node], output]
    return total
