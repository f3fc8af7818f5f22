"""Finding and checking each row's rule. ``ByCalls`` serves any model."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from tellwhy.core import Amount, cut
from tellwhy.direct.oracle import Queries, Row
from tellwhy.direct.reasoner import Job
from tellwhy.direct.reasons import find_evidence
from tellwhy.direct.tables.attributions import Attributions
from tellwhy.direct.tables.conditions import BackgroundValues, Condition
from tellwhy.modalities.table.masker import TableMasker

_SHARE_FOR_RULE = 0.2


class Rule(NamedTuple):
    """One row's evidence, with its checks on background rows that the search did not use."""

    conditions: dict[int, Condition | None]
    """By group of columns. None for a group of several, which keeps the row's own values."""
    holds: float
    flips: float
    trials: int
    rule_holds: float


class RuleFinder(ABC):
    @abstractmethod
    def rules(self, job: Job, rows: np.ndarray, support: np.ndarray, found: Attributions) -> list[Rule]:
        """``support`` is [rows, groups]: what was ``found`` for these rows, positive where it supports the answer."""


class ByCalls(RuleFinder):
    """Every row gets the same background rows and random numbers, so similar rows get similar rules."""

    def __init__(self, values: BackgroundValues, calls: int, seed: int) -> None:
        self.values, self.calls, self.seed = values, calls, seed

    def rules(self, job: Job, rows: np.ndarray, support: np.ndarray, found: Attributions) -> list[Rule]:
        supporting = dict(zip(rows.tolist(), (support > 0).sum(1).tolist(), strict=True))
        runs = cut(rows, job.oracle.masker.effort.together, None)
        return [
            rule
            for run in runs
            for rule in job.oracle.run(run.tolist(), lambda at: self._rule(job, at, supporting[at]))
        ]

    def _rule(self, job: Job, at: int, supporting: int) -> Queries[Rule]:
        from tellwhy.direct.tables.rules import RuleSearch  # It loads numba.

        masker, goal, row = job.oracle.masker, job.options.goal, Row(job.oracle, at, (self.seed,), self.calls)
        assert isinstance(masker, TableMasker)
        # For a class that the row does not get, no evidence may hold, and it would grow to every column.
        keep = job.keep or (Amount(max(1, supporting), False) if row.own[0] <= 0 else None)
        evidence = yield from find_evidence(row, goal, keep, job.proposal(row), int(_SHARE_FOR_RULE * self.calls))
        groups, members = np.flatnonzero(evidence.kept).tolist(), masker.groups.members
        columns = {group: int(members[group][0]) for group in groups if len(members[group]) == 1}
        keys = dict(
            zip(columns, self.values.keys(masker, np.array([at]), [*columns.values()])[0].tolist(), strict=True)
        )
        widened = {group: (self.values[columns[group]], key) for group, key in keys.items() if not math.isnan(key)}
        search = RuleSearch(row, evidence.kept, widened, self.seed)
        yield from search.widen(evidence.searched, goal, row.left - len(evidence.checked))
        rule_holds = (yield from search.check(evidence.checked)) if search.level else evidence.holds
        chosen, cells = search.selections(), masker.inputs.cells[at]
        conditions = {
            group: self.values.condition(column, cells[column], keys[group], *chosen.get(group, (0, 0)))
            for group, column in columns.items()
        }
        return Rule(
            dict.fromkeys(groups) | conditions, evidence.holds, evidence.flips, len(evidence.checked), rule_holds
        )
