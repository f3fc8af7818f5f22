"""What a model's outputs mean. That is settled once, so that no row's answer depends on the rows beside it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from tellwhy.core import InputError, Option, notice
from tellwhy.data.tables.cells import fold, listed, spelling

Form = Literal["probabilities", "logits", "values", "labels", "scores"]
"""What a model declares its outputs to be. Scores are logits or values, and only the task tells which."""

MOST_CLASSES = 2000
_FEW_LABELS = 20
"""A function that gives more distinct whole numbers than this is taken to give values."""
_ROWS_TO_TELL = 20
"""Fewer rows than this say nothing about the range of a model's outputs."""
_NEGATIVE_AND_POSITIVE = {("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y")}
_NEGATIVE_AND_POSITIVE |= {("negative", "positive"), ("neg", "pos"), ("label_0", "label_1")}


class RawOutput(NamedTuple):
    """What a model returned for some rows, with what it declares about that."""

    values: np.ndarray
    """[n, outputs] numbers, or [n, 1] labels."""
    classes: list[Any] | None = None
    form: Form | None = None
    decisions: np.ndarray | None = None
    """[n] labels, where the model has a rule of its own for choosing a class."""
    picked: str | None = None
    """The name of the one output that was picked from several."""


class Predictions(NamedTuple):
    values: np.ndarray
    """[n, K] probabilities, [n, 1] values, or [n, 0] from a model that gives only labels."""
    decided: np.ndarray
    """[n] positions in ``OutputFormat.classes``. Zeros for values."""


def key_of_class(name: Any) -> str:
    return fold(spelling(name))


