"""From what was found for a table's rows to the columns of their records."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from tellwhy.core import Explanation
from tellwhy.data.tables.cells import display_names, objects
from tellwhy.direct.reasoner import Job
from tellwhy.direct.records import checked_columns
from tellwhy.direct.tables.changes import Edits
from tellwhy.direct.tables.conditions import ColumnValues, Condition
from tellwhy.direct.tables.search import Rule
from tellwhy.direct.tables.sentences import Fact, sentence
from tellwhy.modalities.table.groups import OneHot
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.reports.wording import range_in_words, readable

_AGAINST = 3
_NEGLIGIBLE = 1e-3
"""An attribution smaller than this share of a row's largest is not worth a mention."""


class TableFindings(NamedTuple):
    attributions: np.ndarray
    """[rows, groups] for each row's own prediction."""
    errors: np.ndarray | None
    bases: np.ndarray
    support: np.ndarray
    """The attributions, turned so that what supports the prediction is positive."""
    rules: list[Rule]
    edits: list[Edits | None]

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        values, errors, bases, support, rules, edits = zip(*parts, strict=True)
        arrays = (
            np.concatenate(values),
            None if errors[0] is None else np.concatenate(errors),
            np.concatenate(bases),
            np.concatenate(support),
        )
        return cls(*arrays, [rule for some in rules for rule in some], [one for some in edits for one in some])


def table_explanation(
    job: Job,
    masker: TableMasker,
    found: TableFindings,
    scale: str,
    values: list[ColumnValues],
    changes: list[dict[str, Any] | None] | None,
) -> Explanation:
    groups, cells, rules = masker.groups, masker.inputs.cells, found.rules
    renamed = display_names(job.options.display_names, masker.data.source)
    wording = _Wording(masker, [renamed.get(name, name) for name in masker.names], values)
    attributions = groups.by_column(found.attributions, masker.rows.cells)
    holds, flips, trials = (np.array(column) for column in list(zip(*rules, strict=True))[1:4])
    columns = checked_columns(job.oracle, holds, flips, trials, job.options.goal)
    columns |= {"scale": objects([scale] * len(rules)), "base": found.bases, "attributions": attributions}
    if found.errors is not None:
        columns["standard_errors"] = groups.by_column(found.errors, masker.rows.cells)

    orders, largest = np.argsort(-found.support, axis=1, kind="stable"), np.abs(found.support).max(1)
    ends = orders if groups.count <= 64 else np.hstack([orders[:, :32], orders[:, -32:]])
    positions, conditions, against, coverages, facts = [], [], [], [], []
    for row, (rule, order, support) in enumerate(zip(rules, ends.tolist(), found.support, strict=True)):
        kept = sorted(rule.conditions, key=lambda group: (-support[group], group))
        of_row = [
            (int(column), rule.conditions[group] or Condition(categories=(cells[row, column],)))
            for group in kept
            for column in groups.members[group]
        ]
        positions.append([column for column, _ in of_row])
        conditions += of_row
        coverages.append(_coverage(of_row, values, masker.background_size))
        others = [
            group
            for group in order
            if group not in rule.conditions and abs(support[group]) > _NEGLIGIBLE * largest[row]
        ]
        opposed = [group for group in others[: -_AGAINST - 1 : -1] if support[group] < 0]
        against.append(
            [
                wording.entry(row, column, attributions, bool(renamed))
                for group in opposed
                for column in wording.telling(row, group)
            ]
        )
        mentioned = others if len(others) <= 2 * _AGAINST else others[:_AGAINST] + others[-_AGAINST:]
        facts.append(
            (
                [wording.fact(row, group, support[group], rule.conditions[group]) for group in kept],
                [wording.fact(row, group, support[group], None) for group in mentioned],
            )
        )
    columns["rule"] = objects(
        [{"holds": rule.rule_holds, "coverage": share} for rule, share in zip(rules, coverages, strict=True)]
    )
    columns["against"] = objects(against)
    if changes is not None:
        for edit in (edit for change in changes if change and renamed for edit in change["edits"]):
            edit["name"] = renamed.get(edit["unit"], edit["unit"])
        columns["change"] = objects(changes)

    flat = np.array([column for some in positions for column in some], np.intp)
    listed = Explanation.of(
        masker.inputs, np.arange(len(rules)), masker.units, np.array(list(map(len, positions)), np.intp), flat
    )
    evidence = {**listed.evidence, "effect": attributions[listed.owners, flat]}
    evidence["range"] = objects(
        [
            None if one.categories is not None else [values[at].shown_end(one.low), values[at].shown_end(one.high)]
            for at, one in conditions
        ]
    )
    evidence["values"] = objects([None if one.categories is None else list(one.categories) for _, one in conditions])
    evidence |= {"name": objects(wording.names)[flat]} if renamed else {}
    evidence |= {"group": objects(wording.one_hot_names)[flat]} if groups.one_hots else {}
    most = len(masker.names) if job.keep is None or masker.ties is not None else job.keep.ceiling(len(masker.names))
    labels = job.oracle.caller.format.labels
    shown_keys = [
        key for key in ("prediction", "decision", "probabilities", "effects_on", "held", "change") if key in columns
    ]
    brief = replace(
        listed,
        evidence={},
        offsets=0 * listed.offsets,
        columns={key: columns[key] for key in shown_keys},
        labels=labels,
    )
    sentences = [
        sentence(record, *facts[row], wording.edits(row, record.get("change"))) for row, record in enumerate(brief)
    ]
    columns["sentence"] = objects(sentences)
    return replace(
        listed,
        evidence=evidence,
        columns=columns,
        labels=labels,
        claim="decision",
        order_free=True,
        most=most,
        unit_names=tuple(masker.names),
        factors=groups.factors(masker.names, wording.names),
    )


