"""Whether a table's equal rows are copies of one record, or different records that a few coarse columns make alike."""

import numpy as np
import pandas as pd

from tellwhy.core import Option, warn
from tellwhy.data.dataset import row_hashes

_COARSE = 0.005
_MOST_ROWS = 50_000
_LEAST_UNUSUAL = 15
_MOSTLY = 0.7


def are_copies(cells: np.ndarray) -> bool:
    """They are, unless they still arise with each column shuffled.

    Even then they are if the unusual rows mostly come the same number of times, which chance does not bring about.
    """
    rng = np.random.default_rng(0)
    some = cells[rng.permutation(len(cells))[:_MOST_ROWS]]
    if pd.DataFrame(rng.permuted(some, axis=0)).duplicated().mean() <= _COARSE:
        return True
    counts = _counts_of_unusual(cells)
    return len(counts) >= _LEAST_UNUSUAL and bool(np.bincount(counts)[2:].max(initial=0) >= _MOSTLY * len(counts))


def warn_of_repeats(cells: np.ndarray, classes: np.ndarray) -> None:
    """Of uneven repeats, or of one class's, in a table whose equal rows are not taken as copies."""
    for rows in cells, *(cells[classes == one] for one in np.unique(classes)):
        if len(counts := _counts_of_unusual(rows)) >= _LEAST_UNUSUAL and (counts > 1).mean() >= _MOSTLY:
            warn(
                "Even unusual rows are mostly repeated, as after oversampling or a join. If they are copies, "
                f"held-out scores will be too high: remove the repeats, or name each record with {Option('group')}."
            )
            return


def _counts_of_unusual(cells: np.ndarray) -> np.ndarray:
    """How often each of the unlikeliest quarter of the distinct rows occurs, if independent columns would miss it."""
    codes = np.stack([pd.factorize(column, use_na_sentinel=False)[0] for column in cells.T], 1)
    _, first, counts = np.unique(row_hashes(codes), return_index=True, return_counts=True)
    distinct = codes[first]
    expected = len(distinct) * np.prod([np.bincount(column)[column] / len(column) for column in distinct.T], 0)
    unusual = np.argsort(expected, kind="stable")[: len(distinct) // 4]
    return counts[unusual[expected[unusual] < 0.5]]
