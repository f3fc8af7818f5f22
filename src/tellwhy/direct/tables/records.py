"""From what was found for a table's rows to the columns of their records."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from tellwhy.core import Explanation
from tellwhy.data.tables.cells import display_names, objects
from tellwhy.direct.reasoner import Job
from tellwhy.direct.records import checked_columns
from tellwhy.direct.tables.changes import Edits
from tellwhy.direct.tables.conditions import BackgroundValues, Condition, Described
from tellwhy.direct.tables.search import Rule
from tellwhy.direct.tables.sentences import Fact, edit_in_words, sentence
from tellwhy.modalities.table.groups import OneHot
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.reports.wording import readable

_AGAINST = 3
_NEGLIGIBLE = 1e-3
"""An attribution smaller than this share of a row's largest is not worth a mention."""
_Supports = list[tuple[int, float]]
"""Groups of columns, each with its support for the prediction."""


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
    values: BackgroundValues,
    changes: dict[int, dict[str, Any] | None] | None,
) -> Explanation:
    """``changes`` has each row for which one was looked for."""
    groups, cells, rules = masker.groups, masker.inputs.cells, found.rules
    renamed = display_names(job.options.display_names, masker.data.source)
    wording = _Wording(masker, [renamed.get(name, name) for name in masker.names])
    attributions = groups.by_column(found.attributions, masker.rows.cells)
    holds, flips, trials = (np.array(column) for column in list(zip(*rules, strict=True))[1:4])
    columns = checked_columns(job.oracle, holds, flips, trials, job.options.goal)
    columns |= {"scale": objects([scale] * len(rules)), "base": found.bases, "attributions": attributions}
    if found.errors is not None:
        columns["standard_errors"] = groups.by_column(found.errors, masker.rows.cells)

    positions, conditions, described, against, facts, checks = [], [], [], [], [], []
    for rule, (kept, supporting, opposed), row in zip(rules, _ranked(found), cells, strict=True):
        met, stated = -1, []
        for group, support in kept:
            for column in wording.set_first(row, group):
                condition = rule.conditions[group] or Condition(categories=(row[column],))
                one = values.described(column, condition)
                met &= one.members
                positions.append(column)
                conditions.append(condition)
                described.append(one)
            stated.append(wording.fact(row, group, support, one))
        checks.append({"holds": rule.rule_holds, "coverage": met.bit_count() / values.size if kept else 1.0})
        against.append([column for group, _ in opposed for column in wording.telling(row, group)])
        facts.append((stated, [wording.fact(row, group, support, None) for group, support in supporting + opposed]))
    columns["rule"] = objects(checks)
    columns["against"] = objects(
        [[wording.entry(row, at, attributions, bool(renamed)) for at in some] for row, some in enumerate(against)]
    )
    if changes is not None:
        for edit in (edit for change in changes.values() if change and renamed for edit in change["edits"]):
            edit["name"] = renamed.get(edit["unit"], edit["unit"])
        columns["change"] = objects(list(map(changes.get, range(len(rules)))))

    flat, sizes = np.array(positions, np.intp), groups.sizes.tolist()
    counts = np.array([sum(map(sizes.__getitem__, rule.conditions)) for rule in rules], np.intp)
    listed = Explanation.of(masker.inputs, np.arange(len(rules)), masker.units, counts, flat)
    evidence = {**listed.evidence, "effect": attributions[listed.owners, flat]}
    evidence["range"] = objects([one.ends and list(one.ends) for one in described])
    evidence["values"] = objects([one.categories and list(one.categories) for one in conditions])
    evidence |= {"name": objects(wording.names)[flat]} if renamed else {}
    evidence |= {"group": objects(wording.one_hot_names)[flat]} if groups.one_hots else {}
    most = len(masker.names) if job.keep is None or masker.ties is not None else job.keep.ceiling(len(masker.names))
    labels = job.oracle.caller.format.labels
    shown_keys = [
        key
        for key in (
            "prediction",
            "decision",
            "probabilities",
            "effects_on",
            "versus",
            "held",
            "bounds",
            "tolerance",
            "change",
        )
        if key in columns
    ]
    brief = replace(
        listed,
        evidence={},
        offsets=0 * listed.offsets,
        columns={key: columns[key] for key in shown_keys},
        labels=labels,
    )
    edits = {row: wording.edits(row, change) for row, change in (changes or {}).items()}
    columns["sentence"] = objects([sentence(record, *facts[row], edits.get(row)) for row, record in enumerate(brief)])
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