@dataclass
class OutputFormat:
    """Turns a model's raw outputs into predictions. Classes are positions, and their names are only labels."""

    kind: Literal["probabilities", "logits", "values", "labels"]
    classes: list[Any] = field(default_factory=list)
    """Of two, the positive one is last."""
    own_classes: list[Any] = field(default_factory=list)
    """The same classes, as the model itself names them."""
    open_ended: bool = False
    """Whether more classes may turn up, as from a function that gives labels."""
    single: bool = False
    """Whether the model gives one number, which is the second class's."""
    must_sum: bool = True
    """False for one-against-all classifiers, whose probabilities need not sum to 1."""
    swapped: bool = False
    """Whether the model's first class is the positive one."""
    positive_is_known: bool = False
    threshold: float | None = None
    """The user's: the positive class's probability, or the value, from which the decision changes."""
    own_threshold: float | None = None
    """About where the model's own rule chooses the second class, if that is not at one half."""
    typical: float = 0.0
    spread: float = 0.0
    """The median and the standard deviation of a model's values."""
    precision: float = 1e-13
    """The share of a value by which rounding may move it."""

    @classmethod
    def of(cls, raw: RawOutput, task: str | None, logits: bool = False) -> Self:
        """From what the model declares, or else from its outputs on the background."""
        values, kind = raw.values, _kind_of(raw, task, logits)
        if kind == "values":
            numbers = values[:, 0].astype(np.float64)
            precision = 3e-7 if (numbers.astype(np.float32) == numbers).all() and (numbers % 1).any() else 1e-13
            return cls(kind, typical=float(np.median(numbers)), spread=float(numbers.std()), precision=precision)
        single = kind != "labels" and values.shape[1] == 1
        if kind == "labels":
            classes = list(raw.classes or pd.factorize(values[:, 0], sort=True)[1].tolist())
            if raw.classes is None and len(classes) > max(5 * _FEW_LABELS, 0.8 * len(values)):
                raise _too_many_classes(f"a new label for nearly every input, such as {listed(classes, 3)}")
        elif single and raw.picked is not None:
            classes = [f"not {raw.picked}", raw.picked]
        else:
            classes = _distinct(raw.classes or list(range(max(2, values.shape[1]))))
        if len(classes) > MOST_CLASSES:
            raise _too_many_classes(f"{len(classes):,} classes")
        keys = tuple(map(key_of_class, classes))
        made = cls(kind, classes, list(classes), kind == "labels" and raw.classes is None, single)
        made.must_sum = raw.form != "probabilities" or raw.classes is None
        made.positive_is_known = single or keys in _NEGATIVE_AND_POSITIVE
        if raw.decisions is not None and kind != "labels":
            made.own_threshold = _threshold_in(made.decode(raw))
        return made

    @property
    def regression(self) -> bool:
        return self.kind == "values"

    @property
    def labels_only(self) -> bool:
        return self.kind == "labels"

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(spelling, self.classes))

    @property
    def line(self) -> float:
        """About where the second of two classes is chosen."""
        return self.threshold or self.own_threshold or 0.5

    def rename(self, names: list[str]) -> None:
        """Give the classes the user's names, which are in the model's order."""
        if len(names) != len(self.classes) or self.open_ended or len(set(names)) < len(names):
            raise InputError(
                f"{Option('classes')} has {listed(names)}, and the model has {listed(self.classes) or 'no classes'}. "
                "Give each class a name of its own, or leave it out for a function that gives labels."
            )
        if any(name in self.labels and name != own for name, own in zip(names, self.labels, strict=True)):
            raise InputError(
                f"{Option('classes')} would swap the model's own names, {listed(self.classes)}. Keep their order."
            )
        self.classes = list(names)

    def position_of(self, name: Any) -> int | None:
        """Of a class, by the user's name for it or the model's."""
        for names in self.classes, self.own_classes:
            if key_of_class(name) in (keys := list(map(key_of_class, names))):
                return keys.index(key_of_class(name))
        return None

    def choose_positive(self, name: Any) -> None:
        if len(self.classes) != 2:
            found = f"has {len(self.classes):,}" if self.classes else "gives values"
            raise InputError(
                f"{Option('positive')} applies to a model of two classes, and this one {found}. Leave it out."
            )
        if (position := self.position_of(name)) is None:
            raise InputError(f"{Option('positive')} is {name!r}, but the model's classes are {listed(self.classes)}.")
        if position == 0:
            self.swapped, self.classes, self.own_classes = not self.swapped, self.classes[::-1], self.own_classes[::-1]
            self.own_threshold = self.own_threshold and 1 - self.own_threshold
        self.positive_is_known = True

    def set_threshold(self, threshold: float) -> None:
        if not self.regression:
            if len(self.classes) != 2 or self.labels_only:
                raise InputError(
                    f"{Option('threshold')} applies only to the probabilities of two classes, or to a value. Leave it "
                    "out."
                )
            if not 0 < threshold < 1:
                raise InputError(
                    f"{Option('threshold', threshold)} is not a probability. Give a number between 0 and 1."
                )
            self.require_positive()
        self.threshold = threshold

    def require_positive(self) -> None:
        if not self.positive_is_known:
            raise InputError(
                f"{Option('threshold')} is a probability of the positive class, and that could be either of "
                f"{listed(self.classes)}. Name it with {Option('positive')}."
            )

    def decode(self, raw: RawOutput) -> Predictions:
        if self.labels_only:
            return Predictions(np.zeros((len(raw.values), 0)), self._positions(raw.values[:, 0]))
        if raw.values.dtype.kind not in "biuf":
            raise InputError(
                f"The model gave numbers at first, and now gives {raw.values[0, 0]!r}. Return one or the other."
            )
        values = raw.values.astype(np.float64)
        if self.regression:
            return Predictions(values, np.zeros(len(values), np.intp))
        if self.kind == "logits":
            values = scipy.special.expit(values) if self.single else scipy.special.softmax(values, 1)
        elif not are_probabilities(values, must_sum=self.must_sum):
            raise InputError(
                f"The model's outputs looked like probabilities, and now run from {values.min():.4g} to "
                f"{values.max():.4g}. Say what they are: {Option('logits', True)}, {Option('task', 'regression')}, or "
                f"{Option('output')} to pick one."
            )
        values = np.concatenate([1 - values, values], 1) if self.single else values
        likeliest, values = values.argmax(1), values[:, ::-1].copy() if self.swapped else values
        if self.threshold is not None:
            return Predictions(values, (values[:, 1] >= self.threshold).astype(np.intp))
        if raw.decisions is None:
            return Predictions(values, likeliest ^ self.swapped)
        return Predictions(
            values,
            raw.decisions.astype(np.intp) ^ self.swapped if raw.classes is None else self._positions(raw.decisions),
        )

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        codes, distinct = pd.factorize(labels)
        if new := [label for label in distinct.tolist() if label not in self.own_classes]:
            if not self.open_ended:
                raise InputError(
                    f"The model's predict gives {new[0]!r}, which is not among its classes, "
                    f"{listed(self.own_classes)}. Wrap it in a function that gives probabilities or labels."
                )
            self.add_classes(new)
        return np.array(list(map(self.own_classes.index, distinct.tolist())), np.intp)[codes]

    def add_classes(self, labels: list[Any]) -> None:
        new = [label for label in labels if label not in self.own_classes]
        if len(self.classes) + len(new) > MOST_CLASSES:
            raise _too_many_classes(f"ever more labels, such as {listed(new, 3)}")
        self.classes, self.own_classes = self.classes + new, self.own_classes + new


def _too_many_classes(found: str) -> InputError:
    return InputError(
        f"The model gives {found}, and the limit is {MOST_CLASSES:,} classes. Wrap it in a function that gives fewer "
        "classes, or a number."
    )


def _distinct(classes: list[Any]) -> list[Any]:
    """Two classes may share a name, as ImageNet's cranes do. The later ones are numbered."""
    counts = pd.Series(classes, dtype=object).to_frame("name").groupby("name", sort=False).cumcount().tolist()
    return [f"{name} ({count + 1})" if count else name for name, count in zip(classes, counts, strict=True)]


def _threshold_in(predictions: Predictions) -> float | None:
    """The shortest number that parts the model's own decisions, if they are not simply the likelier of two classes."""
    values, decided = predictions
    if values.shape[1] != 2 or (decided == values.argmax(1)).all():
        return None
    below, above = values[decided == 0, 1].max(initial=0), values[decided == 1, 1].min(initial=1)
    shortest = (round((below + above) / 2, digits) for digits in range(1, 16))
    return next((float(line) for line in shortest if below < line <= above and line < 1), None)


