"""How surely an output still gives a row's decision or value. Evidence *holds* on an input where its margin is above 0.

That is the one definition of ``holds``, for ``explain``, suggested changes and the audit alike.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from tellwhy.adapters.outputs import OutputFormat, Predictions, key_of_class
from tellwhy.core import InputError, Option
from tellwhy.data.tables.cells import listed
from tellwhy.options import DirectOptions

SURE = 1e-5
"""Probabilities are kept this far from 0 and 1, so that log-odds are finite."""
_FEW_OUTPUTS = 4
_TINY, _LEAST = 1e-9, 1e-12


class Outcome(NamedTuple):
    margin: np.ndarray
    """Above zero exactly where the row's decision holds, and the larger the more surely."""
    output: np.ndarray
    """The scale of effects: the log-odds of the row's decision, the value, or for bare labels 1 where it holds."""


def is_saturated(output: float) -> bool:
    """Whether log-odds are at their limit, where a change of the input need not show."""
    return bool(np.isclose(abs(output), np.log(1 / SURE - 1)))


def is_graded(outputs: np.ndarray) -> bool:
    """Whether a model's outputs take many values, so that a change in what it reads would show in them."""
    return len(np.unique(outputs.round(9))) > _FEW_OUTPUTS


class Score(ABC):
    @abstractmethod
    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        """``predictions`` are for inputs that were made from these rows."""

    def direction(self, row: int, values: np.ndarray) -> np.ndarray:
        """Weights for the model's own outputs, whose sum rises with the margin near these predicted ``values``."""
        raise NotImplementedError


@dataclass(frozen=True)
class SameClass(Score):
    format: OutputFormat
    classes: np.ndarray
    """[rows] the class that must be decided."""
    rivals: np.ndarray | None = None
    """[rows] where there are any, that class need only be likelier than this one."""

    def direction(self, row: int, values: np.ndarray) -> np.ndarray:
        places, own = np.arange(len(values)), self.classes[row]
        rivals = (places != own) * values.clip(1e-30) if self.rivals is None else 1.0 * (places == self.rivals[row])
        weights = ((places == own) - rivals / rivals.sum())[:: -1 if self.format.swapped else 1]
        return weights[1:].copy() if self.format.single else weights.copy()

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        values, own = predictions.values, self.classes[rows]
        sign = np.where(predictions.decided == own, 1.0, -1.0)
        if self.format.labels_only:
            return Outcome(sign, (sign + 1) / 2)
        if self.rivals is not None:
            lead = np.log(
                values[np.arange(len(rows)), own].clip(_LEAST)
                / values[np.arange(len(rows)), self.rivals[rows]].clip(_LEAST)
            )
            return Outcome(lead, lead)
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

    def direction(self, row: int, values: np.ndarray) -> np.ndarray:
        low, high = self.bounds[row]
        return np.where(values - low <= high - values, 1.0, -1.0)

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        values, (low, high) = predictions.values[:, 0], self.bounds[rows].T
        margin = np.minimum(values - low, high - values) + np.broadcast_to(self.slack, len(self.bounds))[rows]
        return Outcome(np.where(margin == 0, np.finfo(float).tiny, margin), values)


def _class_asked(form: OutputFormat, name: object, option: str) -> int | None:
    """By its name. One of several names that commas part will do, as ImageNet's "basset, basset hound" has them."""
    if name is None:
        return None
    if form.regression:
        raise InputError(f"{Option(option)} names a class, and this model gives values. Leave it out.")
    if (position := form.position_of(name)) is not None:
        return position
    key = key_of_class(name)
    fits = [at for at, label in enumerate(form.labels) if key in map(key_of_class, label.split(","))]
    if len(fits) == 1:
        return fits[0]
    near = [form.labels[at] for at in fits] or [label for label in form.labels if key in key_of_class(label)]
    raise InputError(
        f"{Option(option)} is {name!r}, which names no one class of the model. Give one such as "
        f"{listed(near or form.labels, 8)}."
    )


def _same_class(form: OutputFormat, own: Predictions, options: DirectOptions) -> SameClass:
    target, rival = (_class_asked(form, getattr(options, name), name) for name in ("target_class", "versus"))
    classes = own.decided if target is None else np.full_like(own.decided, target)
    if rival is not None and form.labels_only:
        raise InputError(f"{Option('versus')} needs probabilities, and this model gives only labels. Leave it out.")
    if rival is not None and rival == target:
        raise InputError(
            f"{Option('versus')} and {Option('target_class')} both name {form.labels[rival]!r}. Name two classes."
        )
    if rival is None or len(form.classes) == 2:
        return SameClass(form, classes)
    runners_up = np.where(np.arange(len(form.classes)) == rival, -1, own.values).argmax(1)
    return SameClass(form, classes, np.where(classes == rival, runners_up, rival))


def score_of(form: OutputFormat, own: Predictions, options: DirectOptions) -> Score:
    """For rows with these predictions.

    A value holds on its side of a threshold, or within a tolerance. By default, a value above the typical one holds
    unless it falls by more than a standard deviation, and one below unless it rises by that much.
    """
    same_class = _same_class(form, own, options)
    if not form.regression:
        return same_class
    values, tolerance = own.values[:, 0], options.tolerance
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
