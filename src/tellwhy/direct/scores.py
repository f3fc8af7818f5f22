"""How surely an output still gives a row's decision or value. Evidence *holds* on an input where its margin is above 0.

That is the one definition of ``holds``, for ``explain``, suggested changes and the audit alike.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from tellwhy.adapters.outputs import OutputFormat, Predictions
from tellwhy.core import InputError, Option

SURE = 1e-5
"""Probabilities are kept this far from 0 and 1, so that log-odds are finite."""
_TINY = 1e-9


class Outcome(NamedTuple):
    margin: np.ndarray
    """Above zero exactly where the row's decision holds, and the larger the more surely."""
    output: np.ndarray
    """The scale of effects: the log-odds of the row's decision, the value, or for bare labels 1 where it holds."""


class Score(ABC):
    @abstractmethod
    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        """``predictions`` are for inputs that were made from these rows."""


@dataclass(frozen=True)
class SameClass(Score):
    format: OutputFormat
    classes: np.ndarray
    """[rows] the class that must be decided."""

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        values, own = predictions.values, self.classes[rows]
        sign = np.where(predictions.decided == own, 1.0, -1.0)
        if self.format.labels_only:
            return Outcome(sign, (sign + 1) / 2)
        probability = values[np.arange(len(rows)), own].clip(SURE, 1 - SURE)
        log_odds = np.log(probability / (1 - probability))
        if values.shape[1] == 2:
            lead = log_odds - scipy.special.logit(self.format.line) * (2 * own - 1)
        else:
            lead = np.log(
                probability / np.where(np.arange(values.shape[1]) == own[:, None], 0, values).max(1).clip(SURE)
            )
        return Outcome(sign * (np.abs(lead) + _TINY), log_odds)


@dataclass(frozen=True)
class WithinBounds(Score):
    bounds: np.ndarray
    """[rows, 2] the lowest and the highest value that holds. An open end is infinite."""
    slack: np.ndarray | float = 0.0
    """How far rounding alone may move a value."""
    tolerances: np.ndarray | None = None

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        values, (low, high) = predictions.values[:, 0], self.bounds[rows].T
        margin = np.minimum(values - low, high - values) + np.broadcast_to(self.slack, len(self.bounds))[rows]
        return Outcome(np.where(margin == 0, np.finfo(float).tiny, margin), values)


def score_of(form: OutputFormat, own: Predictions, tolerance: str | None) -> Score:
    """For rows with these predictions.

    A value holds on its side of a threshold, or within a tolerance. By default, a value above the typical one holds
    unless it falls by more than a standard deviation, and one below unless it rises by that much.
    """
    if not form.regression:
        return SameClass(form, own.decided)
    values = own.values[:, 0]
    if form.threshold is not None:
        below = np.nextafter(form.threshold, -np.inf)
        return WithinBounds(np.where(values[:, None] >= form.threshold, [form.threshold, np.inf], [-np.inf, below]))
    if tolerance is not None:
        amount = float(tolerance.removesuffix("%"))
        tolerances = np.abs(values) * amount / 100 if tolerance.endswith("%") else np.full(len(values), amount)
        reach = tolerances[:, None] * [-1, 1]
    elif form.spread:
        tolerances = np.full(len(values), float(f"{form.spread:.2g}"))
        reach = np.where(values[:, None] >= form.typical, [-tolerances[0], np.inf], [-np.inf, tolerances[0]])
    else:
        raise InputError(
            f"The model's values have no spread from which to say how far one may move. Give {Option('tolerance')}, "
            f"or more rows as {Option('background')}."
        )
    return WithinBounds(values[:, None] + reach, form.precision * np.abs(values) + _TINY * form.spread, tolerances)
