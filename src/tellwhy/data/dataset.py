"""A source with its roles read: labels, groups, weights and the split. ``fit`` and ``audit`` both start here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, notice, warn
from tellwhy.data import splits
from tellwhy.data.labels import check_uncertain, findings_in, meanings_of, recoded
from tellwhy.data.source import Source
from tellwhy.data.tables import keys, ordinals
from tellwhy.data.tables.dialect import in_force
from tellwhy.data.targets import Target
from tellwhy.options import Settings

Copies = Callable[[Source, Settings], np.ndarray | None]


class RowFiles(Protocol):
    """What a ``Modality`` reads from the files that rows name."""

    def unreadable(self, source: Source, settings: Settings) -> dict[int, str]: ...

    def file_groups(self, source: Source, settings: Settings) -> np.ndarray | None: ...


def fit_targets(source: Source, settings: Settings) -> list[Target]:
    """One for each column, or for each finding that a column lists."""

    def fitted(column: str, options: Settings) -> Target:
        check_uncertain(source, column, options)
        meanings, dialect = meanings_of(source, column, options), options.dialect()
        task = "classification" if options.task == "retrieval" or (meanings and not options.task) else options.task
        rows = recoded(source, column, meanings, in_force(source, dialect).missing)
        target = Target.fit(
            rows, column, task=task, positive=options.positive, negative=options.negative, dialect=dialect
        )
        return target.model_copy(update={"meanings": meanings})

    targets = []
    for column in settings.target:
        source.column(column)
        whole = settings.positive is not None or settings.negative is not None or settings.task == "regression"
        findings = [] if whole else findings_in(source, column, settings)
        targets += [] if findings else [fitted(column, settings)]
        for name in findings:
            target = fitted(column, settings.model_copy(update={"positive": name}))
            sides = [f"not {name}", name]
            own = {"name": name, "among": column, "labels": sides, "values": sides, "others": "negative"}
            targets.append(target.model_copy(update=own))
    if len({target.name for target in targets}) < len(targets):
        raise InputError(
            f"Two targets have the same name. Give each {Option('target')} once, and rename any finding that two "
            "columns list."
        )
    return targets


@dataclass(frozen=True)
class Dataset:
    source: Source
    """The usable rows."""
    numbers: np.ndarray
    """Their row numbers in the data as it was given."""
    total: int
    """How many rows were given."""
    labels: list[np.ndarray]
    """For each target, [N, K] with NaN where a row has no label. Empty where there is only a model's predictions."""
    group_names: np.ndarray | None
    weights: np.ndarray | None
    examples: Source | None = None
    """Where the rows are a sample of a table: those rows, and others that show the values which the sample lacks."""

    @classmethod
    def of(cls, source: Source, rows: np.ndarray | None = None) -> Self:
        """Some rows of a source, or all, without roles."""
        rows = np.arange(len(source)) if rows is None else rows
        return cls(source if len(rows) == len(source) else source.take(rows), rows, len(source), [], None, None)

    def where(self, row: int) -> str:
        """Name a row in a message, as the user knows it."""
        return f"{self.source.name}, row {self.numbers[row]}" if self.source.lines is None else self.source.where(row)

    @classmethod
    def read(
        cls,
        source: Source,
        settings: Settings,
        targets: list[Target],
        files: RowFiles | None = None,
        *,
        labels_needed: bool = True,
    ) -> Self:
        """Leave out, saying so, the rows with no label, no weight or no readable file."""
        labels = [target.encode(source) for target in targets]
        usable = np.ones(len(source), bool)
        if labels and labels_needed:
            usable = ~np.all([np.isnan(y[:, 0]) for y in labels], 0)
            if not usable.all() and settings.negative is None:
                first = source.where(int(usable.argmin()))
                warn(f"{(~usable).sum():,} rows have no label and are left out (first: {first}).")
        weights = None
        if settings.weight is not None and source.has(settings.weight):
            weights = ordinals(source, settings.weight, settings.dialect())
            if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
                raise InputError(f"{source.where(wrong[0])}: the weight is blank or negative. Give zero or more.")
            if not weights.all():
                notice(f"{(weights == 0).sum():,} rows have a weight of zero and are left out.")
            usable &= weights > 0
        numbers = np.flatnonzero(usable)
        if settings.balance and labels and len(numbers):
            if len(labels) > 1 or labels[0].shape[1] == 1:
                raise InputError(f"{Option('balance')} needs a single target of classes. Leave it out.")
            marks = splits.read_split(source.take(numbers), settings.split) if settings.split else 0 * numbers
            sides = filter(len, (numbers[marks != splits.TEST], numbers[marks == splits.TEST]))
            even = [side[splits.balanced(splits.strata_of(labels[0][side]), settings.seed)] for side in sides]
            numbers = np.sort(np.concatenate(even))
            notice(f"Balanced the classes: {len(numbers):,} of {usable.sum():,} labelled rows are used.")
        if files is not None and settings.skip_unreadable:
            numbers = np.delete(numbers, list(files.unreadable(source.take(numbers), settings)))
        if not len(numbers):
            raise InputError(f"{source.name} has no usable row: each lacks a label, or has a weight of zero.")
        kept = source if len(numbers) == len(source) else source.take(numbers)
        chosen = None if weights is None else weights[numbers]
        return cls(
            kept, numbers, len(source), [y[numbers] for y in labels], _group_names(kept, settings, files), chosen
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: np.ndarray) -> "Dataset":
        """Some of the rows, without their roles."""
        return Dataset(self.source.take(rows), self.numbers[rows], self.total, [], None, None)

    def groups(self, copies: np.ndarray | None = None) -> np.ndarray:
        """[N] group numbers. Rows with the same number in ``copies`` are one group too."""
        return splits.number_groups(self.group_names, np.arange(len(self)) if copies is None else copies)

    def strata(self) -> np.ndarray:
        return splits.strata_of(self.labels[0]) if self.labels else np.zeros(len(self), int)

    def marked(self, settings: Settings) -> np.ndarray:
        """[N] the parts that the split column gives. Without one, every row is TRAIN."""
        return splits.read_split(self.source, settings.split) if settings.split else np.zeros(len(self), np.int8)

    def split(self, settings: Settings, copies_in: Copies, part: int) -> np.ndarray:
        """[N] the parts that are marked, with ``part`` taken from the training rows if none of it is."""
        times = None
        if settings.time is not None:
            times = ordinals(self.source, settings.time, settings.dialect())
            if len(blank := np.flatnonzero(np.isnan(times))):
                raise InputError(
                    f"{self.source.where(blank[0])}: the time is blank. Give every row a time, or use "
                    f"{Option('split')}."
                )
        parts = self.marked(settings)
        if not (parts == splits.TRAIN).any():
            raise InputError(f"{self.source.name} has no training rows. Mark some as train in {settings.split!r}.")
        share = None if part == splits.VAL else 0.0 if settings.test is not None else settings.holdout
        if share == 0 or (parts == part).any():
            return parts
        groups = self.groups(copies_in(self.source, settings))
        return splits.complete(parts, part, share, self.strata(), groups, times, settings.seed)

    def only(self, rows: np.ndarray) -> "Dataset":
        """Some of the rows, with their roles."""
        names, weights = (None if role is None else role[rows] for role in (self.group_names, self.weights))
        return replace(self.take(rows), labels=[y[rows] for y in self.labels], group_names=names, weights=weights)

    def with_validation(self, parts: np.ndarray, settings: Settings, copies_in: Copies) -> np.ndarray:
        """``parts`` with validation rows, drawn without using the held-out ones."""
        rest, parts = self.only(rows := np.flatnonzero(parts != splits.TEST)), parts.copy()
        parts[rows] = rest.split(settings, copies_in, splits.VAL)
        return parts

    def with_targets(self, settings: Settings, parts: np.ndarray) -> tuple[Self, list[Target]]:
        """Settle the targets, and say what they are. No held-out label has a say in their scale, or in the classes.

        Where the held-out rows were drawn by label, every class is on both sides, so all rows give the classes.
        """
        learnt, given = parts != splits.TEST, settings.time or (self.marked(settings) == splits.TEST).any()
        source = self.source.take(np.flatnonzero(learnt))
        varied = all((y != y[:1]).any() for y in (y[learnt & ~np.isnan(y[:, 0])] for y in self.labels))
        targets = fit_targets(source if given and varied else self.source, settings)
        targets = [target.scaled_on(source).open_to(self.source) for target in targets]
        return replace(self, labels=[target.encode(self.source) for target in targets]), targets


def _group_names(source: Source, settings: Settings, files: RowFiles | None) -> np.ndarray | None:
    if files is not None and (names := files.file_groups(source, settings)) is not None:
        return names
    column = settings.group or (settings.query if settings.task == "retrieval" else None)
    return None if column is None else keys(source, column, settings.dialect())


def cell_codes(source: Source, columns: Iterable[str]) -> np.ndarray:
    """[N, columns] equal for cells that are one value."""
    return np.stack([pd.factorize(keys(source, name))[0] for name in columns], 1)


def row_hashes(codes: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(codes), index=False).to_numpy()
