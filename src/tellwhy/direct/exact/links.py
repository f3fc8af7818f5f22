"""Links: how the additive output of a model becomes what its ``predict`` or ``predict_proba`` returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special


class Link(NamedTuple):
    """The name of the scale on which attributions add up, and the function from that scale to predictions."""

    scale: str
    predict: Callable[[np.ndarray], np.ndarray]


def _probabilities(output: np.ndarray) -> np.ndarray:
    return np.hstack([1 - output, output]) if output.shape[1] == 1 else output


def _logistic(output: np.ndarray) -> np.ndarray:
    return _probabilities(special.expit(output))


def _softmax(output: np.ndarray) -> np.ndarray:
    return _logistic(output) if output.shape[1] == 1 else special.softmax(output, axis=1)


def _normalized_logistic(output: np.ndarray) -> np.ndarray:
    probabilities = _logistic(output)
    return probabilities / probabilities.sum(axis=1, keepdims=True)


VALUE = Link("value", np.asarray)
SCORE = Link("score", np.asarray)
LOG = Link("log-value", np.exp)
PROBABILITY = Link("probability", _probabilities)
SOFTMAX = Link("log-odds", _softmax)  # With a single output, this is the logistic function of two classes.
ONE_VS_REST = Link("log-odds", _logistic)
NORMALIZED_ONE_VS_REST = Link("log-odds", _normalized_logistic)
LOGISTIC_REGRESSOR = Link("log-odds", special.expit)


def single_output_for_two_classes(values: np.ndarray, link: Link) -> np.ndarray:
    """Reduce a last axis of two classes to the second class's output, and leave any other as it is."""
    if values.shape[-1] != 2:
        return values
    return values[..., 1:] - values[..., :1] if link == SOFTMAX else values[..., 1:].copy()
