"""The columns of records that every kind of data shares: the prediction, and the check of its evidence."""

import math

import numpy as np

from tellwhy.adapters.outputs import OutputFormat, Predictions
from tellwhy.data.tables.cells import objects
from tellwhy.direct.oracle import Oracle
from tellwhy.direct.scores import SameClass, WithinBounds


def rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """To significant digits, beyond which a model's own sums depend on what else is in the batch."""
    return np.array([float(f"{value:.{digits}g}") for value in values.ravel().tolist()]).reshape(values.shape)


def answer_columns(form: OutputFormat, predictions: Predictions) -> dict[str, np.ndarray]:
    if not form.regression:
        probabilities = {} if form.labels_only else {"probabilities": predictions.values.round(12)}
        return {"prediction": objects(form.classes)[predictions.decided]} | probabilities
    values, line = predictions.values[:, 0], form.threshold
    sides = (
        {}
        if line is None
        else {"decision": objects([f"below {line:,.15g}", f"{line:,.15g} or more"])[1 * (values >= line)]}
    )
    return {"prediction": rounded(values, 13)} | sides


def checked_columns(
    oracle: Oracle, holds: np.ndarray, flips: np.ndarray, trials: np.ndarray, goal: float
) -> dict[str, np.ndarray]:
    form, score = oracle.caller.format, oracle.score
    if isinstance(score, SameClass):  # A class that the whole row does not get cannot be lost.
        flips = flips * (score(np.arange(len(flips)), oracle.own).margin > 0)
    columns = answer_columns(form, oracle.own) | {
        "holds": holds,
        "flips": flips,
        "trials": trials,
        "held": holds >= goal - 1e-9,
    }
    if isinstance(score, WithinBounds):
        columns |= {} if score.tolerances is None else {"tolerance": rounded(score.tolerances, 6)}
        bounds = rounded(score.bounds, 13).tolist()
        columns["bounds"] = objects([[None if math.isinf(end) else end for end in ends] for ends in bounds])
    elif isinstance(score, SameClass):
        if not form.labels_only or oracle.masker.units.scalar or (score.classes != oracle.own.decided).any():
            columns["effects_on"] = objects(form.labels)[score.classes]
        if score.rivals is not None:
            columns["versus"] = objects(form.labels)[score.rivals]
    return columns
