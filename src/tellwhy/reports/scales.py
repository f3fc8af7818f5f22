"""The scales on which effects add up: what each is called, and how it relates to the prediction."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tellwhy.core import Explanation


class Scale(NamedTuple):
    unit: str
    """As in "effects in log-odds"."""
    meaning: str
    style: str = ".2f"
    predicted: Callable[[float], float] | None = None
    """From the scale to a probability or a value, where that differs and depends on nothing else."""
    placed: Callable[[float], float] | None = None
    """From a threshold to the scale."""


def expit(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


def _logit(value: float) -> float:
    return math.log(value / (1 - value)) if 0 < value < 1 else math.nan


def _exp(value: float) -> float:
    return math.exp(min(value, 700))


def _log(value: float) -> float:
    return math.log(value) if value > 0 else math.nan


_SCALES = {
    "log-odds": Scale(
        "log-odds",
        "Effects are in log-odds, which add up: +0.69 doubles the odds, and −0.69 halves them.",
        predicted=expit,
        placed=_logit,
    ),
    "margin": Scale(
        "raw margin",
        "Effects are on your model's raw margin for the predicted class. That is not the class's log-odds: its "
        "probability also depends on the other classes' margins.",
    ),
    "difference": Scale(
        "log-odds",
        "Effects are on the log-odds of the class asked about, less those of the class that it is set against.",
    ),
    "probability": Scale("probability", "Effects are changes of probability: +0.1 is ten points.", ".3f", placed=float),
    "value": Scale("the prediction's units", "", "auto", placed=float),
    "log-value": Scale(
        "log units",
        "Effects are on the logarithm of the prediction: +0.69 doubles it, and −0.69 halves it.",
        predicted=_exp,
        placed=_log,
    ),
    "score": Scale("score units", "Effects are on your model's decision score, which is not a probability."),
    "decision": Scale(
        "shares of checks", "Your model gives only classes, so an effect is a change in how often it gives one."
    ),
    "log-probability": Scale(
        "log-probability", "An effect is how much a sentence raises the log-probability of the answer."
    ),
    "own": Scale("their own scale", "", ".3g"),
}


def scale_of(explanation: Explanation) -> Scale:
    columns = explanation.columns
    if "scale" in columns and len(explanation):
        name = columns["scale"][0]
        # Estimates are made from probabilities, and so are log-odds against the rest. Exact values are on the margin.
        if name == "log-odds" and len(explanation.labels) > 2 and "standard_errors" not in columns:
            name = "margin"
    elif "claims" in columns:
        name = "log-probability"
    elif "base" not in columns:
        name = "own"
    else:
        name = "log-odds" if "effects_on" in columns else "decision" if explanation.labels else "value"
    return _SCALES["difference" if "versus" in columns and name in ("log-odds", "margin") else name]


def opposite(output: Any, scale: str) -> Any:
    """The output for the other of two classes."""
    return 1 - output if scale in ("probability", "decision") else -output
