"""Patterns: for a leaf and a row, an integer whose bit ``j`` is set if the row fails the condition in slot ``j``."""

from typing import NamedTuple

import numpy as np

from tellwhy.direct.exact.trees.compiled import inner
from tellwhy.direct.exact.trees.forest import goes_left, number_goes_left
from tellwhy.direct.exact.trees.leaves import Leaves

MAX_WIDTH = 62  # A pattern must fit in a signed 64-bit integer.


class Patterns(NamedTuple):
    """The patterns of some rows for the current leaf, with room to count the distinct ones."""

    features: np.ndarray  # [features, rows]
    failed: np.ndarray  # Each row's pattern. Bits beyond the leaf's width are left over from earlier leaves.
    condition: np.ndarray  # The condition that each bit of ``failed`` refers to.
    distinct: np.ndarray
    counts: np.ndarray  # How many rows have each distinct pattern.
    position: np.ndarray  # Where each row's pattern is in ``distinct``.
    buckets: np.ndarray  # A hash table of positions in ``distinct``, which is all -1 between uses.
    bucket_of: np.ndarray  # The bucket of each distinct pattern.


def new_patterns(by_feature: np.ndarray) -> Patterns:
    """Allocate the patterns of rows that are given as [features, rows]."""
    rows = by_feature.shape[1]
    failed, distinct, counts, position, bucket_of = np.zeros((5, rows), np.int64)
    buckets = np.full(4 << rows.bit_length(), -1, np.int32)
    condition = np.full(MAX_WIDTH, -1, np.int32)
    return Patterns(np.ascontiguousarray(by_feature), failed, condition, distinct, counts, position, buckets, bucket_of)


@inner
def move_to_leaf(patterns: Patterns, leaves: Leaves, leaf: int) -> int:
    """Update the bits whose conditions differ from those of the last leaf, and return the leaf's width."""
    splits, failed, features = leaves.splits, patterns.failed, patterns.features
    width = leaves.start[leaf + 1] - leaves.start[leaf]
    for slot in range(width):
        condition = leaves.conditions[leaves.start[leaf] + slot]
        if patterns.condition[slot] == condition:
            continue
        patterns.condition[slot] = condition
        bit = 1 << slot
        keep = ~bit
        while condition >= 0:
            split = leaves.split[condition]
            feature, threshold, missing_left = (
                splits.feature[split],
                splits.threshold[split],
                splits.missing_left[split],
            )
            if_left, if_right = (bit, 0) if condition & 1 else (0, bit)
            if splits.set_start[split] < 0:  # Numeric splits have their own loop, which the compiler can vectorize.
                for row in range(len(failed)):
                    left = number_goes_left(features[feature, row], threshold, missing_left)
                    failed[row] = (failed[row] & keep) | (if_left if left else if_right)
            else:
                for row in range(len(failed)):
                    left = goes_left(splits, split, features[feature, row])
                    failed[row] = (failed[row] & keep) | (if_left if left else if_right)
            condition, keep = leaves.earlier[condition], -1
    return width


@inner
def count_distinct(patterns: Patterns, failed: np.ndarray, width: int) -> int:
    """Count the distinct patterns in ``failed``, in order of appearance, into ``patterns``. Return their number."""
    found, last_bucket = 0, len(patterns.buckets) - 1
    for row in range(len(failed)):
        pattern = failed[row] & ((1 << width) - 1)
        bucket = (pattern * 0x2545F4914F6CDD1D >> 40) & last_bucket
        position = patterns.buckets[bucket]
        while position >= 0 and patterns.distinct[position] != pattern:
            bucket = (bucket + 1) & last_bucket
            position = patterns.buckets[bucket]
        if position < 0:
            position = patterns.buckets[bucket] = found
            patterns.distinct[found], patterns.counts[found], patterns.bucket_of[found] = pattern, 0, bucket
            found += 1
        patterns.counts[position] += 1
        patterns.position[row] = position
    for position in range(found):
        patterns.buckets[patterns.bucket_of[position]] = -1
    return found
