"""What a suggested change must reach. As a score, its margin is above zero until that is reached."""

from dataclasses import dataclass

import numpy as np

from tellwhy.adapters.outputs import OutputFormat, Predictions
from tellwhy.core import InputError, Option
from tellwhy.data.tables.cells import listed
from tellwhy.direct.scores import Outcome, SameClass, Score, WithinBounds

_DIRECTIONS = {"up": 1, "down": -1}


@dataclass(frozen=True)
class AnotherClass(Score):
    format: OutputFormat
    own: np.ndarray
    aim: int | None
    """The class to reach. None for any but the row's own."""
    margin: float
    """By how much its probability must pass the threshold, or with more classes, the next likeliest."""

    def __call__(self, rows: np.ndarray, predictions: Predictions) -> Outcome:
        if self.aim is None:
            outcome, reached = SameClass(self.format, self.own)(rows, predictions), predictions.decided
        else:
            towards = SameClass(self.format, np.full(len(self.own), self.aim))(rows, predictions)
            outcome, reached = Outcome(-towards.margin, -towards.output), np.full(len(rows), self.aim)
        if not self.margin:
            return outcome
        values, line = predictions.values, self.format.line
        rival = np.where(reached == 1, line, 1 - line) if values.shape[1] == 2 else np.partition(values, -2, 1)[:, -2]
        short = self.margin - (values[np.arange(len(rows)), reached] - rival)
        return outcome._replace(margin=np.where(outcome.margin > 0, outcome.margin + self.margin, short))


def change_goal(
    form: OutputFormat, own: Predictions, holding: Score, to: str | None, margin: float
) -> tuple[Score, np.ndarray]:
    """The score, and the rows that have not reached the goal as they are."""
    if isinstance(holding, WithinBounds):
        if to is not None and to not in _DIRECTIONS:
            raise InputError(f"{Option('change_to')} is {to!r}. For a model of values, give up or down.")
        values, bounds = own.values[:, 0], holding.bounds.copy()
        if to is not None:
            up = _DIRECTIONS[to] > 0
            line = bounds[:, int(up)] if holding.tolerances is None else values + _DIRECTIONS[to] * holding.tolerances
            bounds[:, int(up)], bounds[:, int(not up)] = line, -np.inf if up else np.inf
        return WithinBounds(bounds + np.array([-margin, margin]), holding.slack), np.flatnonzero(
            np.isfinite(bounds).any(1)
        )
    if margin and (form.labels_only or margin >= 1):
        raise InputError(
            f"{Option('change_margin')} is a probability, such as 0.05, and needs a model that gives them."
        )
    aim = None if to is None else form.position_of(to)
    if to is not None and aim is None:
        raise InputError(f"{Option('change_to')} is {to!r}, but the model's classes are {listed(form.classes, 20)}.")
    return AnotherClass(form, own.decided, aim, margin), np.flatnonzero(own.decided != aim)
