"""Predictions that the user has already made, as an array or as columns."""

from typing import Any

import numpy as np
import pandas as pd

from tellwhy.adapters.base import by_row, unanswered
from tellwhy.adapters.outputs import RawOutput
from tellwhy.core import InputError
from tellwhy.data.source import Source
from tellwhy.data.tables import ordinals
from tellwhy.options import DataOptions


def from_predictions(predictions: Any, rows: np.ndarray, total: int) -> RawOutput:
    """Some ``rows`` of the predictions that the user made for all ``total``."""
    values = by_row(predictions, total)[rows]
    if len(blank := unanswered(values)):
        raise InputError(
            f"The predictions have NaN, infinity or no label for row {rows[blank[0]]}. Give one for every row."
        )
    return RawOutput(
        values, list(predictions.columns) if isinstance(predictions, pd.DataFrame) and values.shape[1] > 1 else None
    )


def from_columns(source: Source, options: DataOptions) -> RawOutput:
    """The predictions in the columns that ``--probabilities`` names."""
    columns = options.probability_columns()
    values = np.stack([ordinals(source, column, options.dialect()) for column in columns], 1)
    if len(blank := np.argwhere(np.isnan(values))):
        raise InputError(
            f"{source.where(blank[0, 0])}: {columns[blank[0, 1]]!r} is blank. Give a prediction for every row."
        )
    named = [entry.rpartition("=")[0] or column for entry, column in zip(options.probabilities, columns, strict=True)]
    if len(columns) > 1 and len(wrong := np.flatnonzero((abs(values.sum(1) - 1) > 0.02) | (values < 0).any(1))):
        raise InputError(
            f"{source.where(wrong[0])}: the probabilities do not sum to 1. Name one column for each class."
        )
    if len(columns) == 1 and "=" in options.probabilities[0]:
        return RawOutput(np.concatenate([1 - values, values], 1), [f"not {named[0]}", named[0]])
    return RawOutput(values, named if len(columns) > 1 else None)
