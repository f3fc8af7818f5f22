"""Finding and checking each row's rule. ``ByCalls`` serves any model."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from tellwhy.core import cut
from tellwhy.direct.oracle import OutOfCalls, Queries, Row
from tellwhy.direct.reasoner import Job
from tellwhy.direct.reasons import find_evidence
from tellwhy.direct.tables.conditions import ColumnValues, Condition
from tellwhy.direct.tables.rules import RuleSearch
from tellwhy.modalities.table.containers import as_frame
from tellwhy.modalities.table.masker import TableMasker

_SHARE_FOR_RULE = 0.35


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
    def rules(self, job: Job, rows: np.ndarray, support: np.ndarray) -> list[Rule]:
        """``support`` is [rows, groups]: the attributions, positive where they support the row's prediction."""


class ByCalls(RuleFinder):
    """Every row gets the same background rows and random numbers, so similar rows get similar rules."""

    def __init__(self, values: list[ColumnValues], calls: int, seed: int) -> None:
        self.values, self.calls, self.seed = values, calls, seed

    def rules(self, job: Job, rows: np.ndarray, support: np.ndarray) -> list[Rule]:
        masker, goal, supports = job.oracle.masker, job.options.goal, dict(zip(rows.tolist(), support, strict=True))
        assert isinstance(masker, TableMasker)
        own = OwnValues(masker, self.values)

        def rule(at: int) -> Queries[Rule]:
            row, reserved = Row(job.oracle, at, (self.seed,), self.calls), int(_SHARE_FOR_RULE * self.calls)
            evidence = yield from find_evidence(row, goal, job.keep, job.proposal(row), reserved)
            groups = sorted(np.flatnonzero(evidence.kept).tolist(), key=lambda group: -supports[at][group])
            columns = {group: int(members[0]) for group in groups if len(members := masker.groups.members[group]) == 1}
            conditions = {group: own.condition(at, column) for group, column in columns.items()}
            search, rule_holds = (
                RuleSearch(row, evidence.kept, conditions, [self.values[column] for column in columns.values()]),
                evidence.holds,
            )
            if columns and row.left >= len(evidence.checked):
                row.limit, row.rng = self.calls - len(evidence.checked), np.random.default_rng(self.seed)
                with suppress(OutOfCalls):
                    yield from search.widen(evidence.searched, goal)
                row.limit = self.calls
                rule_holds = yield from search.check(evidence.checked)
            return Rule(
                dict.fromkeys(groups) | search.conditions,
                evidence.holds,
                evidence.flips,
                len(evidence.checked),
                rule_holds,
            )

        return [one for run in cut(rows, masker.effort.together, None) for one in job.oracle.run(run.tolist(), rule)]


class OwnValues:
    """The narrowest conditions of a masker's rows: their own values."""

    def __init__(self, masker: TableMasker, values: list[ColumnValues]) -> None:
        self.inputs, self.values, self.frame = masker.inputs, values, as_frame(masker.rows.cells)
        self.numbers = cache(lambda column: values[column].as_numbers(self.frame[column]))

    def condition(self, row: int, column: int) -> Condition:
        number = float(self.numbers(column)[row])
        return (
            Condition(number, number)
            if math.isfinite(number)
            else Condition(categories=(self.inputs.cells[row, column],))
        )
