"""``explain``: reasons for the predictions of the user's own model, with no fitting; or a fitted model's evidence."""

from collections.abc import Callable, Iterator
from typing import Any, overload

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.reading import Reading
from tellwhy.core import Amount, Explanation, InputError, Option, check_fits, cut, no_repeats, notice, progress, warn
from tellwhy.core.processes import ALONE, ProcessGroup
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import as_picture_rows, in_memory, is_path
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import counted, display_names, keys, objects
from tellwhy.direct.background import some_rows
from tellwhy.direct.changes import Changes, Edits
from tellwhy.direct.opening import PIECE, Opened, callable_teacher
from tellwhy.direct.oracle import Asking, Oracle, Row
from tellwhy.direct.reasons import Reasons, find_reasons
from tellwhy.direct.records import explanation_of
from tellwhy.fitted.explaining import masks_of, readable_rows
from tellwhy.fitted.loading import as_model
from tellwhy.fitted.model import Model
from tellwhy.fitted.translation.translations import Translations
from tellwhy.modalities import view_of
from tellwhy.modalities.masker import Masker
from tellwhy.options import DirectOptions, TeacherOptions
from tellwhy.options.commands import ExplainOptions
from tellwhy.options.data import as_names
from tellwhy.options.translation import TranslationExplainOptions
from tellwhy.results.about import about_rows, places_of, skipped_files, with_about
from tellwhy.results.explanations import Explanations

_CHANGES_TOGETHER = 32
_RUNS_BETWEEN_EXCHANGES = 32
_WITH_A_MODEL = {*ExplainOptions.model_fields, *TeacherOptions.model_fields, *TranslationExplainOptions.model_fields}


@overload
def explain(data: Any, teacher: None = None, *, model: Any, **options: Any) -> Explanations | Translations: ...
@overload
def explain(data: Any, teacher: Any, **options: Any) -> Explanations: ...
def explain(
    data: Any,
    teacher: Any = None,
    *,
    background: Any = None,
    model: Any = None,
    device: str | None = None,
    **options: Any,
) -> Explanations | Translations:
    """Find the evidence that holds each of a model's decisions, and check it on that model.

    Args:
        data: A path (table, image manifest, folder of images), a DataFrame, an array, or a list of texts or pictures.
        teacher: A model, a pipeline or a function; or the name or folder of a Hugging Face classifier.
        background: The rows from which hidden units are filled in, such as the training data. The default is ``data``.
        model: A fitted tellwhy model or its path. Alone, it is what is explained; with a teacher, its evidence is
            only tried first.
        device: Where a torch teacher runs.
        options: The flags of ``tellwhy explain``, with underscores.
    """
    with no_repeats():
        (whole,) = explain_in_pieces(data, teacher, background, model, device, options, rows=None)
    return whole


def explain_in_pieces(
    data: Any,
    teacher: Any,
    background: Any,
    model: Any,
    device: str | None,
    given: dict[str, Any],
    rows: int | None = PIECE,
    processes: ProcessGroup = ALONE,
) -> Iterator[Any]:
    """Of the teacher; or without one, or with ``full``, of the fitted model. A translator's come as one piece.

    ``processes`` divide the rows of a teacher.
    """
    given = {name: value for name, value in given.items() if value is not None}
    if teacher is not None and not given.get("full"):
        return _of_teacher(in_memory(data), teacher, in_memory(background), model, device, given, rows, processes)
    if model is None:
        needed = f" {Option('full')} needs {Option('model')}." * bool(given.get("full"))
        raise InputError(
            f"Name your own model with {Option('teacher')}, or a fitted one with {Option('model')}.{needed}"
        )
    if direct := next((name for name in given if name not in _WITH_A_MODEL), background is not None and "background"):
        raise InputError(
            f"{Option(direct)} applies only to reasons from {Option('teacher')}, without {Option('full')}. Leave it "
            "out."
        )
    if not isinstance(fitted := as_model(model, device, "Pass it as the teacher."), Model):
        return iter([fitted.explain(data, **given)])
    return fitted.explain_in_pieces(data, teacher=teacher, **given, **({} if rows else {"rows": None}))


