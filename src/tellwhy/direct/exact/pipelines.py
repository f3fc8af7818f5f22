"""Split a model into its preprocessing steps and final estimator, and trace each feature to the player it comes from.

Tracing needs no knowledge of the steps. Take two tables, and mix them by taking some players from the second. A feature
that comes from one player equals the second table's feature if that player was taken, and the first table's if not.
One mixture for each binary digit of the players' numbers therefore spells out the player of every feature at once.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tellwhy.direct.exact.errors import Unsupported
from tellwhy.direct.exact.tables import column_names, mix_columns, take_rows

RANDOM_MIXTURES = 4
_WRAPPERS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV", "FrozenEstimator")
"""Their probabilities are those of the model inside."""


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers and the final estimator, looking inside pipelines, searches and tuned thresholds."""
    if type(model).__name__ in _WRAPPERS:
        return unwrap(vars(model).get("estimator_", model.estimator))
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    if not hasattr(model, "named_steps"):
        return [], model
    *steps, last = (step for _, step in model.steps)
    inner, estimator = unwrap(last)
    # Resamplers, as in imbalanced-learn's pipelines, act only during training.
    active = [step for step in steps if step not in (None, "passthrough") and not hasattr(step, "fit_resample")]
    return active + inner, estimator


def transform(steps: list[Any], table: Any) -> Any:
    """Pass a table through the steps. They get a copy, since some work in place."""
    if steps:
        table = take_rows(table, np.arange(table.shape[0]))
    for step in steps:
        table = step.transform(table)
    return table


def differences(first: Any, second: Any) -> Any:
    """Return a mask of the cells in which two feature matrices differ. Two missing values are equal."""
    if sparse.issparse(first):
        return first != second
    return (first != second) & ~(np.isnan(first) & np.isnan(second))


def _differing(first: Any, second: Any) -> np.ndarray:
    return np.asarray(differences(first, second).sum(axis=0)).ravel() > 0


def trace(features_of: Callable[[Any], Any], first: Any, second: Any, groups: np.ndarray) -> np.ndarray:
    """Return each feature's player, or -1 for a feature that is equal in the two tables and so cannot be traced."""
    count = groups.max() + 1
    of_first, of_second = features_of(first), features_of(second)
    varies = _differing(of_first, of_second)
    mixes = Unsupported("a pipeline step combines several columns into one feature, as PCA does")

    def follows_second(taken: np.ndarray) -> np.ndarray:
        mixed = features_of(mix_columns(first, second, taken[groups]))
        left_first = _differing(mixed, of_first)
        if (left_first & _differing(mixed, of_second)).any():
            raise mixes
        return left_first

    players = np.zeros(len(varies), np.int64)
    for digit in range(int(count - 1).bit_length()):
        players += follows_second((np.arange(count) >> digit) & 1 == 1) << digit
    if (players >= count).any():
        raise mixes
    for taken in np.random.default_rng(0).random((RANDOM_MIXTURES, count)) < 0.5:
        if (follows_second(taken) != (taken[players] & varies)).any():
            raise mixes
    return np.where(varies, players, -1)


def trace_background(features_of: Callable[[Any], Any], background: Any, groups: np.ndarray) -> np.ndarray:
    """Trace the features that vary among the background rows, by pairing each row with the one before it."""
    rows = np.arange(background.shape[0])
    some = rows[::-2]
    if _differing(features_of(take_rows(background, some)), features_of(background)[some]).any():
        raise Unsupported("a pipeline step gives a row different features depending on the other rows in its batch")
    return trace(features_of, take_rows(background, rows), take_rows(background, np.roll(rows, 1)), groups)


def guess_columns(steps: list[Any], background: Any, features: np.ndarray) -> np.ndarray:
    """Guess the input column of these transformed columns from their names, or give -1 where names do not tell."""
    inputs = [str(name) for name in column_names(background) or (f"x{j}" for j in range(background.shape[1]))]
    names = inputs
    try:
        for step in steps:
            names = step.get_feature_names_out(names)
    except (AttributeError, TypeError, ValueError):
        return np.full(len(features), -1)
    position = {name: j for j, name in enumerate(inputs)}
    pattern = re.compile("(?:^|_)(" + "|".join(map(re.escape, sorted(inputs, key=len, reverse=True))) + ")(?:_|$)")
    matches = (pattern.search(names[feature].split("__")[-1]) for feature in features)
    return np.array([position[match[1]] if match else -1 for match in matches], np.int64)
