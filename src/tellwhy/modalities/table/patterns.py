"""A table's patterns, which are values of one column or two; and each column's importance and effect by value.

Both come from Shapley values on the model itself, with hidden columns taken from other rows.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option, cut
from tellwhy.core.intervals import Mean
from tellwhy.core.shapley import Permutations
from tellwhy.modalities.patterns.base import ColumnEffects, Finder, Pattern, Pinned, in_turn
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.modalities.table.values import Condition, Values

_MOST_WALKS = 8
_LEAST_ROWS = 20
_BYTES_AT_ONCE = 1 << 24
"""Of the masks, or of the outputs."""
_PAIRED_COLUMNS = 6
_MOST_PAIRED_CLASSES = 4
_MOST_PROPOSED = 60
_SHOWN_BINS = 12
_ROUNDING = 1e-6
_ONE_WAY = 0.4
_JOINT_GAIN = 0.1
"""A combination must move this much more of the rows than its two parts do, added up; or nearly all."""
_ALONE = 0.6
"""The most of a combination's effect that either part may have alone."""
_COMMONEST_PART = 0.75


@dataclass(eq=False)
class Cells(Pinned):
    columns: list[int]

    def reads(self, column: str) -> bool:
        assert isinstance(self.sample.masker, TableMasker)
        return any(self.sample.masker.names[at] == column for at in self.columns)

    def examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Of a combination, ``unit`` and ``value`` are the first column's, and ``and`` has the other's."""
        described = [self.sample.masker.inputs.describe(rows, 0 * rows + column) for column in self.columns]
        cells = ([{key: some[key][at] for key in ("unit", "value")} for some in described] for at in range(len(rows)))
        return [
            {"row": row} | first | ({"and": others} if others else {})
            for row, (first, *others) in zip(rows.tolist(), cells, strict=True)
        ]


class TableFinder(Finder):
    usual_rows, usual_calls, least_calls_a_row = 4000, 500_000, 20

    @property
    def masker(self) -> TableMasker:
        assert isinstance(self.sample.masker, TableMasker)
        return self.sample.masker

    @cached_property
    def _sets(self) -> np.ndarray:
        """[columns] equal for those that are tied."""
        return np.arange(len(self.masker.names)) if self.masker.ties is None else self.masker.ties

    @cached_property
    def _attributed(self) -> tuple[np.ndarray, np.ndarray, bool]:
        assert self.sample.attributions is not None
        return self.sample.attributions(self.rows, int(0.3 * self.calls))

    @cached_property
    def _walks(self) -> tuple[np.ndarray, int]:
        """The rows whose Shapley values are found, and how many pairs of orders each gets."""
        if self._attributed[2]:
            return self._attributed[0], 0
        pairs = int(0.5 * self.calls) // (2 * (self._sets.max() + 2))
        if pairs < min(_LEAST_ROWS, len(self.rows)):
            raise InputError(f"There are too few calls for {len(self._sets):,} columns. Raise {Option('calls')}.")
        return self.rows[:pairs], int(np.clip(pairs // len(self.rows), 1, _MOST_WALKS))

    @cached_property
    def _effects(self) -> np.ndarray:
        """[rows, columns, K]. Unless they are exact, they are rough, for many rows, and serve only in means.

        Their noise would inflate a mean of sizes, so importance comes from closer estimates for fewer rows.
        """
        if self._attributed[2]:
            return self._attributed[1]
        sample, (rows, pairs), count = self.sample, self._walks, self._sets.max() + 1
        effects = np.empty((len(rows), len(self._sets), len(sample.labels)))
        size = 2 * pairs * (count + 1) * max(len(self._sets), effects[0, 0].nbytes)
        for places in cut(np.arange(len(rows)), max(1, _BYTES_AT_ONCE // size), None):
            run = rows[places]
            orders = Permutations.draw(count, len(run) * pairs, sample.rng)
            owners, background_rows = (
                np.tile(one, 2).repeat(orders.length)
                for one in (run.repeat(pairs), sample.dealt(self.rows, len(run) * pairs))
            )
            gains = -orders.by_pair(sample.mixed(owners, orders.masks[:, self._sets], background_rows).levels)
            means = gains.reshape(len(run), pairs, count, -1).mean(1)
            effects[places] = (means / np.bincount(self._sets)[:, None])[:, self._sets]
        return effects

    def _name(self, column: int) -> str:
        return self.sample.display_names.get(self.masker.names[column], self.masker.names[column])

    def _values(self, column: int) -> Values:
        cells = self.masker.inputs.cells[:, column]
        return Values(self.masker.frame.iloc[: len(cells), column], cells, self._walks[0])

    def _pattern(self, label: int, conditions: dict[int, Condition]) -> Cells:
        name = " and ".join(f"{self._name(column)} {one.words}" for column, one in conditions.items())
        shown = np.all([one.holds for one in conditions.values()], 0)
        units = np.isin(self._sets, self._sets[list(conditions)])
        return Cells(self.sample, "values", name, label, shown, units, list(conditions))

    def _singles(self, label: int, values: dict[int, Values]) -> list[Cells]:
        """Values that push now one way and now the other matter only beside some others."""
        best: dict[int, tuple[float, Condition]] = {}
        for at, column in values.items():
            if found := column.highest(effects := self._effects[:, at, label]):
                inside = effects[found[1].holds[self._walks[0]]]
                best |= {at: found} if inside.mean() >= _ONE_WAY * np.abs(inside).mean() else {}
        return [self._pattern(label, {at: best[at][1]}) for at in sorted(best, key=lambda at: -best[at][0])]

    def _combinations(self, label: int, values: dict[int, Values], trials: int) -> list[Cells]:
        """For each pair of the weightiest columns, their best values together, if neither would do alone."""
        sample, rows, effects = self.sample, self._walks[0], self._effects[..., label]
        weightiest = np.argsort(-np.abs(effects).mean(0), kind="stable")[:_PAIRED_COLUMNS].tolist()
        sides = {at: values[at].sides() for at in weightiest}
        for at in weightiest:
            sides[at] += [found[1]] if (found := values[at].highest(effects[:, at])) else []
            sides[at] = [side for side in sides[at] if side.holds[rows].mean() <= _COMMONEST_PART]
        found_pairs = []
        for pair in itertools.combinations([at for at in weightiest if sides[at]], 2):
            one, other = (np.stack([side.holds[rows] for side in sides[at]]).astype(float) for at in pair)
            worth = (one * effects[:, pair].sum(1)) @ other.T / np.sqrt(one @ other.T + 1)
            best = np.unravel_index(worth.argmax(), worth.shape)
            both = self._pattern(label, {at: sides[at][side] for at, side in zip(pair, best, strict=True)})
            hosts = self.rows[(self.decided[self.rows] != label) & ~both.shown[self.rows]]
            if worth.max() <= 0 or not len(hosts) or self._sets[pair[0]] == self._sets[pair[1]]:
                continue
            hosts, sources = sample.dealt(hosts, trials), sample.dealt(self.rows[both.shown[self.rows]], trials)
            parts = both.units, *(self._sets == self._sets[at] for at in pair)
            together, *alone = ((sample.mixed(hosts, units, sources).decided == label).mean() for units in parts)
            if together >= max(alone) / _ALONE and together >= min(sum(alone) + _JOINT_GAIN, 1 - _JOINT_GAIN):
                found_pairs.append((together, both))
        return [both for _, both in sorted(found_pairs, key=lambda one: -one[0])]

    def candidates(self) -> list[Pattern]:
        values, paired = {at: self._values(at) for at in range(len(self._sets))}, self.classes[:_MOST_PAIRED_CLASSES]
        trials = int(
            np.clip(0.2 * self.calls / (3 * len(paired) * _PAIRED_COLUMNS * (_PAIRED_COLUMNS - 1) / 2), 1, 300)
        )
        singles = [self._singles(label, values) for label in self.classes]
        return in_turn([*singles, *(self._combinations(label, values, trials) for label in paired)])[:_MOST_PROPOSED]

    def suspected(self, given: Any) -> list[Pattern]:
        name, equals, named = str(given).partition("=")
        if not equals or str(given) in self.masker.names:
            at = self.masker.place(Option("suspect"), str(given))
            values = self._values(at)
            found = [one for label in self.classes for one in self._singles(label, {at: values})]
            return [*found] or [self._pattern(self.classes[0], {at: values.bins(2)[0]})]
        at = self.masker.place(Option("suspect"), name)
        condition = self._values(at).named(named, Option("suspect", name))
        return [self._pattern(label, {at: condition}) for label in self.classes]

    def column_effects(self) -> ColumnEffects:
        names = self.masker.names
        return ColumnEffects(self._walks[0], self._effects, names, list(map(self._name, range(len(names)))))

    def units(self) -> list[dict[str, Any]]:
        """With two classes, effects are on the second. Otherwise importance is for each row's own decision.

        A column with no effect in any row may be an id that the model is given and never reads, so its values are not
        listed.
        """
        rows, labels, found = self._walks[0], self.sample.labels, []
        some, attributions, _ = self._attributed
        classes = [1] if len(labels) == 2 else self.classes
        sizes = np.maximum(self._effects.max((0, 2)), -self._effects.min((0, 2)))
        for at, name in enumerate(self.masker.names):
            effects, values = self._effects[:, at], self._values(at)
            bins = [(one.value, inside) for one in values.bins(_SHOWN_BINS) if (inside := one.holds[rows]).any()]
            by_value = [
                {
                    "value": value,
                    "rows": int(inside.sum()),
                    "effect": {labels[label]: Mean.of(effects[inside, label]).figure() for label in classes},
                }
                for value, inside in bins
                if sizes[at] > _ROUNDING * sizes.max()
            ]
            importance = Mean.of(np.abs(attributions[np.arange(len(some)), at, self.decided[some]])).figure()
            about = {"unit": name, "name": self._name(at), "ordered": values.ordered}
            found.append(about | {"importance": importance, "by_value": by_value})
        return sorted(found, key=lambda unit: -unit["importance"]["value"])
