"""``overview``: from a model and some rows to the patterns that its decisions rest on."""

from functools import partial
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np

from tellwhy.adapters.meter import Meter
from tellwhy.core import InputError, Option, no_repeats, notice
from tellwhy.core.processes import ProcessGroup
from tellwhy.direct.calling import dispatcher_for, resumable
from tellwhy.direct.fitted_model import FittedModel
from tellwhy.direct.overviews.group_rates import GroupRates
from tellwhy.direct.overviews.page import Overview, overview_page
from tellwhy.direct.overviews.records import as_share, record_of, rightness, share_among
from tellwhy.direct.overviews.subgroups import subgroups_of
from tellwhy.direct.overviews.subject import LEAST_ROWS, Subject
from tellwhy.direct.overviews.testing import Tested, distinct, judged
from tellwhy.direct.reader import DataReader, adapter_for
from tellwhy.modalities.patterns.base import ColumnEffects, Finder, Pattern
from tellwhy.options import DirectOptions, OverviewOptions, TeacherOptions

_SHARES = 0.6, 0.15, 0.25
"""Of the calls: to propose patterns, to screen them, and to test the best."""
_LEAST_TRIALS, _SCREENING_TRIALS, _MOST_TRIALS = 8, (16, 100), 400
_FIRST_LOOK, _MOST_FURTHER_TRIALS, _MOST_FURTHER_REPEATS = 0.6, 2000, 12
_TESTED = 12, 30
"""Patterns: two for each class, within these."""


