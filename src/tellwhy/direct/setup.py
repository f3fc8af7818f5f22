"""All that is settled once for a model and a background."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from tellwhy.adapters.dispatch import Dispatcher
from tellwhy.adapters.masker import Background, Masker
from tellwhy.adapters.outputs import OutputFormat, Predictions
from tellwhy.core import Explanation, InputError, Option, check_fits, notice, warn
from tellwhy.core.processes import ProcessGroup
from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import counted, keys, objects, spelling
from tellwhy.direct.calling import set_up_caller
from tellwhy.direct.fitted_model import FittedModel
from tellwhy.direct.reader import DataReader
from tellwhy.direct.reasoner import Job, Reasoner, UnitReasoner
from tellwhy.direct.regions import ImageReasoner
from tellwhy.direct.sources import SourceReasoner, set_up_generation
from tellwhy.direct.spans import TextReasoner
from tellwhy.direct.tables.reasoner import TableReasoner
from tellwhy.modalities.table.background import TableBackground
from tellwhy.modalities.text.prompts import Prompts
from tellwhy.options import DirectOptions, Settings
from tellwhy.results.about import places_of

_ONE_SIDED = 0.95
_REASONERS = {"image": ImageReasoner, "text": TextReasoner}


class Setup:
    """With no ``background``, the ``reader``'s own data serves as one."""

    def __init__(
        self, reader: DataReader, background: Any, dispatcher: Dispatcher, options: DirectOptions, example: bool
    ) -> None:
        """``example`` says that the reader's data is what will be explained, and not the background itself."""
        kind, name = reader.kind, "The data" if background is None else "The background"
        fewest, most = kind.background_limits
        sample = reader.sample(reader.data if background is None else background, most, name.lower())
        if len(sample) < fewest:
            raise InputError(
                f"{name} has {counted(len(sample), 'usable row')}, too few for a background. Give at least {fewest} as "
                f"{Option('background')}, and better some hundreds: the model's training data serves well. If the rows "
                f"are texts or images, name their column with {Option('text')} or {Option('image')}."
            )
        like = None if reader.model is None else reader.model.modality
        first = reader.first if example and background is not None else None
        self.kind, self.options, self.stacked_images = kind.kind, options, getattr(background, "ndim", 0) == 4
        self.background: Background
        self.reasoner: Reasoner
        if dispatcher.adapter.task == "generation":
            self.background, self.reasoner = (
                Prompts(dispatcher.adapter, sample, reader.settings, options),
                SourceReasoner(options),
            )
            self.caller = set_up_generation(
                dispatcher, self.background, options, sample.total if background is None else None
            )
        else:
            self.background = kind.background(dispatcher.adapter, sample, reader.settings, options, like, first)
            self.caller, seen = set_up_caller(
                dispatcher, self.background, options, options.threshold, is_the_data=background is None
            )
            self.reasoner = _REASONERS.get(kind.kind, UnitReasoner)(kind.kind)
        if isinstance(self.background, TableBackground):
            if background is None:
                _refuse_one_sided(self.caller.format, seen)
            self.reasoner = TableReasoner(self.caller, self.background, options)
        self._announce(masker := self.background.own_masker())
        form = self.caller.format
        digest = hashlib.sha256(masker.inputs.fingerprints().tobytes()).hexdigest()[:16]
        self.settings: dict[str, Any] = {
            "threshold": options.threshold,
            "positive": form.labels[1] if form.positive_is_known else None,
        }
        self.settings |= {
            "background": {"rows": len(sample), "digest": digest},
            "seed": options.seed,
            "version": version("tellwhy"),
        }
        """What a record says about how it was made."""

    def _announce(self, masker: Masker) -> None:
        if masker.for_checks:  # Each record names its fills.
            return
        size = masker.background_size
        how = f"{masker.hiding} ({size:,} of them)" if size else masker.fills[0]
        notice(f"Hidden {masker.units.plural} are {how}.")
        if not size:
            warn(
                f"The background is too small to take {masker.units.plural} from, so each reason gets one check. Give "
                f"a larger {Option('background')}."
            )
        elif 0 < size < masker.effort.check:
            warn(
                f"Each reason gets only {size - size // 2} checks, so its figures are rough. Give a larger "
                f"{Option('background')}."
            )

    def explain(
        self,
        proposer: FittedModel | None,
        data: Dataset,
        settings: Settings,
        options: DirectOptions,
        advance: Callable[[int], None],
        processes: ProcessGroup,
    ) -> Explanation:
        masker, form = self.background.masker(data, settings), self.caller.format
        if options.tolerance is not None and (not form.regression or form.threshold is not None):
            raise InputError(
                f"{Option('tolerance')} applies only to a model of values, with no {Option('threshold')}. Leave it "
                f"out, or give {Option('task', 'regression')}."
            )
        proposals = None if proposer is None else masker.places(proposer.evidence_masks(data.source))
        job = Job(self.reasoner.oracle(self.caller, masker, options), options, proposals, advance, processes)
        check_fits(job.keep, Option("keep"), masker.units)
        found = self.reasoner.explain(job)
        if (values := found.columns.get("attributions")) is not None:
            alone = (factor for factor in found.factors if len(factor.columns) == 1)
            found = replace(found, unread=frozenset(one.name for one in alone if not values[:, one.columns].any()))
        return replace(
            found,
            columns={**found.columns, "settings": objects([self.settings | {"holds": options.goal}] * len(found))},
        )

    def labels(self, source: Source, targets: list[str]) -> np.ndarray | None:
        """The rows' labels. Where the model has several outputs, only a column of this one's name holds them."""
        form = self.caller.format
        if len(named := [name for name in targets if self.options.output in (None, name) and source.has(name)]) != 1:
            return None
        labels = keys(source, named[0])
        if (
            places_of(labels, form.labels) < 0
        ).all():  # They are spelt as the model does, and not as the user renamed them.
            own = places_of(labels, list(map(spelling, form.own_classes)))
            labels[own >= 0] = objects(form.labels)[own[own >= 0]]
        return labels


def _refuse_one_sided(form: OutputFormat, seen: Predictions) -> None:
    """Against rows that all get one decision, that decision would hold with no evidence at all."""
    if form.regression and form.threshold is None:
        return
    decided = seen.values[:, 0] >= form.threshold if form.regression else seen.decided
    if (share := np.bincount(decided).max() / len(decided)) >= _ONE_SIDED:
        raise InputError(
            f"{share:.0%} of these rows get the same decision, so they cannot be their own background: that decision "
            f"would need no reason. Give rows like those that the model was trained on as {Option('background')}."
        )
