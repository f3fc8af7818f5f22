"""The Shapley values of one leaf, from the patterns of a row and of the background.

Compare a row with one background row. If both fail the same condition, no mixture of them reaches the leaf, which adds
nothing. Otherwise let the background row fail p conditions, and the row fail q others. A mixture reaches the leaf if it
takes those p players from the row and those q from the background row. So each of the p gains the share
(p-1)! q! / (p+q)! of the leaf's value, and each of the q loses the share p! (q-1)! / (p+q)!.

Both functions here sum these shares over the background: one for a single pattern, and one for all patterns at once.
"""

from math import comb

import numpy as np

from tellwhy.direct.exact.trees.compiled import LANES, add_lanes, count_bits, inner
from tellwhy.direct.exact.trees.patterns import MAX_WIDTH

_COUNTS = range(MAX_WIDTH + 1)
GAIN = np.array([[1 / (p * comb(p + q, p)) if p else 0.0 for p in _COUNTS] for q in _COUNTS])  # Indexed by [q, p].
LOSS = np.ascontiguousarray(GAIN.T)


@inner
def padded(width: int) -> int:
    """Return the length of a table's rows: the leaf's width, rounded up to whole vectors."""
    return (width + LANES - 1) // LANES * LANES


@inner
def values_for_pattern(
    values: np.ndarray,
    failed: int,
    width: int,
    scale: float,
    patterns: np.ndarray,
    counts: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Write the value of each slot for a row with the pattern ``failed``.

    ``patterns`` and ``counts`` describe the background, ``scale`` is the leaf's value divided by the number of
    background rows, and ``kept`` is working space.
    """
    found = 0
    for position in range(len(patterns)):
        kept[np.uint64(found)] = position
        found += patterns[position] & failed == 0
    for slot in range(padded(width)):
        values[slot] = 0.0
    q, loss = count_bits(failed), 0.0
    for index in range(found):
        pattern, weight = patterns[np.uint64(kept[index])], counts[np.uint64(kept[index])] * scale
        p = count_bits(pattern)
        loss += weight * LOSS[q, p]
        gain = weight * GAIN[q, p]
        while pattern:
            values[count_bits((pattern & -pattern) - 1)] += gain
            pattern &= pattern - 1
    for slot in range(width):
        if failed >> slot & 1:
            values[slot] = -loss


@inner
def add_values_for_all_patterns(
    table: np.ndarray, flipped: int, width: int, scale: float, histogram: np.ndarray, within: np.ndarray
) -> None:
    """Add a leaf's values to a flat table with one row for each pattern.

    ``histogram`` counts the background rows with each pattern. It and the table are indexed by the patterns of a leaf
    that has the opposite conditions in the slots ``flipped``. ``within`` is working space. It is filled so that its
    entry [met, p] counts the background rows that fail p conditions, all of them in the set ``met``.
    """
    size, stride = 1 << width, padded(width + 1)
    for index in range(size * stride):
        within[index] = 0.0
    for pattern in range(size):
        within[pattern * stride + count_bits(pattern)] = histogram[pattern ^ flipped]
    for slot in range(width):
        half = stride << slot
        for start in range(0, size * stride, 2 * half):
            for index in range(start, start + half, LANES):
                add_lanes(within, index + half, within, index)
    for met in range(size):
        q = width - count_bits(met)
        at = (met ^ (size - 1) ^ flipped) * padded(width)
        loss = 0.0
        for p in range(width - q + 1):
            loss += within[np.uint64(met * stride + p)] * LOSS[q, p]
        for slot in range(width):
            share = -loss
            if met >> slot & 1:
                share, others = 0.0, met ^ (1 << slot)
                for p in range(1, width - q + 1):
                    failing_slot = within[np.uint64(met * stride + p)] - within[np.uint64(others * stride + p)]
                    share += failing_slot * GAIN[q, p]
            table[at + slot] += scale * share
