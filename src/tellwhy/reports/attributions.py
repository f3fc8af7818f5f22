"""A table's attributions as every output uses them: by factor, and with two classes, for the positive one."""

from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.core import Explanation
from tellwhy.core.explanation import Factor
from tellwhy.data.tables.cells import objects
from tellwhy.reports.scales import opposite
from tellwhy.reports.wording import readable

ANOTHER_KIND = "another kind"
"""The category of a one-hot group in which no column is set."""


def value_of(factor: Factor, cells: Any) -> Any:
    """A factor's value, given all of a row's cells."""
    if factor.categories:
        hot = (name for name, at in zip(factor.categories, factor.columns, strict=True) if cells[at] == 1)
        return next(hot, ANOTHER_KIND)
    first, *others = factor.columns
    return " with ".join(readable(cells[at]) for at in factor.columns) if others else cells[first]


class Attributions:
    """Of an explanation that has them."""

    def __init__(self, explanation: Explanation) -> None:
        self.explanation, self.factors = explanation, explanation.factors

    @cached_property
    def factor_of(self) -> np.ndarray:
        """[columns] the factor that each belongs to."""
        numbers = np.zeros(len(self.explanation.unit_names), np.intp)
        for number, factor in enumerate(self.factors):
            numbers[list(factor.columns)] = number
        return numbers

    @cached_property
    def effects(self) -> np.ndarray:
        """[rows, factors]"""
        order = np.argsort(self.factor_of, kind="stable")
        starts = np.searchsorted(self.factor_of[order], np.arange(len(self.factors)))
        summed = np.add.reduceat(self.explanation.columns["attributions"][:, order], starts, axis=1)
        return summed * self.explanation.signs[:, None] + 0.0

    @property
    def bases(self) -> np.ndarray:
        """[rows]"""
        columns = self.explanation.columns
        return np.where(self.explanation.signs > 0, columns["base"], opposite(columns["base"], columns["scale"][0]))

    @cached_property
    def kept(self) -> np.ndarray:
        """[rows, factors] whether it is in the row's evidence."""
        kept = np.zeros(self.effects.shape, bool)
        kept[self.explanation.owners, self.factor_of[self.explanation.positions]] = True
        return kept

    def values(self, rows: np.ndarray) -> np.ndarray:
        """[rows, factors] as JSON values."""
        cells = self.explanation.inputs.read(self.explanation.rows[rows])
        values = cells[:, [factor.columns[0] for factor in self.factors]]
        for number, factor in enumerate(self.factors):
            if len(factor.columns) > 1:
                values[:, number] = objects([value_of(factor, row) for row in cells])
        return values


def sample_of(explanation: Explanation, most: int) -> np.ndarray:
    """Rows drawn evenly, in rising order, and the same each time."""
    return np.sort(np.random.default_rng(0).permutation(len(explanation))[:most])


def as_numbers(values: np.ndarray) -> np.ndarray | None:
    """One factor's values, with NaN for blanks. None unless they are all numbers."""
    if any(isinstance(value, str) for value in values):
        return None
    return np.array([np.nan if value is None else value for value in values], np.float64)
