"""A model's output in 256 trials at once.

A *table* describes those trials, in lines of eight int32 words, and each player has its own run of lines. For a forest,
a line is the set of trials that go left at one split. For a linear model, the lines are what the player adds to each
output in each trial. So keeping a player, or hiding it, is copying its lines from one table to another.

A forest is walked breadth first, with the set of trials that reach each node. A branch that no trial takes is dropped,
so the walk gets quicker as more players are kept.
"""

from typing import Any, NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import inner, step, uncounted
from tellwhy.direct.exact.trees.forest import goes_left
from tellwhy.direct.tables.compiled.bits import (
    LANES,
    LINES_OF_SUMS,
    TALLY,
    TRIALS,
    WORDS,
    add_where,
    all_if,
    both,
    either,
    is_filled,
    load,
    read_tally,
    store,
    without,
)
from tellwhy.direct.tables.compiled.layout import COARSE, ArrayModel, Features, Layout, Trees

CURRENT, OTHER, OWN = range(3)
"""The tables of the trials at hand, of what ``evaluate`` compares them with, and of the explained row."""
_NO_TAG = -1


class Queue(NamedTuple):
    """Inner nodes fill it from the front, and leaves from the back."""

    trials: np.ndarray  # [size, WORDS]
    nodes: np.ndarray
    tags: np.ndarray  # In a comparison, twice the entry's player, plus 1 if its leaves are subtracted.


class Trials(NamedTuple):
    """One thread's working space."""

    tables: np.ndarray  # [3, lines, WORDS]
    sums: np.ndarray  # [players + 1, outputs, TRIALS], which ``evaluate`` fills.
    tallies: np.ndarray  # [2, (players + 1) * outputs, TALLY], coarse and fine, which are empty between uses.
    compared: np.ndarray  # [players]
    queue: Queue
    by_bin: np.ndarray  # [bins, LANES], which is all zero between uses.


