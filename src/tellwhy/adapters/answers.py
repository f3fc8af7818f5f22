"""From what a model answered to the target's own classes, order and scale."""

from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data.tables.cells import fold, listed, spelling
from tellwhy.data.targets import Target
from tellwhy.options import DataOptions

_ROWS_TO_TELL = 100
"""Fewer rows cannot show that numbers between 0 and 1 are not logits."""
ONE_OUTPUT = (
    f"The model's one output may be a class's logit or a value. Give {Option('task', 'classification')} or "
    f"{Option('task', 'regression')}."
)


Form = Literal["probabilities", "logits", "values", "labels", "scores"]
"""What a model says that its outputs are. Scores are logits or values: only the task tells which."""


class Answers(NamedTuple):
    """An existing model's output, before it is matched to the target."""

    values: np.ndarray
    """[N, K] probabilities, logits or one-hot labels, or [N, 1] a probability, a logit or a value."""
    classes: list[Any] | None = None
    form: Form | None = None
    partial: bool = False
    """``classes`` are only those that were predicted for these rows."""
    asked: bool = False
    """The model itself gave them. Stored predictions may have another form."""
    decided: np.ndarray | None = None
    """[N] places in ``classes``, where the model has a rule of its own for choosing one."""
    named: str | None = None
    """The name of the one output that was picked from several."""

    @property
    def threshold(self) -> float | None:
        """The probability of the second of two classes from which the model chooses it, where that is no half."""
        if self.decided is None or self.values.shape[1] != 2 or (self.decided == self.values.argmax(1)).all():
            return None
        below, above = (
            self.values[self.decided == 0, 1].max(initial=0),
            self.values[self.decided == 1, 1].min(initial=1),
        )
        shortest = (round((below + above) / 2, digits) for digits in range(1, 16))
        return next((float(line) for line in shortest if below < line <= above and line < 1), None)


class TeacherReading(NamedTuple):
    """How a model's outputs were read, so that they are read alike on other rows."""

    order: list[int] | None = None
    """Its output for each of the target's classes."""
    logits: bool | None = None


def target_from(answers: Answers, options: DataOptions, learnt: np.ndarray) -> Target:
    """The target, where there are no labels beside the model's predictions. The ``learnt`` rows give its scale."""
    if options.task == "regression" or (answers.form == "values" and options.task is None):
        return _value_target(answers, learnt)
    values, positive = finite(answers.values), options.positive
    single = values.shape[1] == 1 and answers.classes is None
    if single and options.task is None and answers.form not in ("probabilities", "logits"):
        if positive is None and answers.form == "scores":
            raise InputError(ONE_OUTPUT)
        if positive is None and not are_shares(values):
            notice(
                "The model's one output is taken as a value. If it is a class's logit, pass "
                f"{Option('task', 'classification')}."
            )
            return _value_target(answers, learnt)
        notice(f"The model's one output is taken as class 1's. If it is a value, pass {Option('task', 'regression')}.")
    classes = answers.classes or list(range(max(2, values.shape[1])))
    positive = answers.named if positive is None and single else positive
    if len(classes) < 2:
        raise InputError(f"The model to explain predicts {classes[0]!r} for every row, so there is nothing to explain.")
    if positive is not None:
        chosen = [name for name in classes if _key(name) == _key(positive)]
        if not chosen and not single:
            raise InputError(
                f"{Option('positive')} is {positive!r}, but the model's classes are {listed(classes, 20)}."
            )
        rest = [name for name in classes if name not in chosen]
        classes = rest + chosen if len(rest) == 1 else [f"not {positive}", positive]
    return Target(name="prediction", task="classification", labels=[spelling(c) for c in classes], values=classes)


def _value_target(answers: Answers, learnt: np.ndarray) -> Target:
    return Target(name="prediction", task="regression").scaled_to(
        as_values(answers, "the target")[learnt].astype(float)
    )


def as_values(answers: Answers, name: str) -> np.ndarray:
    """[N, 1]. Whole numbers that looked like labels are values after all."""
    if answers.partial and all(isinstance(one, int) for one in answers.classes or ()):
        return answers.values @ np.array(answers.classes, np.float64)[:, None]
    if answers.values.shape[1] != 1 or answers.partial:
        raise InputError(
            f"The model gives classes or several outputs, and {name} is one number. Check {Option('task')}."
        )
    return finite(answers.values)


