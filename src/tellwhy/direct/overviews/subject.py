"""The model and the rows of an overview: its decisions, and the rows' labels, groups and halves."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit

from tellwhy.adapters.dispatch import Dispatcher
from tellwhy.adapters.failures import ModelFailure
from tellwhy.adapters.masker import Masker
from tellwhy.adapters.matching import ClassMatch, ModelPredictions
from tellwhy.adapters.outputs import OutputFormat, Predictions
from tellwhy.core import InputError, Option, decide, notice
from tellwhy.data.dataset import Dataset
from tellwhy.data.labels import key_of
from tellwhy.data.readers import with_column
from tellwhy.data.source import Source
from tellwhy.data.tables import keys
from tellwhy.data.tables.cells import counted, display_names, listed, spelling
from tellwhy.data.targets import Target
from tellwhy.direct.calling import set_up_caller
from tellwhy.direct.exact import Unsupported
from tellwhy.direct.reader import DataReader
from tellwhy.direct.scores import SURE
from tellwhy.direct.tables.attributions import Attributor, Estimated, Exact
from tellwhy.modalities.patterns.base import Judged, Sample
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.options import OverviewOptions, Settings

LEAST_ROWS = 40
_MOST_SUBGROUPS = 20
_ATTRIBUTED_ROWS, _PAIRS = 150, (2, 64)
"""Estimated attributions get as many pairs of orders as leave calls for that many rows, within these limits."""
_FAIR_PAIRS = 16
"""All rows share the pairs' background rows, whose error no interval shows. So rows give way to keep this many."""
_SAME_DECISIONS, _SAME_OUTPUTS = 0.98, 0.03
"""The least share of decisions that smaller copies keep, and their outputs' mean error, in standard deviations."""
_LABELS = "y (the labels)"
_BARE_LABEL = re.compile(r"-?[\d.]+|true|false|yes|no|y|n", re.IGNORECASE)