def new_trials(model: ArrayModel) -> Trials:
    layout, players = model.layout, len(model.players)
    bins = 2 + max(np.diff(layout.features.split_start).max(initial=0), layout.features.bins.shape[1])
    tallies = _aligned(2, (players + 1) * model.outputs, TALLY // 2).view(np.int16)
    tallies.fill(0)
    return Trials(
        _aligned(3, layout.start[-1], WORDS),
        _aligned(players + 1, model.outputs, TRIALS),
        tallies,
        np.zeros(players, bool),
        Queue(_aligned(model.queue_size, WORDS), *np.empty((2, model.queue_size), np.int32)),
        np.zeros((bins, LANES), np.uint16),
    )


def _aligned(*shape: int) -> np.ndarray:
    """An empty array in which no line spans two of the processor's cache lines."""
    memory = np.empty(int(np.prod(shape)) + WORDS, np.int32)
    return memory[-memory.ctypes.data // 4 % WORDS :][: len(memory) - WORDS].reshape(shape)


@inner
def copy_player(start: np.ndarray, player: int, source: np.ndarray, target: np.ndarray) -> None:
    for line in range(start[player], start[player + 1]):
        store(target, line, load(source, line))


@step
def read_row(layout: Layout, row: np.ndarray, table: np.ndarray) -> None:
    """Fill a table in which every trial is this row."""
    splits = layout.features.splits
    for split in range(len(splits.feature)):
        store(table, split, all_if(goes_left(splits, split, row[splits.feature[split]])))
    if len(layout.linear):
        for line in range(len(table)):
            for word in range(WORDS):
                table[line, word] = row[line // LINES_OF_SUMS]


@uncounted
def draw_player(layout: Layout, player: int, rows: np.ndarray, table: np.ndarray, by_bin: np.ndarray) -> None:
    """Fill a player's lines from one background row for each trial."""
    if len(layout.linear):
        for output in range(layout.linear.shape[2]):
            first = layout.start[player] + output * LINES_OF_SUMS
            for trial in range(TRIALS):
                table[first + trial // WORDS, trial % WORDS] = layout.linear[rows[trial], player, output]
        return
    features = layout.features
    for feature in range(features.feature_start[player], features.feature_start[player + 1]):
        for trial in range(TRIALS):
            found = features.bins[feature, np.uint64(rows[trial])]
            by_bin[np.uint64(found), np.uint64(trial % LANES)] |= 1 << (trial // LANES)
        if features.categorical[feature]:
            _split_categories(features, feature, rows, table, by_bin)
        else:
            _split_numbers(features, feature, table, by_bin)


@inner
def _split_numbers(features: Features, feature: int, table: np.ndarray, by_bin: np.ndarray) -> None:
    first, stop = features.split_start[feature], features.split_start[feature + 1]
    missing, left = load(by_bin, 0), all_if(False)
    for split in range(first, stop):
        left = either(left, load(by_bin, 1 + split - first))
        store(table, split, either(left, both(missing, all_if(features.splits.missing_left[split]))))
    for used in range(stop - first + 2):
        store(by_bin, used, all_if(False))


@inner
def _split_categories(
    features: Features, feature: int, rows: np.ndarray, table: np.ndarray, by_bin: np.ndarray
) -> None:
    first, stop = features.split_start[feature], features.split_start[feature + 1]
    for split in range(first, stop):
        store(table, split, all_if(False))
    for row in rows:
        alike, value = load(by_bin, features.bins[feature, row]), features.values[feature, row]
        if is_filled(alike):
            store(by_bin, features.bins[feature, row], all_if(False))
            for split in range(first, stop):
                left = both(alike, all_if(goes_left(features.splits, split, value)))
                store(table, split, either(load(table, split), left))


@step
def evaluate(layout: Layout, trials: Trials, compare: bool, exact: bool) -> None:
    """Put the outputs of the current trials in the last row of ``trials.sums``.

    With ``compare``, the row of each player in ``trials.compared`` gets the change in those outputs if that player
    alone took its lines from the other table. Unless ``exact``, the fine parts of a forest's values are left out.
    """
    sums, trees, queue, players = trials.sums, layout.trees, trials.queue, len(trials.compared)
    for player in range(0 if compare else players, players + 1):
        if player == players or trials.compared[player]:
            for line in range(sums.shape[1] * LINES_OF_SUMS):
                store(sums[player], line, all_if(False))
    if len(layout.linear):
        _add_linear_terms(layout.start, trials, compare)
    for batch in range(len(trees.batch_start) - 1):
        front, back = 0, len(queue.nodes) - 1
        for tree in range(trees.batch_start[batch], trees.batch_start[batch + 1]):
            front, back = _push(queue, front, back, trees.roots[tree], _NO_TAG, all_if(True))
        reached, first_tagged = _walk(trees.nodes, trials.tables, queue, front, back)
        back = _walk_differences(trees.nodes, trials, reached, first_tagged) if compare else first_tagged
        for part in range(1 + exact):
            _add_leaves(trees, queue, back + 1, first_tagged + 1, part, trials.tallies[part], sums.shape[1])
            for player in range(0 if compare else players, (players + 1) * trees.ends_tally[batch]):
                if player == players or trials.compared[player]:
                    for output in range(sums.shape[1]):
                        tally = trials.tallies[part, player * sums.shape[1] + output]
                        read_tally(tally, 1 if part else COARSE, sums[player, output])


@inner
def _push(queue: Queue, front: int, back: int, node: int, tag: int, bits: Any) -> tuple[int, int]:
    """Queue a node unless no trial reaches it. This has no branch, since a processor could not predict one."""
    is_leaf, filled = node >> 31, np.int64(is_filled(bits))
    at = np.uint64((back & is_leaf) | (front & ~is_leaf))
    store(queue.trials, at, bits)
    queue.nodes[at] = node
    if tag != _NO_TAG:
        queue.tags[at] = tag
    return front + (filled & ~is_leaf), back - (filled & is_leaf)  # type: ignore[return-value]


@inner
def _node(nodes: np.ndarray, queue: Queue, at: int) -> tuple[int, int, int, int]:
    first = 4 * np.int64(queue.nodes[np.uint64(at)])
    return (
        nodes[np.uint64(first)],
        nodes[np.uint64(first + 1)],
        nodes[np.uint64(first + 2)],
        nodes[np.uint64(first + 3)],
    )


@step
def _walk(nodes: np.ndarray, tables: np.ndarray, queue: Queue, front: int, back: int) -> tuple[int, int]:
    """Follow the current trials from the queued roots down to the leaves."""
    at = 0
    while at < front:
        split, _, left, right = _node(nodes, queue, at)
        bits, go_left = load(queue.trials, at), load(tables, split)
        front, back = _push(queue, front, back, left, _NO_TAG, both(bits, go_left))
        front, back = _push(queue, front, back, right, _NO_TAG, without(bits, go_left))
        at += 1
    return front, back


@step
def _walk_differences(nodes: np.ndarray, trials: Trials, reached: int, back: int) -> int:
    """Where the other table sends a trial another way, add what it finds that way and subtract what it finds this way.

    On both ways that player reads the other table, so along a trial's path the differences add up to its change.
    """
    queue, tables, front, count = trials.queue, trials.tables, reached, 0
    for at in range(reached):  # The tags of the nodes reached so far are unused, and so can list those that matter.
        split, player, _, _ = _node(nodes, queue, at)
        now, other = load(tables, split), load(tables, split + tables.shape[1])
        differing = both(load(queue.trials, at), either(without(now, other), without(other, now)))
        queue.tags[np.uint64(count)] = at
        count += trials.compared[np.uint64(player)] & is_filled(differing)
    for at in queue.tags[:count]:
        split, player, left, right = _node(nodes, queue, at)
        bits, now, other = load(queue.trials, at), load(tables, split), load(tables, split + tables.shape[1])
        to_left, to_right, tag = both(bits, without(other, now)), both(bits, without(now, other)), 2 * player
        front, back = _push(queue, front, back, left, tag, to_left)
        front, back = _push(queue, front, back, right, tag + 1, to_left)
        front, back = _push(queue, front, back, right, tag, to_right)
        front, back = _push(queue, front, back, left, tag + 1, to_right)
    at = reached
    while at < front:
        split, player, left, right = _node(nodes, queue, at)
        tag = np.int64(np.uint32(queue.tags[np.uint64(at)]))
        bits, go_left = load(queue.trials, at), load(tables, split + (player == tag >> 1) * tables.shape[1])
        front, back = _push(queue, front, back, left, tag, both(bits, go_left))
        front, back = _push(queue, front, back, right, tag, without(bits, go_left))
        at += 1
    return back


@step
def _add_leaves(
    trees: Trees, queue: Queue, first: int, untagged: int, part: int, tallies: np.ndarray, outputs: int
) -> None:
    """Add one part of the values of the queued leaves. Those from ``untagged`` on go to the last row."""
    last = len(tallies) // outputs - 1
    for at in range(first, len(queue.nodes)):
        leaf, bits = ~queue.nodes[np.uint64(at)], load(queue.trials, at)
        tag = queue.tags[np.uint64(at)] if at < untagged else 2 * last
        for term in range(trees.term_start[np.uint64(leaf)], trees.term_start[np.uint64(leaf + 1)]):
            output, value = trees.terms[np.uint64(3 * term)], trees.terms[np.uint64(3 * term + 1 + part)]
            add_where(tallies, (tag >> 1) * outputs + output, bits, value * (1 - 2 * (tag & 1)))


@inner
def _add_linear_terms(start: np.ndarray, trials: Trials, compare: bool) -> None:
    for player in range(len(trials.compared)):
        for line in range(start[player + 1] - start[player]):
            output, first = line // LINES_OF_SUMS, line % LINES_OF_SUMS * WORDS
            now, other = trials.tables[CURRENT, start[player] + line], trials.tables[OTHER, start[player] + line]
            for word in range(WORDS):
                trials.sums[len(trials.compared), output, np.uint64(first + word)] += now[word]
            if compare and trials.compared[player]:
                for word in range(WORDS):
                    trials.sums[player, output, np.uint64(first + word)] = other[word] - now[word]
