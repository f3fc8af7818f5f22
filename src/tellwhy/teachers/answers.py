"""From what a model answered to the target's own classes, order and scale."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from tellwhy.core import InputError, notice, warn
from tellwhy.data.tables.cells import fold, listed, spelling
from tellwhy.data.targets import Target
from tellwhy.options import DataOptions

_ROWS_TO_TELL = 100
"""Fewer rows cannot show that numbers between 0 and 1 are not logits."""


class Answers(NamedTuple):
    """An existing model's output, before it is matched to the target."""

    values: np.ndarray
    """[N, K] probabilities or logits, or [N, 1] a probability, a logit or a value."""
    classes: list[Any] | None = None
    is_value: bool = False
    partial: bool = False
    """``classes`` are only those that were predicted for these rows."""
    asked: bool = False
    """The model itself gave them. Stored predictions may have another form."""


class TeacherReading(NamedTuple):
    """How a model's outputs were read, so that they are read alike on other rows."""

    order: list[int] | None = None
    """Its output for each of the target's classes."""
    logits: bool | None = None


def target_from(answers: Answers, options: DataOptions) -> Target:
    """The target, where there are no labels beside the model's predictions."""
    if options.task == "regression" or (answers.is_value and options.task is None):
        return _value_target(answers)
    values, positive = _finite(answers.values), options.positive
    single = values.shape[1] == 1 and answers.classes is None
    if single and options.task is None:
        if positive is None and not _are_shares(values):
            notice("The model's one output is taken as a value. If it is a class's logit, pass --task classification.")
            return _value_target(answers)
        notice("The model's one output is taken as class 1's. If it is a value, pass --task regression.")
    classes = answers.classes or list(range(max(2, values.shape[1])))
    if len(classes) < 2:
        raise InputError(f"The model to explain predicts {classes[0]!r} for every row, so there is nothing to explain.")
    if positive is not None:
        chosen = [name for name in classes if _key(name) == _key(positive)]
        if not chosen and not single:
            raise InputError(f"--positive is {positive!r}, but the model's classes are {listed(classes, 20)}.")
        rest = [name for name in classes if name not in chosen]
        classes = rest + chosen if len(rest) == 1 else [f"not {positive}", positive]
    return Target(name="prediction", task="classification", labels=[spelling(c) for c in classes], values=classes)


def _value_target(answers: Answers) -> Target:
    values = _as_values(answers, "the target")
    return Target(name="prediction", task="regression", centre=values.mean(), scale=values.std() or 1.0)


def _as_values(answers: Answers, name: str) -> np.ndarray:
    """[N, 1]. Whole numbers that looked like labels are values after all."""
    if answers.partial and all(isinstance(one, int) for one in answers.classes or ()):
        return answers.values @ np.array(answers.classes, np.float64)[:, None]
    if answers.values.shape[1] != 1 or answers.partial:
        raise InputError(f"The model gives classes or several outputs, and {name} is one number. Check --task.")
    return _finite(answers.values)


def _finite(values: np.ndarray) -> np.ndarray:
    if len(wrong := np.argwhere(~np.isfinite(values))):
        raise InputError(
            f"The model to explain gives NaN or infinity for row {wrong[0, 0]}. Mend that row, or the model."
        )
    return values


def _are_shares(values: np.ndarray) -> bool:
    sums_to_one = values.shape[1] == 1 or abs(values.sum(1) - 1).max() <= 0.02
    return bool(sums_to_one and values.min() >= 0 and values.max() <= 1 + 1e-6)


def _key(name: Any) -> str:
    return fold(spelling(name))


