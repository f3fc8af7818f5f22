"""The order in which an epoch visits the rows."""

import numpy as np

from tellwhy.core.objective import Schedule
from tellwhy.core.rows import Rows, cut


def plan_epoch(rows: Rows, schedule: Schedule, seed: int) -> list[np.ndarray]:
    """Shuffled batches of positions. Rows of like length go together, so that little is padding."""
    rng = np.random.default_rng(seed)
    lengths = rows.lengths
    if schedule.whole_groups and rows.groups is not None:
        _, group = np.unique(rows.groups, return_inverse=True)
        rank = rng.permutation(group.max() + 1)[group]
        order = np.argsort(rank, kind="stable")
        first_of_group = np.searchsorted(rank[order], rank[order])
        return np.split(order, np.flatnonzero(np.diff(first_of_group // schedule.batch)) + 1)
    if lengths is None:
        return np.array_split(rng.permutation(len(rows)), -(-len(rows) // schedule.batch))
    order = np.argsort((lengths + 1) * rng.uniform(0.9, 1.1, len(rows)))
    batches = cut(order, schedule.batch, lengths)
    return [batches[i] for i in rng.permutation(len(batches))]
