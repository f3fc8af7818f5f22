"""The column to predict: classes or a number, and which class counts as positive."""

import math
from collections import Counter
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tellwhy.core import InputError, Option, decide
from tellwhy.data.labels import NEGATIVE, POSITIVE, key_of, parts_of, recoded
from tellwhy.data.source import Source
from tellwhy.data.tables import limits
from tellwhy.data.tables.cells import Cells, column_named, counted, listed, quoted, spelling
from tellwhy.data.tables.columns import Cell, Lookup, as_number
from tellwhy.data.tables.decide import commonest, kind_of, merged, spread, tally, wild, wild_cells
from tellwhy.data.tables.dialect import PLAIN, FileSource, in_force
from tellwhy.data.tables.quantities import quantities
from tellwhy.options import FileOptions

Task = Literal["classification", "regression"]

_FEW_VALUES = 20
_BARE_LABELS = {"yes", "no", "true", "false", "present", "absent", "positive", "negative"}


class Target(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    task: Task
    labels: list[str] = []
    """With two classes, the positive one is last."""
    values: list[Cell] = []
    """The labels as the caller's own Python values."""
    centre: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    others: Literal["error", "negative", "unlabelled"] = "error"
    """What a label that is not in ``labels`` is."""
    missing: list[str] = []
    european: bool | None = None
    """Whether a number had a decimal comma."""
    among: str | None = None
    """For a finding: the column that lists it among others."""
    meanings: dict[str, str] = {}
    """The labels that a blank and -1 stand for."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.values) != len(self.labels) or (self.task == "classification") != (len(self.labels) >= 2):
            raise ValueError("a classification needs two or more labels, each with a value, and a regression none")
        return self

    @classmethod
    def fit(
        cls,
        source: Source,
        column: str,
        *,
        task: Task | None = None,
        positive: str | None = None,
        negative: str | None = None,
        dialect: FileOptions = PLAIN,
    ) -> "Target":
        """Decide the task and the classes from every row, and say what was decided."""
        source.column(column)
        dialect = in_force(source, dialect)
        chosen = positive is not None or negative is not None
        if task == "regression" and chosen:
            raise InputError(
                f"{Option('positive')} and {Option('negative')} name classes, and a regression has none. Remove them."
            )
        if task == "regression" or (task is None and not chosen and _is_measured(source, column, dialect)):
            return _regression(source, column, dialect)
        return _classes(source, column, positive, negative, dialect)

    @property
    def column(self) -> str:
        return self.among or self.name

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1

    def scaled_on(self, source: Source) -> Self:
        """A copy with the centre and scale of these rows' values."""
        if self.task != "regression":
            return self
        dialect = in_force(source, FileOptions(missing=self.missing))
        return self.scaled_to(quantities(source, self.column, "number", dialect, self.european).values)

    def scaled_to(self, values: np.ndarray) -> Self:
        known = values[~np.isnan(values)]
        return (
            self.model_copy(update=dict(zip(("centre", "scale"), spread(known), strict=True))) if len(known) else self
        )

    def _cells(self, source: Source) -> Cells:
        missing = in_force(source, FileOptions(missing=self.missing)).missing
        return Cells.of(column_named(recoded(source, self.column, self.meanings, missing), self.column))

    def open_to(self, source: Source) -> Self:
        """If only held-out rows of ``source`` have some label, such rows count as unlabelled, and that is said."""
        if self.task == "regression" or self.others != "error":
            return self
        cells, lookup = self._cells(source), Lookup(map(key_of, self.labels))
        used = np.flatnonzero(cells.counts() * ~cells.blank(self.missing))
        if not (unknown := [cells.spellings[at] for at in used if lookup.find(key_of(cells.spellings[at])) < 0]):
            return self
        source.warn(
            f"No training row has the label {listed(unknown)}, so it will not be predicted, and an audit leaves out "
            "the held-out rows that have it. Correct it if it is a typo, or else train on some of those rows."
        )
        return self.model_copy(update={"others": "unlabelled"})

    def predictions(
        self, mean: np.ndarray, threshold: float | None = None, decided: np.ndarray | None = None
    ) -> np.ndarray:
        """[N] labels or values, from [N, outputs] probabilities or standardised values."""
        if self.task == "regression":
            return mean[:, 0].astype(np.float64) * self.scale + self.centre
        values = np.array(self.values, dtype=object)
        if all(type(value) is type(values[0]) and not isinstance(value, str) for value in values):
            values = np.array(self.values)
        return values[decide(mean, threshold) if decided is None else decided]

    def place_of(self, label: str, option: str) -> int:
        """The position of a label among the classes, however it is spelt."""
        if self.task == "regression":
            raise InputError(f"{option} names a class, and a regression has none. Leave it out.")
        if (at := Lookup(map(key_of, self.labels)).find(key_of(label))) < 0:
            raise InputError(f"{option} is {quoted(label)}, but the classes are {listed(self.labels, 20)}. Name one.")
        return at

    def finding_name(self, place: int) -> str:
        """A class as a sentence names it. One such as "yes" or 1 means nothing without the target's own name."""
        label = self.labels[place]
        if key_of(label) in ("yes", "true", "1", "present") and self.name not in ("target", "y", "label"):
            return self.name
        return f"{self.name} = {label}" if key_of(label) in _BARE_LABELS or label.isdigit() else label

    def encode(self, source: Source) -> np.ndarray:
        """[N, outputs] float32: one-hot, or the standardised value. A row with no label is all NaN."""
        dialect = in_force(source, FileOptions(missing=self.missing))
        if self.task == "regression":
            values = quantities(source, self.column, "number", dialect, self.european).values
            return np.clip((values - self.centre) / self.scale, -1e30, 1e30).astype(np.float32)[:, None]
        cells = self._cells(source)
        keys, known = [key_of(text) for text in cells.spellings], [key_of(label) for label in self.labels]
        lookup = Lookup(known)
        codes = np.array([lookup.find(key) for key in keys])
        blank = cells.blank(dialect.missing) & (codes < 0)
        if self.others != "error":
            for at in np.flatnonzero((codes < 0) & ~blank):
                parts = parts_of(keys[at])
                codes[at] = 1 if known[1] in parts else 0 if self.others == "negative" or known[0] in parts else -1
        elif (unknown := ((codes < 0) & ~blank)[cells.codes]).any():
            row = int(unknown.argmax())
            raise InputError(
                f"{source.where(row)}: the label {quoted(cells.spellings[cells.codes[row]])} in column "
                f"{quoted(self.column)} is not one of {listed(self.labels, 10)}. Correct it, or leave it empty."
            )
        table = np.eye(self.outputs + 1, self.outputs, dtype=np.float32)
        table[-1] = np.nan
        return table[codes[cells.codes]]


def _is_measured(source: Source, column: str, dialect: FileOptions) -> bool:
    """Whether the target is a quantity. Two values, or a few whole ones that come again, are classes."""
    kind, doubt = kind_of(source, column, dialect)
    if doubt:
        source.warn(doubt)
    if kind == "date":
        raise InputError(
            f"The target {quoted(column)} holds dates. Turn them into numbers, or pass "
            f"{Option('task', 'classification')}."
        )
    if kind is None:
        return False
    values = quantities(source, column, "number", dialect).values
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) <= 2:
        return False
    if (distinct != np.floor(distinct)).any() or len(distinct) > _FEW_VALUES or len(distinct) > len(values) / 2:
        return True
    source.notice(
        f"The target {quoted(column)} has {len(distinct)} whole values, which are taken as classes. To predict it as "
        f"a number, pass {Option('task', 'regression')}."
    )
    return False