def are_probabilities(values: np.ndarray, *, must_sum: bool = True) -> bool:
    sums_to_one = not must_sum or values.shape[1] == 1 or abs(values.sum(1) - 1).max() <= 0.02
    return bool(sums_to_one and values.min() >= 0 and values.max() <= 1 + 1e-6)


def _kind_of(raw: RawOutput, task: str | None, logits: bool) -> Literal["probabilities", "logits", "values", "labels"]:
    values, form = raw.values, raw.form
    several, numeric = values.shape[1] > 1, values.dtype.kind in "iuf"
    if several and (values.dtype.kind not in "biuf" or form == "labels"):
        raise InputError(f"The model gives several labels for a row. Pick one with {Option('output')}.")
    if several and (task == "regression" or form == "values"):
        raise InputError(
            f"The model gives classes or several outputs. Pick one with {Option('output')}, or check {Option('task')}."
        )
    if task == "regression" and values.dtype.kind not in "biuf":
        raise InputError(f"The model gives labels such as {values[0, 0]!r}, and not numbers. Check {Option('task')}.")
    if task == "regression" or (form == "values" and task is None):
        return "values"
    if not several and (form == "labels" or not numeric or (raw.classes and np.isin(values, raw.classes).all())):
        return "labels"
    if not several and values.dtype.kind != "f" and form is None and not logits:
        if task is not None or len(np.unique(values)) <= max(_FEW_LABELS, len(values) ** 0.5):
            return "labels"
        notice(
            "The model's whole numbers are taken as values. If they are labels, pass "
            f"{Option('task', 'classification')}."
        )
        return "values"
    if logits or form == "logits" or (form == "scores" and task is not None):
        return "logits"
    if form == "probabilities" and raw.classes is not None:
        return "probabilities"
    return _kind_of_several(values) if several else _kind_of_one(values, form, task)


def _kind_of_one(
    values: np.ndarray, form: Form | None, task: str | None
) -> Literal["probabilities", "logits", "values"]:
    if form != "scores" and are_probabilities(values):
        if task is None and form is None:
            notice(
                "The model's one output is taken as a probability. If it is a value, pass "
                f"{Option('task', 'regression')}."
            )
        return "probabilities"
    if form == "values":
        raise InputError(f"The model gives values, and no probabilities. Leave out {Option('task')}.")
    if task is None:
        if form == "scores":
            raise InputError(
                f"The model's one output may be a class's logit or a value. Give {Option('logits', True)} or "
                f"{Option('task', 'regression')}."
            )
        notice(f"The model's one output is taken as a value. If it is a class's logit, pass {Option('logits', True)}.")
        return "values"
    if values.min() >= 0 and len(values) >= _ROWS_TO_TELL:
        raise _neither(values)
    notice("The model's output is not a probability, so it is taken as a logit.")
    return "logits"


def _kind_of_several(values: np.ndarray) -> Literal["probabilities", "logits"]:
    if are_probabilities(values):
        return "probabilities"
    remedy = (
        f"Pick one with {Option('output')}; or if they are the logits of one choice, pass {Option('logits', True)}."
    )
    if are_probabilities(values, must_sum=False):
        raise InputError(
            f"The model's {values.shape[1]} outputs lie between 0 and 1 and do not sum to 1, as independent "
            f"probabilities do. {remedy}"
        )
    if are_probabilities(values / 100):
        raise _neither(values)
    # Training a softmax leaves each row's logits centred near zero. Independent findings are mostly absent, so all
    # their logits can be far below zero at once. Log-probabilities are below zero too, and their exponentials sum to 1.
    # An output that is always zero, or that alone never varies, is the reference class of a choice, and no finding.
    totals = scipy.special.logsumexp(values, 1)
    is_choice = np.abs(totals).max() <= 1e-2 or (values == 0).all(0).any() or (np.ptp(values, 0) == 0).sum() == 1
    if not is_choice and (abs(values.mean()) > 1.5 or (totals < -1).mean() >= 0.1):
        raise InputError(
            f"The model's {values.shape[1]:,} outputs average {values.mean():.3g}, so each may be a finding or a "
            f"value of its own. {remedy}"
        )
    notice(
        "The model's outputs are not probabilities, so they are taken as the logits of one choice. If each is for a "
        f"finding of its own, pick one with {Option('output')}."
    )
    return "logits"


def _neither(values: np.ndarray) -> InputError:
    return InputError(
        f"The model's outputs run from {values.min():.4g} to {values.max():.4g}, so they are neither probabilities "
        f"nor likely to be logits. Divide percentages by 100, or give {Option('task', 'regression')} for a value, or "
        f"{Option('logits', True)}."
    )


class GeneratedText(OutputFormat):
    """Its predictions' values are [n, 1] texts; or log-probabilities, where the model was asked to score a text."""

    def __init__(self) -> None:
        super().__init__("labels", ["answer"], ["answer"])

    def decode(self, raw: RawOutput) -> Predictions:
        return Predictions(raw.values.astype(object), np.zeros(len(raw.values), np.intp))