def as_targets(
    answers: Answers, target: Target, labels: np.ndarray | None, earlier: TeacherReading
) -> tuple[np.ndarray, TeacherReading]:
    """[N, K] in the target's own order and scale, and how the outputs were read."""
    if target.task == "regression":
        return ((_as_values(answers, repr(target.name)) - target.centre) / target.scale).astype(
            np.float32
        ), TeacherReading()
    values, classes = _finite(answers.values), answers.classes
    ours = [_key(label) for label in target.labels]
    logits = not answers.is_value and not _are_shares(values)
    if logits and not earlier.logits:
        if values.min() >= 0 and (values.shape[1] == 1 or _are_shares(values / 100)):
            raise InputError(
                f"The model's outputs run from {values.min():.4g} to {values.max():.4g}, so they are neither "
                "probabilities nor logits. Divide percentages by 100, or for a value give --task regression."
            )
        notice("The model's outputs are not probabilities, so they are taken as logits.")
    logits |= answers.asked and len(values) < _ROWS_TO_TELL and bool(earlier.logits)
    if answers.partial:
        values, classes = _with_every_class(values, classes or [], ours)
    elif values.shape[1] == 1:
        positive = expit(values) if logits else values.clip(0, 1)
        values = np.concatenate([1 - positive, positive], 1)
        classes = [0, 1] if labels is None and earlier.order is None else None
    else:
        values, classes = softmax(values, 1) if logits else values, classes or list(range(values.shape[1]))
    theirs = [_key(name) for name in classes or []]
    values = values / values.sum(1, keepdims=True)
    if len(ours) == 2 and ours[0] == f"not {ours[1]}" and ours[1] in theirs and ours[0] not in theirs:
        positive = values[:, [theirs.index(ours[1])]]
        return np.concatenate([1 - positive, positive], 1).astype(np.float32), TeacherReading(None, logits)
    if values.shape[1] != target.outputs:
        raise InputError(
            f"The model gives {values.shape[1]} classes ({listed(classes or [0, 1])}), and {target.name!r} has "
            f"{target.outputs} ({listed(target.labels)}). Give one output for each."
        )
    order = _by_name(theirs, ours)
    if order is None and labels is not None and len(np.flatnonzero(np.nansum(labels, 0))) > 1:
        order = _by_agreement(values, labels, classes or [0, 1], target)
    order = order or earlier.order
    if order is None:
        order = list(range(len(ours)))
        if answers.values.shape[1] > 1:
            warn(
                f"The model's outputs are taken to be for {listed(target.labels)}, in that order. Check that they are."
            )
    return values[:, order].astype(np.float32), TeacherReading(order, logits)


def _with_every_class(values: np.ndarray, seen: list[Any], ours: list[str]) -> tuple[np.ndarray, list[Any]]:
    """A column of zeros for each class that the model predicted for none of these rows."""
    names = [_key(name) for name in seen]
    for every in ours, [str(code) for code in range(len(ours))], ["false", "true"], ["-1", "1"]:
        if set(names) <= set(every):
            return values @ np.equal.outer(names, every), every
    if len(ours) == 2 and ours[0] == f"not {ours[1]}" and ours[1] not in names:
        return np.pad(values, ((0, 0), (0, 1))), [*seen, ours[1]]
    return values, seen


def _by_name(theirs: list[str], ours: list[str]) -> list[int] | None:
    """Of two classes one name is enough, unless it is a position: output 1 need not be for the label 1."""
    if sorted(theirs) == sorted(ours):
        return [theirs.index(label) for label in ours]
    if len(ours) == 2 and theirs != ["0", "1"] and (shared := set(theirs) & set(ours)):
        name = shared.pop()
        return [0, 1] if theirs.index(name) == ours.index(name) else [1, 0]
    return None


def _by_agreement(values: np.ndarray, labels: np.ndarray, classes: list[Any], target: Target) -> list[int]:
    """Each class counts equally, or the commonest would take whichever output is largest on average."""
    from scipy.optimize import linear_sum_assignment

    known = np.nan_to_num(labels)
    order = linear_sum_assignment((known / known.sum(0).clip(1)).T @ values, maximize=True)[1].tolist()
    pairs = ", ".join(f"{classes[at]} is {label!r}" for at, label in zip(order[:6], target.labels, strict=False))
    notice(f"The model's outputs were matched to the labels by agreement: {pairs}.")
    return order