def _nothing_to_learn(source: Source, column: str, only: list[Any]) -> InputError:
    fault = f"has only one class or value, {quoted(only[0])}" if only else "is empty"
    return InputError(
        f"In {source.name}, the target {quoted(column)} {fault}. At least two are needed: check {Option('target')}, "
        f"or say what a blank means with {Option('blank')}."
    )


def _regression(source: Source, column: str, dialect: FileOptions) -> Target:
    values, european, _ = quantities(source, column, "number", dialect)
    if len(astray := np.flatnonzero(wild(values))):
        source.warn(wild_cells(source, column, astray, "A model will learn little else."))
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max():
        raise _nothing_to_learn(source, column, [spelling(value) for value in values[:1]])
    centre, scale = spread(values)
    source.notice(
        f"Target {quoted(column)}: a number, {values.min():.6g} to {values.max():.6g}. If its values are classes, "
        f"pass {Option('task', 'classification')}."
    )
    return Target(
        name=column, task="regression", centre=centre, scale=scale, missing=dialect.missing, european=european
    )


def _classes(source: Source, column: str, positive: str | None, negative: str | None, dialect: FileOptions) -> Target:
    cells = Cells.of(column_named(source, column))
    keys = [key_of(text) for text in cells.spellings]
    classes = tally(cells, keys, cells.counts() * ~cells.blank(dialect.missing))
    if len(classes) < 2:
        raise _nothing_to_learn(source, column, [commonest(spellings) for spellings in classes.values()])
    if same := merged(classes):
        source.notice(f"In the target {quoted(column)}, {same}.")
    others: Literal["error", "negative", "unlabelled"] = "error"
    if positive is None and negative is None:
        _check_classes(source, column, classes)
        numeric = all(math.isfinite(as_number(key)) for key in classes)
        order = sorted(classes, key=lambda key: (as_number(key) if numeric else 0, key))
        if len(order) == 2 and not numeric:
            order.sort(key=lambda key: ((key in POSITIVE) - (key in NEGATIVE), -classes[key].total()))
        labels = [commonest(classes[key]) for key in order]
    else:
        labels, others = _two_sides(column, classes, positive, negative)

    own = {} if isinstance(source, FileSource) else dict(zip(cells.spellings, cells.items, strict=True))
    values = [_python(own.get(label, label), label) for label in labels]
    if others == "negative":
        values = list(labels)
    target = Target(
        name=column, task="classification", labels=labels, values=values, others=others, missing=dialect.missing
    )
    _announce(source, target, classes, guessed=positive is None and negative is None)
    return target


