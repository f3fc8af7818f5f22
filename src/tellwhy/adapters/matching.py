"""A model's predictions in the classes, order and scale of a target, for ``fit``, ``audit`` and ``overview``."""

from typing import Any, NamedTuple

import numpy as np

from tellwhy.adapters.outputs import OutputFormat, Predictions, key_of_class
from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data.tables.cells import listed, spelling
from tellwhy.data.targets import Target
from tellwhy.options import DataOptions


class ClassMatch(NamedTuple):
    """How a model's outputs were read, so that they are read alike on other rows. A model file stores it."""

    order: list[int] | None = None
    """Its output for each of the target's classes."""
    logits: bool | None = None


class ModelPredictions(NamedTuple):
    """The predictions of the model that is being explained, for some rows."""

    format: OutputFormat
    predictions: Predictions
    called: bool
    """Whether the model itself gave them. Otherwise the user stored them."""

    def target(self, options: DataOptions, learnt: np.ndarray) -> Target:
        """The target, where there are no labels. The ``learnt`` rows give its scale."""
        if self.format.regression:
            return Target(name="prediction", task="regression").scaled_to(self.predictions.values[learnt])
        classes, positive = self.format.classes, options.positive
        if len(classes) < 2:
            raise InputError(
                f"The model to explain predicts {classes[0]!r} for every row, so there is nothing to explain."
            )
        if positive is not None:
            chosen = [name for name in classes if key_of_class(name) == key_of_class(positive)]
            if not chosen and not self.format.single:
                raise InputError(
                    f"{Option('positive')} is {positive!r}, but the model's classes are {listed(classes, 20)}."
                )
            rest = [name for name in classes if name not in chosen]
            classes = rest + chosen if len(rest) == 1 else [f"not {positive}", positive]
        elif options.threshold is not None and len(classes) == 2:
            self.format.require_positive()
        return Target(name="prediction", task="classification", labels=list(map(spelling, classes)), values=classes)

    def as_target(
        self, target: Target, labels: np.ndarray | None, earlier: ClassMatch
    ) -> tuple[np.ndarray, ClassMatch]:
        """[N, K] in the target's own order and scale, and how the classes were matched."""
        form, (values, decided) = self.format, self.predictions
        if target.task == "regression":
            return ((values - target.centre) / target.scale).astype(np.float32), ClassMatch()
        ours, logits = list(map(key_of_class, target.labels)), form.kind == "logits"
        classes: list[Any] | None = form.classes
        if form.labels_only:
            values = np.eye(len(form.classes))[decided]
            if form.open_ended:
                values, classes = _with_every_class(values, form.classes, ours)
        elif form.single and form.classes == [0, 1] and self.called and ours not in (["0", "1"], ["false", "true"]):
            # Only a model that was called may have its own idea of which class its one number is for.
            classes = classes if labels is None and earlier.order is None else None
        elif form.single and len(ours) == 2 and sorted(map(key_of_class, form.classes)) != sorted(ours):
            classes = list(target.labels)
        if form.single and classes is not None and list(map(key_of_class, classes)) == ours:
            _warn_if_contrary(values, labels, target)
        theirs = list(map(key_of_class, classes or []))
        values = values / values.sum(1, keepdims=True)
        if len(ours) == 2 and ours[0] == f"not {ours[1]}" and ours[1] in theirs and ours[0] not in theirs:
            positive = values[:, [theirs.index(ours[1])]]
            return np.concatenate([1 - positive, positive], 1).astype(np.float32), ClassMatch(None, logits)
        if values.shape[1] != target.outputs:
            raise InputError(
                f"The model gives {values.shape[1]} classes ({listed(classes or [0, 1])}), and {target.name!r} has "
                f"{target.outputs} ({listed(target.labels)}). Give one output for each."
            )
        order = _by_name(theirs, ours)
        if order is None and labels is not None and len(np.flatnonzero(np.nansum(labels, 0))) > 1:
            order = _by_agreement(values, labels, classes or [0, 1], target)
        if (order := order or earlier.order) is None:
            order = list(range(len(ours)))
            if not form.single:
                warn(
                    f"The model's outputs are taken to be for {listed(target.labels)}, in that order. Check that they "
                    "are."
                )
        return values[:, order].astype(np.float32), ClassMatch(order, logits)

    def own_threshold(self, match: ClassMatch) -> float | None:
        """For the target's positive class."""
        line = self.format.own_threshold
        return None if line is None or match.order is None else line if match.order[1] else round(1 - line, 15)

    def own_decisions(self, match: ClassMatch) -> np.ndarray | None:
        """[N] positions among the target's classes."""
        return (
            None
            if match.order is None or self.format.labels_only
            else np.argsort(match.order)[self.predictions.decided]
        )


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


def _with_every_class(values: np.ndarray, seen: list[Any], ours: list[str]) -> tuple[np.ndarray, list[Any]]:
    """A column of zeros for each class that the model predicted for none of these rows."""
    names = [key_of_class(name) for name in seen]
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
