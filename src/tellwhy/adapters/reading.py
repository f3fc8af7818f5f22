"""How a teacher's outputs are read, settled once, so that no row's answer depends on the rows beside it."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy

from tellwhy.adapters.answers import ONE_OUTPUT, Answers, are_logits, are_shares, as_values
from tellwhy.adapters.base import Adapter
from tellwhy.adapters.modules import Module
from tellwhy.core import InputError, Option, notice
from tellwhy.core.processes import ALONE
from tellwhy.data.tables.cells import listed, spelling


class Reply(NamedTuple):
    values: np.ndarray
    """[n, K] probabilities, [n, 1] values, or [n, 0] from a model that gives only labels."""
    decided: np.ndarray
    """[n] places in ``Reading.classes``. Zeros for values."""


class Reading:
    """``sample`` is some batches on which the form of the outputs is found. ``names`` rename its classes.

    With ``recalling``, the answers for whole rows may be those that an earlier command kept.
    """

    processes = ALONE
    """Those among which the batches of each question are divided."""

    def __init__(
        self,
        teacher: Adapter,
        sample: Iterable[Any],
        task: str | None,
        names: list[str],
        threshold: float | None,
        logits: bool | None = None,
        recalling: bool = False,
    ) -> None:
        self.recalling, answers = recalling, teacher.ask(sample, recalling=recalling)
        self.teacher = copy.copy(teacher)
        _check_finite(answers)
        self.regression = _is_regression(answers, task or teacher.task, teacher)
        self.labels_only = not self.regression and answers.form == "labels"
        self.logits = not (self.regression or self.labels_only) and (logits or are_logits(answers))
        if answers.form == "values" and not self.regression and not are_shares(answers.values):
            raise InputError(f"The model gives values, and no probabilities. Leave out {Option('task')}.")
        if self.regression or self.labels_only:
            self.teacher.form = "values" if self.regression else "labels"
        self.spread = float(as_values(answers, "the value").std()) if self.regression else 0.0
        self.classes: list[Any] = [] if self.regression else _classes(answers)
        names = [] if names == teacher.classes else names
        if names and (len(names) != len(self.classes) or answers.partial or len(set(names)) < len(names)):
            raise InputError(
                f"{Option('classes')} has {listed(names)}, and the model has {listed(self.classes) or 'no classes'}. "
                "Give each class a name of its own, or leave it out for a function that gives labels."
            )
        if any(name in self.labels and name != own for name, own in zip(names, self.labels, strict=False)):
            raise InputError(
                f"{Option('classes')} would swap the model's own names, {listed(self.classes)}. Keep their order."
            )
        self.renamed = dict(zip(self.labels, names, strict=False))
        self.classes = list(names or self.classes)
        if threshold is not None and (len(self.classes) != 2 or self.labels_only):
            raise InputError(f"{Option('threshold')} applies only to the probabilities of two classes. Leave it out.")
        self.threshold = threshold
        self.line = threshold or answers.threshold or 0.5
        """About where the second of two classes is chosen. It only guides a search."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(spelling, self.classes))

    def ask(self, batches: Iterable[Any], *, whole: bool = False) -> Reply:
        answers = self.teacher.ask(batches, self.processes, recalling=whole and self.recalling)
        _check_finite(answers)
        values = answers.values
        if self.regression:
            return Reply(values, np.zeros(len(values), np.intp))
        if self.labels_only:
            decided = values.argmax(1)
            if answers.partial:
                self.classes += [name for name in answers.classes or () if name not in self.classes]
                decided = np.array(list(map(self.classes.index, answers.classes or ())))[decided]
            return Reply(values[:, :0], decided)
        if self.logits:
            values = scipy.special.expit(values) if values.shape[1] == 1 else scipy.special.softmax(values, 1)
        elif not are_shares(values):
            raise InputError(
                f"The model's outputs looked like probabilities, and now run from {values.min():.4g} to "
                f"{values.max():.4g}. Say what they are: {Option('logits')}, {Option('task', 'regression')}, or "
                f"{Option('output')} to pick one."
            )
        values = np.concatenate([1 - values, values], 1) if values.shape[1] == 1 else values
        if self.threshold is not None:
            return Reply(values, (values[:, 1] >= self.threshold).astype(np.intp))
        return Reply(values, values.argmax(1) if answers.decided is None else answers.decided)


def _check_finite(answers: Answers) -> None:
    if not np.isfinite(answers.values).all():
        raise InputError(
            "The model to explain gives NaN or infinity for a row, or for one with some of its units filled in. Mend "
            f"the model, or keep the columns that must agree together with {Option('tie')}."
        )


def _is_regression(answers: Answers, task: str | None, teacher: Adapter) -> bool:
    if task == "regression" and answers.values.shape[1] > 1 and not answers.partial:
        raise InputError(
            f"The model gives classes or several outputs. Pick one with {Option('output')}, or leave out "
            f"{Option('task')}."
        )
    if task is not None or answers.form not in (None, "scores") or answers.values.shape[1] > 1:
        return task == "regression" if task else answers.form == "values"
    if answers.form is None and are_shares(answers.values):
        notice(
            f"The model's one output is taken as a probability. If it is a value, pass {Option('task', 'regression')}."
        )
        return False
    if answers.form == "scores" or isinstance(teacher, Module):
        raise InputError(ONE_OUTPUT)
    notice(
        "The model's one output is taken as a value. If it is a class's logit, pass "
        f"{Option('task', 'classification')}."
    )
    return True


def _classes(answers: Answers) -> list[Any]:
    if answers.named is not None and answers.classes is None:
        return [f"not {answers.named}", answers.named]
    return list(answers.classes or range(max(2, answers.values.shape[1])))
