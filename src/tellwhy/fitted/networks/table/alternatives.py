"""Whether columns that the evidence leaves out would serve as well.

A forest judges, since the model's own network may have pruned them.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Option
from tellwhy.data.tables.cells import listed
from tellwhy.fitted.base import Rows
from tellwhy.fitted.base.units import TensorUnits

_IN_USE = 0.1
"""The share of rows that keep a column."""
_AS_WELL = 0.95
_LEAST_ROWS, _MOST_ROWS = 100, 1500


def other_columns(names: Sequence[str], units: TensorUnits, train: Rows, usage: Tensor) -> Iterator[str]:
    """A sentence, if as many other columns explain nearly as much of the target, out of bag."""
    used, spare = np.flatnonzero(usage >= _IN_USE), np.flatnonzero(usage < _IN_USE)
    if not 0 < len(used) <= len(spare) or len(train) < _LEAST_ROWS:
        return
    rows = train.sample(_MOST_ROWS)
    x, y = torch.cat([units.values(batch.x) for batch in rows.batches()]).numpy(), rows.y.numpy()
    others = spare[np.argsort(-_forest(x[:, spare], y).feature_importances_, kind="stable")[: len(used)]]
    theirs, ours = (_explained(_forest(x[:, columns], y), y) for columns in (others, used))
    if ours > 0.05 and theirs >= _AS_WELL * ours:
        yield (
            f"Other evidence would serve as well: a forest explains {theirs:.0%} of the target from "
            f"{listed([names[column] for column in others], 8)}, and {ours:.0%} from the columns in the evidence. "
            f"Another {Option('seed')} may show other columns, so do not read these as the only ones that matter."
        )


def _forest(x: np.ndarray, y: np.ndarray) -> Any:
    from sklearn.ensemble import RandomForestRegressor

    forest = RandomForestRegressor(25, min_samples_leaf=3, max_features="sqrt", oob_score=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # A row may, rarely, be in every tree's bag.
        return forest.fit(x, y)


def _explained(forest: Any, y: np.ndarray) -> float:
    return 1 - float(np.square(forest.oob_prediction_.reshape(y.shape) - y).mean() / y.var(0).mean())