class Subject:
    """``arrays`` are columns that the caller gave apart from the data, and that the model never sees."""

    def __init__(
        self, reader: DataReader, dispatcher: Dispatcher, options: OverviewOptions, arrays: dict[str, Any], rows: int
    ) -> None:
        asking, kind = reader.options, reader.kind
        self.data = data = reader.sample(reader.data, rows, "the data")
        if len(data) < LEAST_ROWS:
            raise InputError(
                f"An overview has {counted(len(data), 'usable row')} here, and needs {LEAST_ROWS}: some hundreds "
                f"serve better. If the rows are texts or images, name their column with {Option('text')} or "
                f"{Option('image')}."
            )
        source = self._with(arrays)
        group = options.group or reader.settings.group
        settings = reader.settings.model_copy(
            update={"unit": "words"} | ({} if "group" in arrays else {"group": group})
        )
        like = None if reader.model is None else reader.model.modality
        background = kind.background(dispatcher.adapter, data, settings, asking, like)
        masker, threshold = background.own_masker(), asking.threshold or (like.settings.threshold if like else None)
        self.caller, _ = set_up_caller(dispatcher, background, asking, None, is_the_data=True)
        self.format = form = self.caller.format
        if options.positive is not None and len(form.classes) == 2 and form.position_of(options.positive) is not None:
            form.choose_positive(options.positive)
        elif options.positive is not None and not (asking.target or "y" in arrays or reader.settings.target):
            raise InputError(
                f"{Option('positive')} is {options.positive!r}, which names neither of two classes of the model, and "
                "there are no labels. Leave it out."
            )
        form.positive_is_known |= like is not None
        if threshold is not None:
            form.set_threshold(threshold)
        self.seed = asking.seed
        self.predictions = own = self.caller.own(masker, np.arange(len(data)))
        self.line = (
            (_middle(own.values[:, 0]) if threshold is None else float(np.nextafter(threshold, -np.inf)))
            if self.format.regression
            else None
        )
        """For a value, which has no decisions of its own: the two classes are the two sides of this."""
        self.classes = list(self.format.classes)
        if self.line is not None:
            self.classes = [
                f"{side} {self.line:,.15g}"
                for side in (("up to", "above") if threshold is None else ("below", "at least"))
            ]
        self.own = self._judged(own)
        masker = self._cheapest(masker)
        self.groups = Dataset.read(source, Settings(group=group, image=settings.image), [], kind).groups(
            kind.copies_in(data.source, settings)
        )
        named = settings.id or settings.image or (None if source.lines is None else settings.signal)
        self.ids = keys(source, named) if named and source.has(named) else None
        self.subgroups = {name: _subgroups(source, name) for name in options.subgroup}
        self.truth = self._truth(reader, source, own, options, "y" in arrays)
        """[N, K] whether each class is the right answer. None of a row's is, where it has no label."""
        rng, shown_names = np.random.default_rng(asking.seed), display_names(asking.display_names, data.source)
        self.sample = Sample(
            masker, self._ask, self.own, tuple(map(spelling, self.classes)), rng, self._attributions, shown_names
        )
        self.target = _target_name(reader, arrays.get("y"))
        self.class_names = [self._class_name(label) for label in self.sample.labels]
        """For sentences, where a bare 1 or True would not say what was decided."""
        self.finding, self.testing = self._halves(rng)

    def _cheapest(self, masker: Masker) -> Masker:
        """Trials on smaller copies of the rows are much quicker. They serve only if the model answers those alike."""
        if (found := masker.reduced()) is None:
            return masker
        (smaller, name), own = found, self.own
        with suppress(ModelFailure):
            copies = self._judged(self.caller.own(smaller, np.arange(len(own.decided))))
            errors = np.abs(copies.levels - own.levels).mean(0)
            if (copies.decided == own.decided).mean() >= _SAME_DECISIONS and (
                errors <= _SAME_OUTPUTS * own.levels.std(0)
            ).all():
                notice(f"Patterns are tried on {name}, which the model answers as it does the originals.")
                return smaller
        return masker

    def _class_name(self, label: str) -> str:
        if self.line is not None:
            return f"{self.target or 'values'} {label}"
        if not _BARE_LABEL.fullmatch(label):
            return label
        return f"{self.target} = {label}" if self.target else f"class {label}" if label[-1].isdigit() else label

    @property
    def calls(self) -> int:
        return self.caller.calls

    @property
    def scale(self) -> str:
        """Of a table's attributions."""
        if self._exact is not None:
            return self._exact.scale
        return "value" if self.line is not None else "decisions" if self.format.labels_only else "log-odds"

    @cached_property
    def _exact(self) -> Attributor | None:
        with suppress(Unsupported):
            if isinstance(self.sample.masker, TableMasker):
                return Exact(self.caller, self.sample.masker)
        return None

    def _attributions(self, rows: np.ndarray, calls: int) -> tuple[np.ndarray, np.ndarray, bool]:
        masker, attributor = self.sample.masker, self._exact
        assert isinstance(masker, TableMasker)
        if attributor is None:
            in_a_pair, spare = max(1, 2 * (masker.groups.count - 1)), max(0, calls - masker.size)
            if calls < 2 * in_a_pair * _PAIRS[0]:
                raise InputError(
                    f"There are too few calls for {masker.groups.count:,} columns. Raise {Option('calls')}."
                )
            usual, most = (spare // (in_a_pair * count) for count in (_ATTRIBUTED_ROWS, LEAST_ROWS))
            pairs = int(np.clip(max(usual, min(most, _FAIR_PAIRS)), *_PAIRS))
            attributor = Estimated(
                self.caller,
                masker,
                pairs,
                self.seed,
                self.scale.removesuffix("s") if self.format.labels_only else self.scale,
            )
            rows = rows[: max(2, spare // (in_a_pair * pairs))]
        values = attributor(masker, rows, self.predictions).values
        values = np.concatenate([-values, values], 2) if values.shape[2] == 1 else values
        cells = masker.rows.cells[rows] if isinstance(masker.rows.cells, np.ndarray) else masker.rows.cells.iloc[rows]
        return (
            rows,
            np.stack([masker.groups.by_column(one, cells) for one in np.moveaxis(values, 2, 0)], 2),
            attributor is self._exact,
        )

    def named(self, row: int) -> dict[str, Any]:
        """A row of the sample, as the user knows it."""
        return {"row": int(self.data.numbers[row])} | ({} if self.ids is None else {"id": self.ids[row]})

    def _with(self, arrays: dict[str, Any]) -> Source:
        source = self.data.source
        for name, values in arrays.items():
            whole = with_column(Source(pd.DataFrame(index=range(self.data.total))), name, values)
            source = with_column(source, _LABELS if name == "y" else name, whole.frame[name].iloc[self.data.numbers])
        return source

    def _judged(self, reply: Predictions) -> Judged:
        if self.line is not None:
            return Judged(reply.values * [-1, 1], (reply.values[:, 0] > self.line).astype(np.intp))
        if self.format.labels_only:
            return Judged((reply.decided[:, None] == np.arange(len(self.classes))) * 1.0, reply.decided)
        return Judged(logit(reply.values.clip(SURE, 1 - SURE)), reply.decided)

    def _ask(self, batches: Callable[[], Iterable[Any]]) -> Judged:
        return self._judged(self.caller.made(batches))

    def _truth(
        self, reader: DataReader, source: Source, own: Predictions, options: OverviewOptions, given: bool
    ) -> np.ndarray | None:
        """An output that has only a number takes the name of the label that it is matched to."""
        model = reader.model
        named = reader.options.target or (reader.settings.target if model is None else [model.target.column])
        if not (column := _LABELS if given else next(filter(source.has, named), None)):
            return None
        if model is not None:
            target = model.target.model_copy(update={"among": column})
        else:
            task = "classification" if self.line is None else "regression"
            sides = {"positive": options.positive, "negative": options.negative}
            own_labels = {key_of(spelling(one)) for one in self.classes}
            if not any(sides.values()) and len(own_labels) == 2:  # The report is on the model's own positive class.
                same = own_labels == {key_of(label) for label in set(keys(source, column)) if label is not None}
                sides["positive"] = spelling(self.classes[1]) if same else None
            target = Target.fit(source, column, task=task, dialect=reader.settings.dialect(), **sides)  # type: ignore[arg-type]
        labels, count = target.encode(source), len(self.classes)
        if self.line is not None:
            values = labels.astype(float) * target.scale + target.centre
            return np.hstack([values <= self.line, values > self.line])
        if model is not None:
            return labels == 1
        # After the rows comes one certain answer for each class, which shows the label that it goes to.
        bare, certain = self.format.labels_only, np.eye(count)
        form = OutputFormat("probabilities", self.classes)
        values, decided = (
            np.vstack([certain[own.decided] if bare else own.values, certain]),
            np.append(own.decided, np.arange(count)),
        )
        if bare:
            form.kind, form.open_ended = "labels", True
        predictions = ModelPredictions(form, Predictions(values, decided), called=True)
        padded = np.vstack([labels, np.full((count, target.outputs), np.nan)])
        places = decide(predictions.as_target(target, padded, ClassMatch())[0][-count:], None)
        if self.classes == list(range(count)) and len(set(places)) == count:
            self.classes = [target.values[at] for at in places]
        return labels[:, places] == 1

    def _halves(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Groups are dealt out in turn, those with the rarest decisions first."""
        decided = self.own.decided
        rarest = np.full(self.groups.max() + 1, len(decided))
        np.minimum.at(rarest, self.groups, np.bincount(decided)[decided])
        second = (np.lexsort([rng.random(len(rarest)), rarest]).argsort() % 2)[self.groups] == 1
        halves = rng.permutation(np.flatnonzero(~second)), rng.permutation(np.flatnonzero(second))
        if min(len(set(decided[half])) for half in halves) < 2:
            commonest = np.bincount(decided).argmax()
            few = f"Check {Option('group')}, and for copies of rows"
            remedy = f"Give rows of other decisions too, or raise {Option('rows')}"
            raise InputError(
                f"The model decides {spelling(self.classes[commonest])!r} for {(decided == commonest).sum():,} of "
                f"{len(decided):,} rows, in {counted(len(rarest), 'independent group')}, so no change of decision "
                f"can be tested. {few if len(rarest) < LEAST_ROWS / 2 else remedy}."
            )
        if self.line is not None and self.format.threshold is None:
            notice(f"The model gives values. A decision here is whether one is {self.classes[1]}, their median.")
        return halves


def _target_name(reader: DataReader, labels: Any) -> str | None:
    if reader.model is not None:
        return reader.model.target.name
    own = getattr(labels, "name", None)
    return own if isinstance(own, str) else next(iter(reader.options.target or reader.settings.target), None)


def _middle(values: np.ndarray) -> float:
    """The line that parts the values most evenly, in few digits."""
    distinct, counts = np.unique(values, return_counts=True)
    at = np.abs(counts.cumsum()[:-1] - len(values) / 2).argmin() if len(distinct) > 1 else 0
    below, above = distinct[at], distinct[min(at + 1, len(distinct) - 1)]
    short = (float(f"{(below + above) / 2:.{digits}g}") for digits in range(1, 18))
    return next((line for line in short if below <= line < above), float(below))


def _subgroups(source: Source, column: str) -> np.ndarray:
    names = np.array(["(blank)" if name is None else name for name in keys(source, column)], object)
    if len(distinct := sorted(set(names))) > _MOST_SUBGROUPS:
        raise InputError(
            f"{Option('subgroup', column)} has {len(distinct):,} values, such as {listed(distinct, 3)}, and the limit "
            f"is {_MOST_SUBGROUPS}. Gather them into fewer."
        )
    return names