def _python(item: Any, label: str) -> Cell:
    value = item.item() if isinstance(item, np.bool_ | np.number) else item
    return value if type(value) in (bool, int) or (type(value) is float and math.isfinite(value)) else label


def _check_classes(source: Source, column: str, classes: dict[str, Counter[str]]) -> None:
    rows = sum(spellings.total() for spellings in classes.values())
    if len(classes) > limits.CLASSES or (len(classes) > _FEW_VALUES and len(classes) > rows / 2):
        limit = f"and the limit is {limits.CLASSES:,}" if len(classes) > limits.CLASSES else "too many to learn"
        raise InputError(
            f"In {source.name}, the target {quoted(column)} has {len(classes):,} classes in {rows:,} rows, {limit}. "
            f"Check {Option('target')}, choose one class with {Option('positive')}, or pass "
            f"{Option('task', 'regression')} if it is a number."
        )


def _two_sides(
    column: str, classes: dict[str, Counter[str]], positive: str | None, negative: str | None
) -> tuple[list[str], Literal["error", "negative", "unlabelled"]]:
    """The negative and the positive label, and what any other label is."""
    spelt = {key: commonest(spellings) for key, spellings in classes.items()}
    single = {key_of(part): part.strip() for label in spelt.values() for part in label.split("|") if part.strip()}
    single |= {key: label for key, label in spelt.items() if "|" not in key}
    known = list((spelt | single).items())
    lookup = Lookup(key for key, _ in known)

    def named(option: str, given: str) -> tuple[str, str]:
        if (at := lookup.find(key_of(spelling(given)))) < 0:
            choices = listed(sorted(single.values()), 20)
            raise InputError(f"{option} is {quoted(given)}, but the labels of {quoted(column)} are {choices}.")
        return known[at]

    if positive is None:
        if len(classes) > 2 or (no := named(Option("negative"), str(negative))[0]) not in classes:
            raise InputError(
                f"The target {quoted(column)} has more than two labels, so {Option('negative')} needs "
                f"{Option('positive')}."
            )
        return [spelt[no], *(label for key, label in spelt.items() if key != no)], "error"
    yes, yes_label = named(Option("positive"), positive)
    rest = [key for key in classes if yes not in parts_of(key)]
    plain = len(classes) == 2 and yes in classes
    if negative is not None:
        no, no_label = named(Option("negative"), negative)
        if not any(no in parts_of(key) for key in rest):
            raise InputError(
                f"Each row with {quoted(no_label)} also has {quoted(yes_label)}. Change {Option('negative')}."
            )
        return [no_label, yes_label], "error" if plain and no in classes else "unlabelled"
    if not rest:
        raise InputError(
            f"Each row of {quoted(column)} has {quoted(yes_label)}: one class only. Change {Option('positive')}."
        )
    return ([spelt[rest[0]], yes_label], "error") if plain else ([f"not {yes_label}", yes_label], "negative")


def _announce(source: Source, target: Target, classes: dict[str, Counter[str]], *, guessed: bool) -> None:
    if target.others == "error":
        sizes = [classes[key_of(label)].total() for label in target.labels]
    else:
        sizes = np.nansum(target.encode(source), axis=0, dtype=np.float64).astype(int).tolist()
    shown = ", ".join(f"{quoted(label)} ({size:,})" for label, size in zip(target.labels[:10], sizes, strict=False))
    message = f"Target {quoted(target.name)}: {len(sizes):,} classes, {shown}{', ...' if len(sizes) > 10 else '.'}"
    if len(sizes) == 2:
        message += f" The positive class is {quoted(target.labels[1])}"
        message += f" (see {Option('positive')})." if guessed else "."
    if neither := sum(spellings.total() for spellings in classes.values()) - sum(sizes):
        message += f" Neither label is on {counted(neither, 'row')}."
    if len(classes) <= 3 and (blank := len(source) - sum(sizes) - neither):
        message += f" It is blank, and so unknown, in {counted(blank, 'row')} (see {Option('blank')})."
    source.notice(message)
