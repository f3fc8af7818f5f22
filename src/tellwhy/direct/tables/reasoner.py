"""A table's reasons from start to end: attributions, then a rule, then any change."""

from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.outputs import Predictions
from tellwhy.core import Explanation, cut, warn
from tellwhy.direct.exact import Unsupported
from tellwhy.direct.oracle import Oracle, Queries, Row
from tellwhy.direct.reasoner import Job, Reasoner
from tellwhy.direct.records import answer_columns
from tellwhy.direct.scores import SameClass, Score, WithinBounds
from tellwhy.direct.tables.attributions import Attributions, Attributor, Estimated, Exact, attributor_for
from tellwhy.direct.tables.changes import Changes, Edits
from tellwhy.direct.tables.conditions import BackgroundValues
from tellwhy.direct.tables.goals import change_goal
from tellwhy.direct.tables.records import TableFindings, table_explanation
from tellwhy.direct.tables.search import ByCalls, RuleFinder
from tellwhy.modalities.table.background import TableBackground
from tellwhy.modalities.table.containers import as_frame
from tellwhy.modalities.table.edits import AllowedEdits
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.options import DirectOptions

_CHANGED_CELLS_TOGETHER = 800
_COMPILED_TOGETHER = 1000


class TableReasoner(Reasoner):
    def __init__(self, caller: ModelCaller, background: TableBackground, options: DirectOptions) -> None:
        self.caller, self.background, self.seed = caller, background, options.seed
        masker = background.own_masker()
        self.calls = options.calls or masker.effort.calls
        self.attributor = attributor_for(caller, masker, self.calls, self.seed)
        self.values = BackgroundValues(as_frame(background.own.cells), [one.declared for one in background.types])
        self._compiled: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the compiled search's tables, which are rebuilt when they are first needed."""
        return self.__dict__ | {"_compiled": None}

    def _finder(self, job: Job, attributor: Attributor) -> RuleFinder:
        by_calls = ByCalls(self.values, self.calls - attributor.calls(self.background.groups.count), self.seed)
        classes, rivals = _asked(job.oracle)
        is_usual = rivals is None and (classes == job.oracle.own.decided).all() and job.proposals is None
        if not (isinstance(attributor, Exact) and is_usual) or attributor.has_own_rule:
            return by_calls
        if self._compiled is None or self._compiled.traced is not attributor.engine.players:
            from tellwhy.direct.tables.compiled.finder import Compiled  # It loads numba.

            try:
                self._compiled = Compiled(attributor, self.values, self.background.groups, self.seed, by_calls)
            except Unsupported:
                return by_calls
        return self._compiled

    @cached_property
    def _estimated(self) -> Estimated:
        return Estimated.within(self.caller, self.background.own_masker(), self.calls, self.seed)

    def attributions(self, masker: TableMasker, own: Predictions, rows: np.ndarray) -> tuple[Attributor, Attributions]:
        try:
            return self.attributor, self.attributor(masker, rows, own)
        except Unsupported as reason:
            warn(f"For these rows, attributions are estimated by calling the model, and are not exact: {reason}.")
            return self._estimated, self._estimated(masker, rows, own)

    def explain(self, job: Job) -> Explanation:
        oracle, masker = job.oracle, job.oracle.masker
        assert isinstance(masker, TableMasker)
        form, own, every = oracle.caller.format, oracle.own, np.arange(masker.size)
        attributor, whole = (
            self.attributions(masker, own, every) if isinstance(self.attributor, Exact) else (self.attributor, None)
        )
        (classes, rivals), finder = _asked(oracle), self._finder(job, attributor)
        changing = _Changing(job, masker, self.calls) if job.options.change else None

        def work(run: np.ndarray) -> TableFindings:
            found = attributor(masker, run, own) if whole is None else whole[run]
            values, errors, bases = _of_classes(attributor, found, classes[run], len(form.classes) == 2)
            if rivals is not None:
                theirs, more, lower = _of_classes(attributor, found, rivals[run], False)
                values, errors, bases = values - theirs, None if errors is None else errors + more, bases - lower
            support = values * _directions(oracle.score, run, values)[:, None]
            return TableFindings(
                values,
                errors,
                bases,
                support,
                finder.rules(job, run, support, found),
                changing.find(run) if changing else [],
            )

        slow = isinstance(finder, ByCalls) or changing or job.processes.size > 1
        findings = TableFindings.joined(job.in_runs(work, masker.effort.together if slow else _COMPILED_TOGETHER))
        return table_explanation(
            job,
            masker,
            findings,
            attributor.scale,
            self.values,
            changing.confirmed(findings.edits) if changing else None,
        )