def finite(values: np.ndarray) -> np.ndarray:
    if len(wrong := np.argwhere(~np.isfinite(values))):
        raise InputError(
            f"The model to explain gives NaN or infinity for row {wrong[0, 0]}. Mend that row, or the model."
        )
    return values


def are_shares(values: np.ndarray) -> bool:
    sums_to_one = values.shape[1] == 1 or abs(values.sum(1) - 1).max() <= 0.02
    return bool(sums_to_one and values.min() >= 0 and values.max() <= 1 + 1e-6)


def are_logits(answers: Answers) -> bool:
    """Of a classifier's outputs. Those that can be neither logits nor probabilities of one choice are refused."""
    values = answers.values
    if answers.form in ("logits", "scores", "values") or are_shares(values):
        return answers.form in ("logits", "scores")
    if values.min() >= 0 and values.max() <= 1:
        raise InputError(
            f"The model's {values.shape[1]} outputs lie between 0 and 1 and do not sum to 1, as independent "
            f"probabilities do. Pick one with {Option('output')}, or if they are logits, pass {Option('logits')}."
        )
    if values.min() >= 0 and (values.shape[1] == 1 or are_shares(values / 100)):
        raise InputError(
            f"The model's outputs run from {values.min():.4g} to {values.max():.4g}, so they are neither "
            f"probabilities nor logits. Divide percentages by 100, or for a value give {Option('task', 'regression')}."
        )
    several = f" If each is for a finding of its own, pick one with {Option('output')}." * (values.shape[1] > 1)
    notice(f"The model's outputs are not probabilities, so they are taken as logits.{several}")
    return True


def _warn_if_contrary(values: np.ndarray, labels: np.ndarray | None, target: Target) -> None:
    if labels is None or not (counts := np.nansum(labels, 0)).all():
        return
    negative, positive = (np.nan_to_num(labels) / counts).T @ values[:, 1]
    if positive < negative:
        warn(
            f"The model's probability is taken as that of {target.labels[1]!r}, and is lower on average in those "
            f"rows. If it is the other class's, say so with {Option('probabilities')} LABEL=COLUMN or "
            f"{Option('positive')}."
        )


def own_threshold(answers: Answers, reading: TeacherReading) -> float | None:
    """For the target's positive class."""
    line = answers.threshold
    return None if line is None or reading.order is None else line if reading.order[1] else round(1 - line, 15)


def own_decisions(answers: Answers, reading: TeacherReading) -> np.ndarray | None:
    """[N] places among the target's classes."""
    return None if answers.decided is None or reading.order is None else np.argsort(reading.order)[answers.decided]


def _key(name: Any) -> str:
    return fold(spelling(name))


def as_targets(
    answers: Answers, target: Target, labels: np.ndarray | None, earlier: TeacherReading
) -> tuple[np.ndarray, TeacherReading]:
    """[N, K] in the target's own order and scale, and how the outputs were read."""
    if target.task == "regression":
        return ((as_values(answers, repr(target.name)) - target.centre) / target.scale).astype(
            np.float32
        ), TeacherReading()
    values, classes = finite(answers.values), answers.classes
    ours = [_key(label) for label in target.labels]
    remembered = bool(earlier.logits) and (not are_shares(values) or (answers.asked and len(values) < _ROWS_TO_TELL))
    logits = remembered or are_logits(answers)
    if answers.partial:
        values, classes = _with_every_class(values, classes or [], ours)
    elif values.shape[1] == 1:
        positive = scipy.special.expit(values) if logits else values.clip(0, 1)
        values = np.concatenate([1 - positive, positive], 1)
        # One number is the positive class's. Only a model that was asked may have its own idea of which that is.
        if answers.asked and not answers.named and ours not in (["0", "1"], ["false", "true"]):
            classes = [0, 1] if labels is None and earlier.order is None else None
        elif len(ours) == 2:
            classes = list(target.labels)
            _warn_if_contrary(values, labels, target)
    else:
        values, classes = (
            scipy.special.softmax(values, 1) if logits else values,
            classes or list(range(values.shape[1])),
        )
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