def _ranked(found: TableFindings) -> Iterator[tuple[_Supports, _Supports, _Supports]]:
    """For each row, strongest first: its evidence, a few other groups that support it, and a few that oppose it."""
    support = found.support
    others = np.where(np.abs(support) > _NEGLIGIBLE * np.abs(support).max(1, keepdims=True), support, 0)
    counts = [len(rule.conditions) for rule in found.rules]
    owners = np.arange(len(counts)).repeat(counts)
    groups = np.array([group for rule in found.rules for group in rule.conditions], np.intp)
    others[owners, groups] = 0
    groups = groups[np.lexsort([groups, -support[owners, groups], owners])]
    kept = zip(groups.tolist(), support[owners, groups].tolist(), strict=True)

    def strongest(sign: int) -> Iterator[_Supports]:
        left, rows, best = sign * others, np.arange(len(others)), []
        for _ in range(_AGAINST):
            best.append(np.where(left.max(1) > 0, left.argmax(1), -1))
            left[rows, left.argmax(1)] = 0
        for some, supports in zip(np.transpose(best).tolist(), support[rows, best].T.tolist(), strict=True):
            yield [pair for pair in zip(some, supports, strict=True) if pair[0] >= 0]

    return zip((list(itertools.islice(kept, count)) for count in counts), strongest(1), strongest(-1), strict=True)


class _Wording:
    """A one-hot group is spoken of as the column that it was made from."""

    def __init__(self, masker: TableMasker, names: list[str]) -> None:
        self.masker, self.groups, self.cells, self.names = masker, masker.groups, masker.inputs.cells, names
        self.members = [members.tolist() for members in self.groups.members]
        self.one_hot_names = [
            (one := self.groups.one_hots.get(group)) and one.name for group in self.groups.numbers.tolist()
        ]

    def telling(self, cells: np.ndarray, group: int) -> list[int]:
        """A group's columns, less those of a one-hot group that are zero in a row with these cells."""
        members = self.members[group]
        return (group in self.groups.one_hots and [at for at in members if cells[at] == 1]) or members

    def set_first(self, cells: np.ndarray, group: int) -> list[int]:
        """A group's columns, of which the one that has a one-hot group's attribution is first."""
        members = self.members[group]
        return sorted(members, key=lambda at: cells[at] != 1) if group in self.groups.one_hots else members

    def entry(self, row: int, column: int, attributions: np.ndarray, with_name: bool) -> dict[str, Any]:
        entry = {
            "unit": self.masker.names[column],
            "value": self.cells[row, column],
            "effect": float(attributions[row, column]),
        }
        return entry | {"name": self.names[column]} if with_name else entry

    def fact(self, cells: np.ndarray, group: int, support: float, condition: Described | None) -> Fact:
        if len(members := self.members[group]) == 1:
            words = (condition.words, condition.sets_apart) if condition else (None, False)
            return Fact(self.names[members[0]], cells[members[0]], support, *words)
        if one := self.groups.one_hots.get(group):
            return Fact(one.name, _category(one, cells[members]), support)
        names, values = (self.names[at] for at in members), map(readable, cells[members])
        return Fact(" with ".join(names), " with ".join(values), support)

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
                edits[self.names[column]] = edit_in_words(self.cells[row, column], value)
        return [(name, *pair) for name, pair in edits.items()]


def _category(one: OneHot, cells: Any) -> str:
    return next((category for category, cell in zip(one.categories, cells, strict=True) if cell == 1), "another kind")