@no_repeats()
def make_overview(
    processes: ProcessGroup,
    data: Any,
    teacher: Any,
    fitted: FittedModel | None,
    device: str | None,
    options: dict[str, Any],
    answers: Path | None = None,
) -> Overview:
    """Every process takes the same steps, and asks the model about its own share of each step's batches.

    A command keeps the ``answers`` of the user's own model in a folder.
    """
    own, asking, arrays = _sorted(options)
    if fitted is not None and (wrong := next(iter(asking.chosen([*TeacherOptions.model_fields, "task"])), None)):
        raise InputError(f"{Option(wrong)} applies only to {Option('teacher')}. Leave it out.")
    if fitted is not None and fitted.target.among:
        asking = asking.model_copy(update={"target": []})  # It named a finding, which is no column.
    reader = DataReader(data, fitted, asking)
    if (finder := reader.kind.finder) is None:
        raise InputError(f"There is no overview of {reader.kind.plural}.")
    calls = own.calls or finder.usual_calls
    rows = own.rows or finder.usual_rows
    if calls < (least := finder.least_calls_a_row * (own.rows or LEAST_ROWS)):
        raise InputError(
            f"{Option('calls')} is {calls:,}, and so many rows need {least:,}. Raise it, or lower {Option('rows')}."
        )
    asked = adapter_for(teacher, asking, device) if fitted is None else fitted.adapter()
    dispatcher = dispatcher_for(teacher, asked, asking, answers if fitted is None else None)

    @no_repeats()
    def run() -> Overview:
        with resumable(run), Meter("overview") as meter, dispatcher.run(meter):
            notice(f"The model is asked about at most {calls:,} inputs, set-up included (see {Option('calls')}).")
            meter.start(calls)
            subject = Subject(reader, dispatcher, own, arrays, min(rows, calls // finder.least_calls_a_row))
            subject.caller.processes = processes
            notice(
                f"Patterns are {'defined' if own.suspect else 'sought'} in {len(subject.finding):,} of "
                f"{subject.data.total:,} rows, and tested on {len(subject.testing):,} others (see {Option('rows')})."
            )
            tested, units, effects = _examined(subject, finder, own.suspect, calls - subject.calls)
        content = _content(subject, tested, effects, reader) | {"suspected": bool(own.suspect), "units": units}
        return Overview(content, partial(overview_page, content, subject, tested))

    return run()


def _sorted(given: dict[str, Any]) -> tuple[OverviewOptions, DirectOptions, dict[str, Any]]:
    """The overview's own options, those for reading and asking, and the columns that came as arrays."""
    given = {name: value for name, value in given.items() if value is not None}
    arrays = {"y": given.pop("y")} if "y" in given else {}
    for name in "group", "subgroup":
        if hasattr(values := given.get(name), "shape") or (isinstance(values, list) and len(values) >= LEAST_ROWS):
            arrays[name], given[name] = values, name
    if wrong := next((name for name in OverviewOptions.of_single_rows if name in given), None):
        raise InputError(f"{Option(wrong)} applies only to explain. Leave it out.")
    own = {name: given.pop(name) for name in list(given) if name in OverviewOptions.model_fields}
    asking = DirectOptions.of(given)
    if len(asking.target) > 1:
        raise InputError(
            f"An overview is of one target. Give one {Option('target')}, and keep others from the model with "
            f"{Option('ignore')}."
        )
    return OverviewOptions.of(own), asking, arrays


def _examined(
    subject: Subject, kind: type[Finder], suspects: list[Any], calls: int
) -> tuple[list[Tested], list[dict[str, Any]], ColumnEffects | None]:
    """Only the last step looks at the testing rows. Suspicions take the place of the search."""
    limit, (proposing, screening, _) = subject.calls + calls, (int(share * calls) for share in _SHARES)
    finder = kind(subject.sample, subject.finding, proposing // max(1, len(suspects)))

    def screened(patterns: list[Pattern], calls: int, most: int) -> list[Pattern]:
        trials = min(calls // (4 * max(1, len(patterns))), _SCREENING_TRIALS[1])
        if trials < _LEAST_TRIALS:
            raise InputError(f"There are too few calls to try each suspicion for each class. Raise {Option('calls')}.")
        return distinct([Tested.on(subject, one, subject.finding, trials) for one in patterns], subject.finding, most)

    if suspects:
        chosen = [one for given in suspects for one in screened(finder.suspected(given), screening // len(suspects), 1)]
    else:
        proposed = finder.candidates()[: max(1, screening // (4 * _SCREENING_TRIALS[0]))]
        chosen = screened(proposed, screening, int(np.clip(2 * len(finder.classes), *_TESTED)))
        chosen = [one for one in chosen if _can_be_tested(subject, one)]
    units = finder.units()
    return _tested(subject, chosen, limit), units, finder.column_effects()


def _can_be_tested(subject: Subject, pattern: Pattern) -> bool:
    """A look or a place is pasted from the rows that show it, and trials from a single row can settle nothing."""
    showing = (pattern.shown & (subject.own.decided == pattern.label))[subject.testing].sum()
    return bool(showing >= (2 if pattern.lettered else 1))


def _tested(subject: Subject, patterns: list[Pattern], limit: int) -> list[Tested]:
    """Each gets the same trials. The calls that are left go to those that these do not settle."""

    def trials_for(count: int, share: float) -> int:
        return int(share * (limit - subject.calls)) // (4 * max(1, count))

    trials = int(np.clip(trials_for(len(patterns), _FIRST_LOOK), 1, _MOST_TRIALS))
    tested = judged([Tested.on(subject, one, subject.testing, trials) for one in patterns])
    unsettled = [one for one in tested if not one.is_settled]
    for done, one in enumerate(unsettled):
        if (trials := min(trials_for(len(unsettled) - done, 1), _MOST_FURTHER_TRIALS)) >= _LEAST_TRIALS:
            one.add(Tested.on(subject, one.pattern, subject.testing, trials, _MOST_FURTHER_REPEATS))
    return judged(tested)


def _content(
    subject: Subject, tested: list[Tested], effects: ColumnEffects | None, reader: DataReader
) -> dict[str, Any]:
    letters = iter(ascii_uppercase)
    names = [
        f"pattern {next(letters)} ({one.pattern.name})" if one.pattern.lettered else one.pattern.name for one in tested
    ]
    subgroups, differences = subgroups_of(subject, tested, names)
    rates = GroupRates(subject, effects)
    for column, groups in subgroups.items():
        for value, figures in groups.items():
            figures |= rates.figures[column][value]
    decisions = np.bincount(subject.own.decided[subject.testing], minlength=len(subject.classes)).tolist()
    content = {
        "kind": reader.kind.kind,
        "model": "teacher" if reader.model is None else "fitted",
        "caveat": reader.model and reader.model.caveat,
        "rows": len(subject.data),
        "tested_rows": len(subject.testing),
        "calls": subject.calls,
        "seed": reader.options.seed,
        "target": subject.target,
        "class_names": dict(zip(subject.sample.labels, subject.class_names, strict=True)),
        "decisions": dict(zip(subject.sample.labels, decisions, strict=True)),
        "effects_in": subject.scale,
        "patterns": [record_of(subject, *pair) for pair in zip(tested, names, strict=True)],
        "subgroups": subgroups,
        "differences": rates.differences + differences,
        "subgroup_summaries": rates.summaries,
    }
    if subject.truth is not None:
        right, rows = rightness(subject, subject.truth)
        content |= {"accuracy": as_share(share_among(subject, right, rows)), "errors": int((~right[rows]).sum())}
    return content