def _coverage(conditions: list[tuple[int, Condition]], values: list[ColumnValues], size: int) -> float:
    """The share of background rows that meet every condition."""
    met = np.zeros(size, np.int16)
    for column, condition in conditions:
        column_values = values[column]
        if (
            column_values.ordered
            and condition.categories is not None
            and isinstance(condition.categories[0], int | float)
        ):
            condition = Condition(condition.categories[0], condition.categories[0])
        met[column_values.rows_in(condition)] += 1
    return int(np.count_nonzero(met == len(conditions))) / size


class _Wording:
    """A one-hot group is spoken of as the column that it was made from."""

    def __init__(self, masker: TableMasker, names: list[str], values: list[ColumnValues]) -> None:
        self.masker, self.groups, self.cells, self.names, self.values = (
            masker,
            masker.groups,
            masker.inputs.cells,
            names,
            values,
        )
        self.one_hot_names = [
            (one := self.groups.one_hots.get(group)) and one.name for group in self.groups.numbers.tolist()
        ]

    def telling(self, row: int, group: int) -> list[int]:
        """A group's columns, less a one-hot group's zeros."""
        members = self.groups.members[group].tolist()
        return (group in self.groups.one_hots and [at for at in members if self.cells[row, at] == 1]) or members

    def entry(self, row: int, column: int, attributions: np.ndarray, with_name: bool) -> dict[str, Any]:
        entry = {
            "unit": self.masker.names[column],
            "value": self.cells[row, column],
            "effect": float(attributions[row, column]),
        }
        return entry | {"name": self.names[column]} if with_name else entry

    def fact(self, row: int, group: int, support: float, condition: Condition | None) -> Fact:
        members = self.groups.members[group].tolist()
        if one := self.groups.one_hots.get(group):
            return Fact(one.name, _category(one, self.cells[row, members]), support)
        if len(members) > 1:
            return Fact(
                " with ".join(self.names[at] for at in members),
                " with ".join(readable(self.cells[row, at]) for at in members),
                support,
            )
        column, words = self.values[members[0]], None
        if condition is not None and condition.categories is None and not column.has_one_value_in(condition):
            words = range_in_words(column.shown_end(condition.low), column.shown_end(condition.high), column.is_date)
        return Fact(self.names[members[0]], readable(self.cells[row, members[0]]), support, words)

    def edits(self, row: int, change: dict[str, Any] | None) -> list[tuple[str, str, str]]:
        """The name, the old value and the new one of each edit."""
        if change is None:
            return []
        new = {self.masker.names.index(edit["unit"]): edit["to"] for edit in change["edits"]}
        edits = {}
        for column, value in new.items():
            if one := self.groups.one_hots.get(int(self.groups.numbers[column])):
                before = self.cells[row, one.columns]
                edits[one.name] = (
                    _category(one, before),
                    _category(one, [new.get(at, cell) for at, cell in zip(one.columns, before, strict=True)]),
                )
            else:
                edits[self.names[column]] = readable(self.cells[row, column], 6), readable(value, 6)
        return [(name, *pair) for name, pair in edits.items()]


def _category(one: OneHot, cells: Any) -> str:
    return next((category for category, cell in zip(one.categories, cells, strict=True) if cell == 1), "another kind")
