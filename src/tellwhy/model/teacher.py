"""Asking a model that the user already has. It is never changed, and only its public prediction methods are called."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax

from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice
from tellwhy.data.source import Source
from tellwhy.data.tables import ordinals
from tellwhy.data.tables.cells import fold, spelling
from tellwhy.data.targets import Target
from tellwhy.model.opening import as_numpy
from tellwhy.model.options.data import DataOptions


class Answers(NamedTuple):
    """An existing model's output, before it is matched to the target."""

    values: np.ndarray
    """[N, K] probabilities or logits, or [N, 1] a probability, a logit or a value."""
    classes: list[Any] | None = None
    is_value: bool = False


def is_model(thing: Any) -> bool:
    return callable(thing) or hasattr(thing, "predict") or hasattr(thing, "predict_proba")


def columns_of(model: Any) -> list[str] | None:
    """The columns that a model was fitted on, where it says."""
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else [str(name) for name in names]


def ask(model: Any, batches: Iterable[Any]) -> Answers:
    if isinstance(model, torch.nn.Module):
        call = _torch_caller(model)
    else:
        call = getattr(model, "predict_proba", None) or getattr(model, "predict", model)
    try:
        replies = [call(batch) for batch in batches]
        values = np.concatenate([as_numpy(getattr(reply, "logits", reply)) for reply in replies])
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model to explain failed on this data: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}. "
            "Pass the data as that model expects it, or wrap the model in a function."
        ) from error
    classes = getattr(model, "classes_", None)
    if isinstance(replies[0], pd.DataFrame):
        classes = replies[0].columns
    if values.ndim == 1 and (values.dtype.kind != "f" or classes is not None):
        found, codes = np.unique(values, return_inverse=True)
        if classes is not None or values.dtype.kind not in "iu" or len(found) <= 20:
            return Answers(np.eye(len(found))[codes], found.tolist())
    is_value = hasattr(model, "predict") and not hasattr(model, "predict_proba") and hasattr(model, "score")
    return Answers(
        values.reshape(len(values), -1).astype(np.float64),
        None if classes is None else list(np.asarray(classes).tolist()),
        is_value,
    )


def _torch_caller(module: torch.nn.Module) -> Callable[[Any], Any]:
    twin = copy.deepcopy(module).eval()
    like = next(twin.parameters(), torch.zeros(()))

    @torch.no_grad()
    def call(batch: Any) -> Any:
        return twin((batch if isinstance(batch, torch.Tensor) else torch.tensor(np.array(batch, np.float64))).to(like))

    return call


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


def target_from(answers: Answers, options: DataOptions) -> Target:
    """The target, where there are no labels beside the model's predictions."""
    values = answers.values
    if values.shape[1] == 1 and answers.classes is None:
        between = bool(values.min() >= 0 and values.max() <= 1)
        if options.task == "regression" or (options.task is None and (answers.is_value or not between)):
            notice("The model's one output is taken as a value. If it is a class's logit, pass --task classification.")
            return Target(name="prediction", task="regression", centre=values.mean(), scale=values.std() or 1.0)
        notice("The model's one output is taken as class 1's. If it is a value, pass --task regression.")
    classes = answers.classes or list(range(max(2, values.shape[1])))
    if len(classes) < 2:
        raise InputError(f"The model to explain predicts {classes[0]!r} for every row, so there is nothing to explain.")
    if options.positive is not None and len(classes) == 2 and fold(spelling(classes[0])) == fold(options.positive):
        classes = classes[::-1]
    return Target(name="prediction", task="classification", labels=[spelling(c) for c in classes], values=classes)


def as_targets(
    answers: Answers, target: Target, labels: np.ndarray | None, order: list[int] | None = None
) -> tuple[np.ndarray, list[int]]:
    """[N, K] in the target's own order and scale, and which output is which class.

    Where the names do not say, a remembered ``order`` does, or else agreement with ``labels`` over all the rows.
    """
    values = answers.values
    if not np.isfinite(values).all():
        row = int(np.argwhere(~np.isfinite(values))[0, 0])
        raise InputError(f"The model to explain gives NaN or infinity for row {row}. Mend that row, or the model.")
    if target.task == "regression":
        if values.shape[1] != 1:
            raise InputError(
                f"The model gives {values.shape[1]} outputs, and {target.name!r} is one number. Check --task."
            )
        return ((values - target.centre) / target.scale).astype(np.float32), [0]
    if values.shape[1] == 1:
        positive = values if values.min() >= 0 and values.max() <= 1 else expit(values)
        values = np.concatenate([1 - positive, positive], 1)
    elif values.min() < 0 or abs(values.sum(1) - 1).max() > 0.02:
        values = softmax(values, 1)
    if values.shape[1] != target.outputs:
        raise InputError(
            f"The model gives {values.shape[1]} classes, and {target.name!r} has {target.outputs}. Give one output for each."
        )
    order = _order(values, answers.classes, target, labels, order)
    return (values[:, order] / values.sum(1, keepdims=True)).astype(np.float32), order


def _order(
    values: np.ndarray,
    classes: list[Any] | None,
    target: Target,
    labels: np.ndarray | None,
    remembered: list[int] | None,
) -> list[int]:
    from scipy.optimize import linear_sum_assignment

    theirs, ours = [fold(spelling(name)) for name in classes or []], [fold(label) for label in target.labels]
    if sorted(theirs) == sorted(ours):
        return [theirs.index(label) for label in ours]
    if len(ours) == 2 and (shared := set(theirs) & set(ours)):
        name = shared.pop()
        return [0, 1] if theirs.index(name) == ours.index(name) else [1, 0]
    if remembered or labels is None or np.isnan(labels).all():
        return remembered or list(range(len(ours)))
    order = linear_sum_assignment(np.nan_to_num(labels).T @ values, maximize=True)[1].tolist()
    names = classes or range(len(ours))
    pairs = ", ".join(f"{names[at]} is {label!r}" for at, label in list(zip(order, target.labels, strict=True))[:6])
    notice(f"The model's outputs were matched to the labels by agreement: {pairs}.")
    return order