def _asked(oracle: Oracle) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's class that is explained, and any class that it is set against."""
    return (
        (oracle.score.classes, oracle.score.rivals)
        if isinstance(oracle.score, SameClass)
        else (oracle.own.decided, None)
    )


def _of_classes(
    attributor: Attributor, found: Attributions, classes: np.ndarray, of_two: bool
) -> tuple[np.ndarray, Any, np.ndarray]:
    """The values, any standard errors, and the bases. The error of a difference is at most the sum of two."""
    values, bases = attributor.for_classes(found.values, classes, of_two)
    return (
        values,
        None if found.errors is None else np.abs(attributor.for_classes(found.errors, classes, of_two)[0]),
        bases,
    )


def _directions(score: Score, rows: np.ndarray, attributions: np.ndarray) -> np.ndarray:
    """[rows] -1 where it is a low value that is to be explained, and otherwise 1."""
    if not isinstance(score, WithinBounds):
        return np.ones(len(rows))
    low, high = np.isinf(score.bounds[rows]).T
    return np.where(low | (~high & (attributions.sum(1) < 0)), -1.0, 1.0)


class _Changing:
    def __init__(self, job: Job, masker: TableMasker, calls: int) -> None:
        oracle, options = job.oracle, job.options
        goal, self.wanted = change_goal(
            oracle.caller.format, oracle.own, oracle.score, options.change_to, options.change_margin
        )
        self.oracle, self.allowed = Oracle(oracle.caller, masker, oracle.own, goal), AllowedEdits(masker, options)
        self.masker, self.calls = masker, calls

    def find(self, rows: np.ndarray) -> list[Edits | None]:
        def search(at: int) -> Queries[Edits | None]:
            return Changes(Row(self.oracle, at, (0,), self.calls), self.allowed.shifts(at)).find()

        wanted, size = (
            rows[np.isin(rows, self.wanted)],
            max(1, min(32, _CHANGED_CELLS_TOGETHER // len(self.masker.names))),
        )
        found = [edits for run in cut(wanted, size, None) for edits in self.oracle.run(run.tolist(), search)]
        return list(map(dict(zip(wanted.tolist(), found, strict=True)).get, rows.tolist()))

    def confirmed(self, changes: list[Edits | None]) -> dict[int, dict[str, Any] | None]:
        """Each edited row is put to the model once more, for its own answer. One that falls short then is dropped."""
        confirmed: dict[int, dict[str, Any] | None] = dict.fromkeys(self.wanted.tolist())
        if not (found := {row: edits for row, edits in enumerate(changes) if edits is not None}):
            return confirmed
        rows, form = np.array(list(found)), self.oracle.caller.format
        sources = np.stack(list(found.values()))[:, self.masker.groups.numbers]
        predictions = self.oracle.caller.perturbed(self.masker, rows, sources < 0, sources.clip(0))
        answers = answer_columns(form, predictions)
        for at in np.flatnonzero(self.oracle.score(rows, predictions).margin <= 0).tolist():
            edits = [
                self.allowed.edit(rows[at], column, int(sources[at, column]))
                for column in np.flatnonzero(sources[at] >= 0).tolist()
            ]
            change: dict[str, Any] = {key: column[at : at + 1].tolist()[0] for key, column in answers.items()}
            if "probabilities" in change:
                change["probabilities"] = dict(zip(form.labels, change["probabilities"], strict=True))
            if edits := [edit for edit in edits if edit["from"] != edit["to"]]:
                confirmed[int(rows[at])] = {"edits": edits} | change
        return confirmed