def _of_teacher(
    data: Any,
    teacher: Any,
    background: Any,
    model: Any,
    device: str | None,
    given: dict[str, Any],
    rows: int | None,
    processes: ProcessGroup,
) -> Iterator[Explanations]:
    outputs = list(dict.fromkeys(as_names(given.pop("output", None))))
    options = DirectOptions.of(given | {"output": outputs[:1]})
    if not options.change and (limit := next(iter(options.chosen(["freeze", "bound"])), None)):
        raise InputError(f"{Option(limit)} applies only to {Option('change')}. Add that, or leave it out.")
    proposer = None if model is None else as_model(model, device, "Pass it as the teacher.")
    if proposer is not None and (not isinstance(proposer, Model) or proposer.explainer.concepts() is not None):
        raise InputError(
            f"That model selects no units of its input, so it has none to propose. Leave out {Option('model')}."
        )
    each = {"prediction": options}
    if len(outputs) > 1:
        each = {name: options.model_copy(update={"output": name}) for name in outputs}
    teachers = {name: callable_teacher(teacher, one, device) for name, one in each.items()}
    if getattr(data, "ndim", 0) == 3 and getattr(background, "ndim", 0) == 4:
        data = data[None]
    background = background if options.of_signals else as_picture_rows(background)
    opened, runs = Opened(data, proposer, options), dict[str, Run]()
    for name, asked in teachers.items():
        runs[name] = Run(opened, background, asked, each[name])
    first = explained = not_held = 0
    with progress("explaining", sum(run.total for run in runs.values())) as advance:
        for source in opened.sources(opened.data, rows):
            faults = opened.kind.unreadable(source, opened.settings) if options.skip_unreadable else {}
            readable, names, skipped = readable_rows(source, first, opened.settings.id, faults)
            if not len(readable):
                raise InputError(f"No file from {source.where(0)} on can be read. Check the paths.")
            usable = some_rows(source, readable)
            about = about_rows(usable.source, opened.settings, opened.kind, len(runs))
            targets = {
                name: with_about(run.explain(usable, advance, processes).named(names), about, run.labels(usable.source))
                for name, run in runs.items()
            }
            unread = skipped_files(source, faults, opened.settings, opened.kind)
            yield Explanations(targets, opened.kind.kind, skipped, options.skip_unreadable, None, unread)
            held = np.all([part.columns["held"] for part in targets.values()], 0)
            explained, not_held = explained + len(held), not_held + int((~held).sum())
            first += len(source)
    if not_held:
        warn(
            f"In {not_held:,} of {explained:,} rows, the evidence does not hold the decision in {options.goal:.0%} of "
            "fill-ins. Each record says so. A larger "
            f"{(Option('keep') + ' or ') * bool(options.keep)}{Option('calls')} may help."
        )


