"""Predictions that the user has already made, as an array or as columns."""

from typing import Any

import numpy as np
import pandas as pd

from tellwhy.adapters.answers import Answers
from tellwhy.adapters.base import as_answers, by_row
from tellwhy.core import InputError
from tellwhy.data.source import Source
from tellwhy.data.tables import ordinals
from tellwhy.options import DataOptions


def from_predictions(predictions: Any, rows: np.ndarray, total: int) -> Answers:
    """Some ``rows`` of the predictions that the user made for all ``total``."""
    values = by_row(predictions, total)[rows]
    return as_answers(values, predictions.columns if isinstance(predictions, pd.DataFrame) else None, None)


def from_columns(source: Source, options: DataOptions) -> Answers:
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
        return Answers(np.concatenate([1 - values, values], 1), [f"not {named[0]}", named[0]])
    return Answers(values, named if len(columns) > 1 else None)
