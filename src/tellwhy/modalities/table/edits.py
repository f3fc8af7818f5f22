"""Which of the background's values a row's cells may be changed to, and how far each is."""

import math
import re
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, notice
from tellwhy.data.tables.cells import column_named, listed
from tellwhy.modalities.table.cells import shown_column
from tellwhy.modalities.table.masker import TableMasker
from tellwhy.modalities.table.names import place_of
from tellwhy.options import DirectOptions

_CATEGORY_SHIFT = 0.5
"""Another category counts as far as a number that passes half of the background."""
_PROTECTED = re.compile(
    r"sex|gender|(fe)?male|wom[ae]n|race|racial|ethnic.*|hispanic|latino|caste|age[ds]?|agegroup|dob|birth.*|born|religio.*|"
    r"national.*|native|citizen.*|immigra.*|foreign|marital.*|marri.*|relationship|spouse|pregnan.*|disab.*|veteran|"
    r"orientation|genetic|children|dependents"
)
_DIRECTIONS = {"up": 1, "down": -1}


class AllowedEdits:
    """The edits that are allowed to a masker's rows."""

    def __init__(self, masker: TableMasker, options: DirectOptions) -> None:
        self.frame, self.size, self.names = frame, size, names = masker.frame, masker.size, masker.names
        source, self.allowed = masker.data.source, np.tile(_editable(masker, options), (masker.background_size, 1))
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
        positions = np.full(self.frame.shape, np.nan, np.float32)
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
        """[background rows, columns] how far each value is from the row's, signed. 0 if equal, NaN where forbidden."""
        positions, ordered = self._positions
        own, theirs, allowed = positions[row], positions[self.size :], self.allowed.copy()
        for at, numbers in self.directions:
            allowed[:, at] &= numbers[self.size :] >= numbers[row]
        shifts, unordered = theirs - own, ~ordered | np.isnan(own)
        shifts[:, unordered] = _CATEGORY_SHIFT + 1e-4 * theirs[:, unordered].astype(float) / len(theirs) ** 0.5
        shifts[~allowed] = np.nan
        shifts[(theirs == own) | (np.isnan(theirs) & np.isnan(own))] = 0
        return shifts

    def edit(self, row: int, column: int, background_row: int) -> dict[str, Any]:
        before, after = shown_column(self.frame.iloc[[row, self.size + background_row], column])
        return {"unit": self.names[column], "from": before, "to": after}


def _editable(masker: TableMasker, options: DirectOptions) -> np.ndarray:
    """[columns] booleans. A protected column is editable only where the user names it, as editable or in a bound."""
    names, source = masker.names, masker.data.source
    frozen = {column_named(source, name).name for name in options.freeze}
    listed_by_user = {names[masker.place(Option("editable"), name)] for name in options.editable}
    allowed = listed_by_user | {
        column_named(source, name).name for entry in options.bound if (name := entry.rpartition("=")[0])
    }
    protected = [name for name in names if is_protected(name) and name not in allowed | frozen]
    if protected and not options.editable:
        notice(
            f"No change edits {listed(protected, 12)}, which may be protected. To allow that, list the columns as "
            f"{Option('editable')}."
        )
    return np.array(
        [name not in frozen and (name in allowed if options.editable else name not in protected) for name in names]
    )


def is_protected(name: str) -> bool:
    """Whether a column's name suggests something that a person cannot, or must not, be asked to change."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(map(_PROTECTED.fullmatch, words))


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
