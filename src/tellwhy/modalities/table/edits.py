"""Which of the background's values a row's cells may be changed to, and how far each is."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import column_named
from tellwhy.modalities.table.frames import place_of
from tellwhy.options import DirectOptions

_CATEGORY_SHIFT = 0.5
"""Another category counts as far as a number that passes half of the background."""
_DIRECTIONS = {"up": 1, "down": -1}


class Edits:
    """``frame`` has ``size`` rows, and then the background."""

    def __init__(
        self, frame: pd.DataFrame, size: int, names: list[str], source: Source, options: DirectOptions
    ) -> None:
        self.frame, self.size = frame, size
        frozen = {column_named(source, name).name for name in options.freeze}
        self.allowed = np.tile([name not in frozen for name in names], (len(frame) - size, 1))
        self.directions: list[tuple[int, np.ndarray]] = []
        """For each column that may go only one way, its numbers, signed so that the way is up."""
        for entry in options.bound:
            name, _, limit = entry.rpartition("=")
            low, high = _range(entry, ":" if name and limit in _DIRECTIONS else limit)
            at = place_of(source, names, Option("bound"), name)
            numbers = _numbers(frame.iloc[:, at], name)
            self.allowed[:, at] &= (low <= numbers[size:]) & (numbers[size:] <= high)
            if limit in _DIRECTIONS:
                self.directions.append((at, _DIRECTIONS[limit] * numbers))

    @cached_property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the share of the background below it, or its code; and which columns have an order."""
        positions = np.full(self.frame.shape, np.nan)
        ordered = np.array([dtype.kind in "iufM" for dtype in self.frame.dtypes])
        for at, (_, column) in enumerate(self.frame.items()):
            known = column.notna().to_numpy()
            if ordered[at]:
                values = column[known].to_numpy()
                among = np.sort(values[known[: self.size].sum() :])
                ranks = among.searchsorted(values) + among.searchsorted(values, "right")
                positions[known, at] = ranks / max(1, 2 * len(among))
            else:  # The background is coded first, so that its codes do not depend on the rows.
                codes = pd.factorize(pd.concat([column[self.size :], column[: self.size]]))[0]
                positions[known, at] = np.roll(codes, self.size)[known]
        return positions, ordered

    def shifts(self, row: int) -> np.ndarray:
        """As ``Masker.shifts``. A cell is never made blank."""
        positions, ordered = self._positions
        own, theirs, allowed = positions[row], positions[self.size :], self.allowed.copy()
        for at, numbers in self.directions:
            allowed[:, at] &= numbers[self.size :] >= numbers[row]
        shifts = np.where(ordered & ~np.isnan(own), theirs - own, _CATEGORY_SHIFT + 1e-6 * theirs)
        same = (theirs == own) | (np.isnan(theirs) & np.isnan(own))
        return np.where(same, 0, np.where(allowed, shifts, np.nan))


def _range(entry: str, limit: str) -> tuple[float, float]:
    low, colon, high = limit.partition(":")
    try:
        if colon and "=" in entry and (ends := (float(low or -math.inf), float(high or math.inf)))[0] <= ends[1]:
            return ends
    except ValueError:
        pass
    raise InputError(
        f"{Option('bound')} is {entry!r}. Give COLUMN=LOW:HIGH with the lower end first, COLUMN=up or COLUMN=down."
    )


def _numbers(column: pd.Series, name: str) -> np.ndarray:
    dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    if dtype.kind not in "iuf":
        raise InputError(
            f"{Option('bound')} names {name!r}, which does not hold numbers. To keep it as it is, use "
            f"{Option('freeze')}."
        )
    return column.astype(float).to_numpy()