class Run:
    """What the pieces of one call share: the background, and how the teacher's outputs are read."""

    def __init__(self, opened: Opened, background: Any, teacher: Adapter, options: DirectOptions) -> None:
        self.options, self.proposer, self.settings, self.kind = options, opened.model, opened.settings, opened.kind
        data, first = opened.data, opened.first
        self.names = display_names(options.display_names, first)
        self.total = sum(map(len, opened.sources(data))) if is_path(data) else len(first)
        own = self._background(opened, data, "The data") if background is None else None
        sample = own or self._background(opened, background, "The background")
        like = None if self.proposer is None else self.proposer.modality
        self.fills_of = self.kind.fill_ins(teacher, sample, self.settings, options, like)
        fills = self.fills_of(sample if options.skip_unreadable else some_rows(first, np.arange(1)))
        self.keep = None if options.keep is None else Amount.parse(options.keep)
        check_fits(self.keep, Option("keep"), fills.units)
        self.reading = Reading(teacher, fills.sample(), options.task, options.classes, options.threshold)
        if options.tolerance is not None and not self.reading.regression:
            raise InputError(
                f"{Option('tolerance')} applies only to a model of values. Leave it out, or give "
                f"{Option('task', 'regression')}."
            )
        self.calls = options.calls or fills.effort.calls
        self._announce(fills)

    def _background(self, opened: Opened, data: Any, name: str) -> Dataset:
        fewest, most = self.kind.background_rows
        if len(sample := opened.sample(data, most, name.lower())) < fewest:
            raise InputError(
                f"{name} has {counted(len(sample), 'usable row')}, too few to fill in from. Give at least {fewest} as "
                f"{Option('background')}, and better some hundreds: the model's training data serves well. If the "
                f"rows are texts or pictures, name their column with {Option('text')} or {Option('image')}."
            )
        return sample

    def _announce(self, fills: Masker) -> None:
        how = f"{fills.hiding} ({fills.donors:,} of them)" if fills.donors else fills.fallback or fills.hiding
        notice(
            f"Hidden {fills.units.plural} are {how}. The model is asked about at most {self.calls:,} inputs for each "
            f"row{(', and as many again for ' + Option('change')) * self.options.change} (see {Option('calls')})."
        )
        if fills.fallback and not fills.donors:
            warn(
                "The background is too small to fill in from, so each check is one trial. Give a larger "
                f"{Option('background')}."
            )
        elif 0 < fills.donors < fills.effort.check:
            trials = fills.donors - fills.donors // 2
            warn(
                f"Each check has only {trials} fill-ins, so its figures are rough. Give a larger "
                f"{Option('background')}."
            )

    def explain(self, data: Dataset, advance: Callable[[int], None], processes: ProcessGroup) -> Explanation:
        options, is_value = self.options, self.reading.regression
        oracle = Oracle(self.reading, fills := self.fills_of(data), options.tolerance)
        proposals, prints = self._proposals(data, fills), fills.inputs.fingerprints().tolist()

        def row(at: int) -> Row:
            return Row(oracle, at, (options.seed, prints[at]), self.calls)

        def reasons(at: int) -> Asking[Reasons]:
            return find_reasons(row(at), options.goal, self.keep, proposals[at], is_value=is_value)

        def work(run: np.ndarray) -> tuple[list[Reasons], list[Edits | None], list[Any]]:
            fews = cut(run, _CHANGES_TOGETHER, None) if options.change else []
            found = oracle.run(run.tolist(), reasons)
            changes = [one for few in fews for one in oracle.run(few.tolist(), lambda at: Changes(row(at)).find())]
            advance(len(run) * processes.size)
            return found, changes, list(self.reading.classes)

        runs, classes = cut(np.arange(len(data)), fills.effort.together, None), list(self.reading.classes)
        found, changes, together = [], [], _RUNS_BETWEEN_EXCHANGES * processes.size
        for start in range(0, len(runs), together):
            for some_found, some_changes, met in processes.divide(runs[start : start + together], work):
                found += some_found
                changes += some_changes
                classes += [name for name in met if name not in classes]
        self.reading.classes = classes  # A function of bare labels shows new ones as it goes, to each process others.
        return explanation_of(oracle, found, changes, options.goal, self.names, view_of(self.kind.kind))

    def labels(self, source: Source) -> np.ndarray | None:
        """Where the teacher has several outputs, only a column of this one's name holds its labels."""
        named = [name for name in self.settings.target if self.options.output in (None, name) and source.has(name)]
        if len(named) != 1:
            return None
        labels, renamed = keys(source, named[0]), self.reading.renamed
        own = places_of(labels, list(renamed))
        if (places_of(labels, self.reading.labels) < 0).all():  # They are spelt as the model does, not as --classes.
            labels[own >= 0] = objects(list(renamed.values()))[own[own >= 0]]
        return labels

    def _proposals(self, data: Dataset, fills: Masker) -> list[np.ndarray | None]:
        if self.proposer is None:
            return [None] * len(data)
        masks = fills.places(masks_of(self.proposer.explainer, self.proposer.modality.encoder.encode(data.source)))
        if fills.ties is not None:
            return list(masks @ (fills.ties[:, None] == np.arange(fills.ties.max() + 1)))
        return [mask[: fills.count(at)] for at, mask in enumerate(masks)]
