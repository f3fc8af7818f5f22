"""The contract of finding reasons for some rows, and what images, texts and signals share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from tellwhy.adapters.caller import ModelCaller
from tellwhy.adapters.masker import Masker
from tellwhy.core import Amount, Explanation, cut
from tellwhy.core.processes import ProcessGroup
from tellwhy.data.tables.cells import objects
from tellwhy.direct.oracle import Oracle, Queries, Row
from tellwhy.direct.reasons import Reasons, reasons_by_background
from tellwhy.direct.records import checked_columns, rounded
from tellwhy.direct.sentences import sentence
from tellwhy.modalities import view_of
from tellwhy.options import DirectOptions

T = TypeVar("T")
_RUNS_BETWEEN_EXCHANGES = 32


@dataclass(frozen=True)
class Job:
    """One call's work on one chunk of rows."""

    oracle: Oracle
    options: DirectOptions
    proposals: np.ndarray | None
    """[rows, units] a fitted model's evidence, which is tried first."""
    advance: Callable[[int], None]
    processes: ProcessGroup

    @property
    def keep(self) -> Amount | None:
        return None if self.options.keep is None else Amount.parse(self.options.keep)

    def proposal(self, row: Row) -> np.ndarray | None:
        if self.proposals is None:
            return None
        mask, ties = self.proposals[row.number], row.masker.ties
        return mask[: row.count] if ties is None else np.bincount(ties, mask) > 0

    def in_runs(self, work: Callable[[np.ndarray], T], size: int, rows: int | None = None) -> list[T]:
        """The result for each run of rows. Several processes take the runs in turn."""
        form, processes = self.oracle.caller.format, self.processes
        classes, size = len(form.classes), self.oracle.caller.dispatcher.rows_together(size, processes)

        def counted(run: np.ndarray) -> tuple[T, list[Any]]:
            result = work(run)
            self.advance(len(run) * processes.size)
            return result, form.own_classes[classes:]

        runs, together = (
            cut(np.arange(len(self.oracle.own.decided) if rows is None else rows), size, None),
            _RUNS_BETWEEN_EXCHANGES * processes.size,
        )
        results = [
            one
            for start in range(0, len(runs), together)
            for one in processes.divide(runs[start : start + together], counted)
        ]
        if form.open_ended:  # A function of bare labels shows new ones as it goes, and to each process other ones.
            form.classes, form.own_classes = form.classes[:classes], form.own_classes[:classes]
            form.add_classes(sorted({label for _, labels in results for label in labels}, key=str))
        return [result for result, _ in results]


class Reasoner(ABC):
    """It is made once for a model and a background, and pickles."""

    def oracle(self, caller: ModelCaller, masker: Masker, options: DirectOptions) -> Oracle:
        return Oracle.of(caller, masker, options)

    @abstractmethod
    def explain(self, job: Job) -> Explanation: ...


class UnitReasoner(Reasoner):
    """Effects are Shapley values among the pieces that are kept. A row's random numbers come from the seed and its
    content.

    As it stands, it serves for signals, and for any kind of data whose units are taken from background rows.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def reasons(self, row: Row, goal: float, keep: Amount | None, proposal: np.ndarray | None) -> Queries[Reasons]:
        return reasons_by_background(row, goal, keep, proposal)

    def found(self, job: Job) -> list[Reasons]:
        oracle, options, masker = job.oracle, job.options, job.oracle.masker
        prints = masker.inputs.fingerprints().tolist()

        def reasons(at: int) -> Queries[Reasons]:
            row = Row(oracle, at, (options.seed, prints[at]), options.calls or masker.effort.calls)
            found = yield from self.reasons(row, options.goal, job.keep, job.proposal(row))
            strengths = np.abs(found.effects) if oracle.caller.format.regression else found.effects
            order = np.argsort(-strengths.round(9), kind="stable")
            return found._replace(pieces=[found.pieces[at] for at in order.tolist()], effects=found.effects[order])

        return list(chain(*job.in_runs(lambda run: oracle.run(run.tolist(), reasons), masker.effort.together)))

    def explain(self, job: Job) -> Explanation:
        oracle, found = job.oracle, self.found(job)
        facts = {key: objects([one.facts[key] for one in found]) for key in found[0].facts}
        holds, flips = (facts.pop(key).astype(float) for key in ("holds", "flips"))
        columns = checked_columns(oracle, holds, flips, facts.pop("trials").astype(int), job.options.goal)
        columns |= facts | {"holds_empty": facts["holds_empty"].astype(bool)}
        columns |= oracle.masker.other_columns()
        columns["base"] = rounded(np.array([one.base for one in found]), 6)
        others = self.listed(
            oracle,
            [[piece for piece, _ in one.against] for one in found],
            [np.array([effect for _, effect in one.against]) for one in found],
        )
        columns["against"] = objects([record["evidence"] for record in others])
        listed = self.with_evidence(oracle, found)
        listed = replace(listed, columns=columns | dict(listed.columns))
        wholes = [sum(map(len, one.pieces)) == oracle.masker.count(row) > 1 for row, one in enumerate(found)]
        sentences = map(partial(sentence, view_of(self.kind), oracle.masker.units), listed, wholes)
        return replace(listed, columns={**listed.columns, "sentence": objects(list(sentences))})

    def with_evidence(self, oracle: Oracle, found: list[Reasons]) -> Explanation:
        return self.listed(oracle, [one.pieces for one in found], [one.effects for one in found])

    def listed(self, oracle: Oracle, pieces: list[list[np.ndarray]], effects: list[np.ndarray]) -> Explanation:
        """Each row's pieces, which are single units, as entries."""
        positions, counts = np.array([unit for some in pieces for (unit,) in some], np.intp), list(map(len, pieces))
        masker = oracle.masker
        listed = Explanation.of(
            masker.inputs, np.arange(len(pieces)), masker.units, np.array(counts, np.intp), positions
        )
        evidence = {**listed.evidence, "effect": rounded(np.concatenate(effects), 4)}
        return replace(listed, evidence=evidence, labels=oracle.caller.format.labels, claim="decision", order_free=True)
