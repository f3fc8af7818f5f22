"""A forest or a linear model as the arrays that ``trials`` computes with.

Only the players that the model uses are kept, and they are numbered afresh. Outputs are whole numbers of a small
``unit``, so that sums do not depend on their order, and ties between classes stay ties.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.linear import Linear, LinearShapley
from tellwhy.direct.exact.trees.forest import Forest, Splits
from tellwhy.direct.tables.compiled.bits import LINES_OF_SUMS

LARGEST_SUM = 2**28
"""In units. The difference of two such sums, less a limit four times as large, still fits in 32 bits."""
COARSE = 1024
"""A leaf's value is a number of these units, which is enough for a search, plus a fine remainder."""
_LARGEST_TALLY = 32_000
_TREES_IN_A_TALLY = _LARGEST_TALLY // COARSE
_NODES_TOGETHER = 768
"""Trees are walked in batches of about this many nodes, whose queue fits in the processor's fastest caches."""
_MOST_LINEAR_TERMS = 16_000_000
_ROOM_FOR_OUTLIERS = 16
"""A linear model's terms may be this many times as large in a row as anywhere in the background."""


class Trees(NamedTuple):
    """A reference to a node is its number in ``nodes``, or for a leaf the complement of its number."""

    nodes: np.ndarray  # Four numbers for each inner node: the split, its player, and the left and right child.
    roots: np.ndarray
    batch_start: np.ndarray  # Bounds in ``roots``.
    ends_tally: np.ndarray  # For each batch, whether the 16-bit tallies must be read after it, before they overflow.
    term_start: np.ndarray  # [leaves + 1] bounds of each leaf's terms.
    terms: np.ndarray  # Three numbers for each: an output, and the coarse and the fine part of what is added to it.


class Features(NamedTuple):
    """What is needed to put background rows through the splits. Features are sorted by player."""

    splits: Splits  # Sorted by feature, and then by threshold.
    feature_start: np.ndarray  # [players + 1]
    split_start: np.ndarray  # [features + 1]
    categorical: np.ndarray  # [features]
    bins: np.ndarray
    """[features, background rows]: 0 if missing; else from 1, the first split that sends it left, or its category."""
    values: np.ndarray  # [features, background rows]


class Layout(NamedTuple):
    trees: Trees
    features: Features
    linear: np.ndarray
    """[background rows, players, outputs] what each player adds to a linear model. For a forest it has no rows."""
    start: np.ndarray
    """[players + 1] each player's lines in a table of trials, which ``trials`` describes."""


