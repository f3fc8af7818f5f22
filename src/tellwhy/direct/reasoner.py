"""The contract of finding reasons for some rows, and the way for images, texts and signals."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from tellwhy.core import Amount, Explanation, cut
from tellwhy.core.processes import ProcessGroup
from tellwhy.data.tables.cells import objects
from tellwhy.direct.oracle import Oracle, Queries, Row
from tellwhy.direct.reasons import Reasons, find_reasons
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

    def in_runs(self, work: Callable[[np.ndarray], T], size: int) -> list[T]:
        """The result for each run of rows. Several processes take the runs in turn."""
        form, processes = self.oracle.caller.format, self.processes
        classes, size = len(form.classes), self.oracle.caller.dispatcher.rows_together(size, processes)

        def counted(run: np.ndarray) -> tuple[T, list[Any]]:
            result = work(run)
            self.advance(len(run) * processes.size)
            return result, form.own_classes[classes:]

        runs, together = (
            cut(np.arange(len(self.oracle.own.decided)), size, None),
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

    @abstractmethod
    def explain(self, job: Job) -> Explanation: ...


class UnitReasoner(Reasoner):
    """Effects are Shapley values among the kept units. A row's random numbers come from the seed and its content."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def explain(self, job: Job) -> Explanation:
        oracle, options, masker = job.oracle, job.options, job.oracle.masker
        prints, is_value = masker.inputs.fingerprints().tolist(), oracle.caller.format.regression

        def reasons(at: int) -> Queries[Reasons]:
            row = Row(oracle, at, (options.seed, prints[at]), options.calls or masker.effort.calls)
            return find_reasons(row, options.goal, job.keep, job.proposal(row), is_value=is_value)

        found = [
            one
            for some in job.in_runs(lambda run: oracle.run(run.tolist(), reasons), masker.effort.together)
            for one in some
        ]
        checks = np.array([(one.evidence.holds, one.evidence.flips) for one in found]).T
        columns = checked_columns(
            oracle, checks[0], checks[1], np.array([len(one.evidence.checked) for one in found]), options.goal
        )
        if found[0].fallback is not None:
            columns[str(masker.fallback)] = objects(
                [dict(zip(("holds", "flips"), one.fallback or (), strict=True)) for one in found]
            )
        columns["base"] = rounded(np.array([one.base for one in found]), 6)
        columns["against"] = objects([record["evidence"] for record in _listed(oracle, [one.against for one in found])])
        strength = np.abs if is_value else np.positive
        orders = (np.argsort(-strength(one.effects).round(9), kind="stable").tolist() for one in found)
        effects = [
            {at: one.effects[at] for at in order if one.evidence.kept[at]}
            for one, order in zip(found, orders, strict=True)
        ]
        listed = replace(_listed(oracle, effects), columns=columns)
        sentences = [
            sentence(record, view_of(self.kind), masker, one.needless, masker.count(row))
            for row, (record, one) in enumerate(zip(listed, found, strict=True))
        ]
        return replace(listed, columns=columns | {"sentence": objects(sentences)})


def _listed(oracle: Oracle, effects: list[dict[int, float]]) -> Explanation:
    positions, counts = (
        np.array([unit for row in effects for unit in row], np.intp),
        np.array(list(map(len, effects)), np.intp),
    )
    listed = Explanation.of(oracle.masker.inputs, np.arange(len(effects)), oracle.masker.units, counts, positions)
    evidence = {
        **listed.evidence,
        "effect": rounded(np.array([effect for row in effects for effect in row.values()]), 4),
    }
    return replace(listed, evidence=evidence, labels=oracle.caller.format.labels, claim="decision", order_free=True)