class ArrayModel:
    """Its output is ``offset`` plus ``unit`` times a sum, which rounding moves by less than ``rounding`` units.

    Attributes:
        players: The engine's number for each player of the ``layout``.
        roughness: How far the coarse parts alone may be from a sum, in units.
        queue_size: The most entries that one batch of trees can put in the queue of a walk.
    """

    def __init__(self, form: Forest | Linear, background: Any, players: np.ndarray) -> None:
        self.form, self.outputs = form, len(form.offset)
        used = form.weights.any(1) if isinstance(form, Linear) else np.ones(len(players), bool)
        self.players = np.unique(players[used])
        if not len(self.players):
            raise Unsupported("the model reads no column")
        if isinstance(form, Linear) and background.shape[0] * len(self.players) * self.outputs > _MOST_LINEAR_TERMS:
            raise Unsupported("the model has too many coefficients")
        renumbered = self.players.searchsorted(players).clip(max=len(self.players) - 1)
        if isinstance(form, Linear):
            self._terms = LinearShapley(form.weights, background, renumbered, len(self.players))
            terms = self._terms(background, None)
            self.offset = form.output(background).mean(0)
            self.unit = _ROOM_FOR_OUTLIERS * float(np.abs(terms).max(0).sum(0).max() or 1) / LARGEST_SUM
            self.rounding, self.roughness = len(self.players) / 2 + 1, 0.0
            start = np.arange(len(self.players) + 1) * self.outputs * LINES_OF_SUMS
            self.layout, self.queue_size = Layout(_NO_TREES, _NO_FEATURES, self._whole(terms), start), 0
        else:
            features, self._order, split_of = _features(form.splits, background, renumbered)
            trees = self._trees(form, split_of, renumbered)
            start = features.split_start[features.feature_start]
            self.layout = Layout(trees, features, np.zeros((0, 0, 0), np.int32), start)

    def inputs(self, features: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows as ``trials.read_row`` takes them, and for each whether its sums fit in 32 bits."""
        if not isinstance(self.form, Linear):
            return np.ascontiguousarray(features[:, self._order]), np.ones(len(features), bool)
        terms = np.rint(self._terms(features, None) / self.unit)
        return np.ascontiguousarray(terms.reshape(len(terms), -1)), np.abs(terms).sum(1).max(1) <= LARGEST_SUM

    def _whole(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.rint(values / self.unit), np.int32)

    def _trees(self, forest: Forest, split_of: np.ndarray, players: np.ndarray) -> Trees:
        is_inner, sizes = forest.children[:, 0] >= 0, np.diff(forest.roots, append=len(forest.entry))
        reference = np.where(is_inner, np.cumsum(is_inner) - 1, ~forest.entry)
        split = forest.entry[is_inner]
        nodes = np.column_stack(
            [split_of[split], players[forest.splits.feature[split]], reference[forest.children[is_inner]]]
        )
        first_leaves, value = np.append(0, np.cumsum(~is_inner))[forest.roots], forest.value
        self.offset = forest.offset
        if self.outputs == 1:  # Each tree's lowest value moves to the offset, so that large values lose no precision.
            lowest = np.minimum.reduceat(value, first_leaves)
            value = value - lowest.repeat(np.diff(first_leaves, append=len(value)), 0)
            self.offset = self.offset + lowest.sum(0)
        spans = np.maximum.reduceat(value, first_leaves).clip(0) - np.minimum.reduceat(value, first_leaves).clip(max=0)
        tally_start = _tally_starts(spans > 0)
        in_a_tally = np.add.reduceat(spans, tally_start).max() / (_LARGEST_TALLY * COARSE)
        self.unit, added = float(max(in_a_tally, spans.sum(0).max() / LARGEST_SUM) or 1), (spans > 0).sum(0).max()
        self.rounding = added / (2 if self.outputs == 1 else 1) + 1
        self.roughness = 2 * COARSE * added**0.5
        terms = sparse.csr_array(self._whole(value))
        coarse = (terms.data + COARSE // 2) // COARSE
        batch_start = np.union1d(np.unique(forest.roots // _NODES_TOGETHER, return_index=True)[1], tally_start)
        self.queue_size = 4 + int(np.add.reduceat(sizes, batch_start).max()) * (2 * _depth(forest) + 1)
        arrays = (
            nodes,
            reference[forest.roots],
            np.append(batch_start, len(sizes)),
            np.append(np.isin(batch_start[1:], tally_start), True),
            terms.indptr,
            np.column_stack([terms.indices, coarse, terms.data - COARSE * coarse]),
        )
        return Trees._make(np.array(array, np.int32).ravel() for array in arrays)


def _tally_starts(adds_to: np.ndarray) -> np.ndarray:
    """Return the first tree of each tally, given for each tree the outputs that it adds to."""
    starts, counts = [0], np.zeros(adds_to.shape[1], int)
    for tree, outputs in enumerate(adds_to):
        counts += outputs
        if counts.max() > _TREES_IN_A_TALLY:
            starts.append(tree)
            counts = outputs.astype(int)
    return np.array(starts)


def _depth(forest: Forest) -> int:
    depth, nodes = 0, forest.roots
    while len(nodes := (children := forest.children[nodes].ravel())[children >= 0]):
        depth += 1
    return depth


def _features(splits: Splits, background: np.ndarray, players: np.ndarray) -> tuple[Features, np.ndarray, np.ndarray]:
    """Also return the engine's number for each sorted feature, and the new number of each of its splits."""
    order = np.argsort(players, kind="stable")
    feature = np.argsort(order).astype(np.int32)[splits.feature]
    by_feature = np.lexsort([splits.threshold, feature])
    splits = Splits._make([feature[by_feature], *(field[by_feature] for field in splits[1:-1]), splits.sets])
    split_start = splits.feature.searchsorted(np.arange(len(order) + 1))
    categorical = np.bincount(splits.feature, splits.set_start >= 0) > 0
    values = np.ascontiguousarray(background[:, order].T)
    bins = np.empty(values.shape, np.int32)
    for at, column in enumerate(values):
        bounds = np.unique(column) if categorical[at] else splits.threshold[split_start[at] : split_start[at + 1]]
        bins[at] = np.where(np.isnan(column), 0, 1 + bounds.searchsorted(column))
    feature_start = players[order].searchsorted(np.arange(players.max() + 2))
    return Features(splits, feature_start, split_start, categorical, bins, values), order, np.argsort(by_feature)


# A linear model's empty arrays have the same types as a forest's, so that one compiled search serves both.
_INTS, _TABLE, _BOUNDS = np.zeros(0, np.int32), np.zeros((0, 0), np.int32), np.zeros(0, np.intp)
_NO_TREES = Trees._make([_INTS] * len(Trees._fields))
_NO_SPLITS = Splits(_INTS, np.zeros(0), np.zeros(0, bool), _INTS, _INTS, np.zeros(0, np.uint8))
_NO_FEATURES = Features(_NO_SPLITS, _BOUNDS, _BOUNDS, np.zeros(0, bool), _TABLE, np.zeros((0, 0)))
