"""Sets of one column's values: a range, some categories, or blank. And the set on which an effect is highest."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option
from tellwhy.data.tables.cells import fold, objects
from tellwhy.reports.wording import clipped, joined

_FINE_BINS, _COARSE_BINS = 48, 10
_MOST_NAMED = 4
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
"""Dates in a text file reach a model as text. Written so, they have an order all the same."""


class Condition(NamedTuple):
    holds: np.ndarray
    """[N] booleans."""
    words: str
    """Such as "is 40 or more"."""

    @property
    def value(self) -> str:
        return self.words.removeprefix("is ").removeprefix("from ")


def _word(cell: Any, digits: int = 6) -> str:
    return (
        "blank" if cell is None else format(cell, f".{digits}g") if isinstance(cell, float) else clipped(str(cell), 40)
    )


def _digits_to_tell_apart(column: pd.Series) -> int:
    """Six, or more where the values differ only further down, as the latitudes within one street do."""
    if column.dtype.kind != "f" or not 0 < (spread := column.quantile(0.9) - column.quantile(0.1)) < np.inf:
        return 6
    return int(np.clip(np.ceil(np.log10(column.abs().median() / spread + 1)) + 3, 6, 15))


class Values:
    """``cells`` are the column's, as JSON. Bins are laid by the ``known`` rows alone."""

    def __init__(self, column: pd.Series, cells: np.ndarray, known: np.ndarray) -> None:
        if column.dtype.kind == "O" and all(cell is None or _DAY.match(str(cell)) for cell in cells):
            dates = pd.to_datetime(pd.Series(cells), format="ISO8601", errors="coerce", utc=True)
            column = dates if dates.count() == column.count() > 0 else column
        self.column, self.known = column.reset_index(drop=True), known
        self.ordered = column.dtype.kind in "iufMm"
        self.codes = pd.factorize(column if self.ordered else pd.Series(cells, dtype=object), sort=self.ordered)[0]
        """[N] each cell's place among the distinct values. A blank is -1."""
        digits = _digits_to_tell_apart(column)
        self.names = dict(zip(self.codes.tolist(), (_word(cell, digits) for cell in cells), strict=True)) | {
            -1: "blank"
        }

    @classmethod
    def of(cls, cells: list[Any]) -> "Values":
        return cls(pd.Series(cells), objects(cells), np.arange(len(cells)))

    def _edges(self, most: int) -> np.ndarray:
        """The codes at which bins begin, but for the first: by rows and distinct values alike, as most may be zero."""
        codes, counts = np.unique(self.codes[self.known], return_counts=True)
        codes, counts = codes[codes >= 0], counts[codes >= 0]
        if len(codes) <= most:
            return codes[1:]
        shares = counts / counts.sum() + 1 / len(codes)
        return codes[1:][np.diff(((shares.cumsum() - shares / 2) * most / 2).astype(int)) > 0]

    def _range(self, low: int | None, high: int | None) -> Condition:
        """From code ``low`` to just below ``high``. None is an open end."""
        holds = (self.codes >= (low or 0)) & (self.codes < (np.inf if high is None else high))
        first, last = (self.names[int(end(self.codes[holds]))] for end in (np.min, np.max))
        return Condition(holds, f"is {first}" if first == last else self._between(low and first, high and last))

    def _between(self, first: Any, last: Any) -> str:
        more, less = ("later", "earlier") if self.column.dtype.kind == "M" else ("more", "less")
        if first and last:
            return f"is {first}" if first == last else f"is from {first} to {last}"
        return f"is {first} or {more}" if first else f"is {last} or {less}" if last else "is not blank"

    def among(self, codes: list[int]) -> Condition:
        holds, names = np.isin(self.codes, codes), [self.names[code] for code in codes]
        others = [self.names[code] for code in np.unique(self.codes[~holds]).tolist()]
        if len(names) > _MOST_NAMED >= len(others) > 0:
            return Condition(holds, f"is not {joined(others, 'or')}")
        more = [f"one of {len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED + 1 else names[_MOST_NAMED:]
        return Condition(holds, f"is {joined(names[:_MOST_NAMED] + more, 'or')}")

    def bins(self, most: int) -> list[Condition]:
        """Ranges in order, or the commonest categories; then blank, if any known row is."""
        counts = pd.Series(self.codes[self.known]).value_counts()
        if not self.ordered:
            return [self.among([code]) for code in counts.index[:most]]
        ends = [None, *self._edges(most).tolist(), None]
        ranges = map(self._range, ends[:-1], ends[1:]) if counts.index.max() >= 0 else []
        return [*ranges, *[self.among([-1])] * (-1 in counts.index)]

    def raising(self, effects: np.ndarray) -> list[Condition]:
        """The ranges, or common categories, in which the known rows' ``effects`` are clearly above zero."""

        def raises(one: Condition) -> bool:
            inside = effects[one.holds[self.known]]
            return bool(inside.mean() > max(np.abs(effects).mean() / 10, 2 * inside.std() / len(inside) ** 0.5))

        bins = self.bins(_COARSE_BINS)
        if not self.ordered:
            return list(filter(raises, bins))
        ends, blank = [None, *self._edges(_COARSE_BINS).tolist(), None], self.among([-1])
        flags = [raises(one) for one in bins if one.words != blank.words]
        runs = np.flatnonzero(np.diff([0, *flags, 0])).reshape(-1, 2)
        return [
            *(self._range(ends[start], ends[end]) for start, end in runs),
            *[blank] * bool(blank.holds.any() and raises(blank)),
        ]

    def sides(self) -> list[Condition]:
        """A few large sets, for combinations."""
        if not self.ordered:
            return self.bins(6)
        return [side for edge in self._edges(6).tolist() for side in (self._range(None, edge), self._range(edge, None))]

    def highest(self, effects: np.ndarray) -> tuple[float, Condition] | None:
        """The set with the largest sum of the known rows' ``effects``, over the root of its size; and that figure."""
        codes, effects = self.codes[self.known], effects - effects.mean()
        if not self.ordered:
            groups = pd.Series(effects).groupby(codes).agg(["sum", "size"])
            groups = groups.iloc[np.argsort(-groups["sum"] / (groups["size"] + 2), kind="stable")]
            worth = (groups["sum"].cumsum() / groups["size"].cumsum() ** 0.5).to_numpy()
            best = float(worth.max()), self.among(groups.index[: worth.argmax() + 1].tolist())
        else:
            edges, blank = self._edges(_FINE_BINS), codes < 0
            bins = np.searchsorted(edges, codes[~blank], "right")
            sums, sizes = (np.append(0, np.bincount(bins, w, len(edges) + 1).cumsum()) for w in (effects[~blank], None))
            worth = np.triu((sums - sums[:, None]) / np.sqrt((sizes - sizes[:, None]).clip(1)))
            # An open end is the simpler statement, so a closed one must be clearly better.
            worth[1:, :-1] *= 0.9
            start, end = np.unravel_index(worth.argmax(), worth.shape)
            ends, of_blanks = [None, *edges.tolist(), None], effects[blank].sum() / max(1, blank.sum()) ** 0.5
            if max(of_blanks, worth.max()) <= 1e-9:
                return None
            best = (
                (of_blanks, self.among([-1]))
                if of_blanks > worth.max()
                else (worth.max(), self._range(ends[start], ends[end]))
            )
        return best if best[0] > 1e-9 else None

    def named(self, given: str, option: str) -> Condition:
        """A value, or LOW:HIGH with either end left open."""
        if self.ordered and given:
            found = self._within(given, option)
        else:
            codes = [code for code, name in self.names.items() if fold(name) == fold(_word(given or None))]
            found = self.among(codes) if codes else Condition(np.zeros(1, bool), "")
        if found.holds.all() or not found.holds.any():
            ranges = f" The column is not read as numbers or dates: see {Option('type')}." * (
                ":" in given and not self.ordered
            )
            raise InputError(
                f"{option}: {'every' if found.holds.any() else 'no'} row has {given!r} there. Name other "
                f"values.{ranges}"
            )
        return found

    def _within(self, given: str, option: str) -> Condition:
        low, colon, high = map(str.strip, given.partition(":"))
        column, high = self.column, high if colon else low
        read = partial(pd.Timestamp, tz=column.dt.tz) if column.dtype.kind == "M" else float
        holds = column.notna().to_numpy(copy=True)
        try:
            for end, compare in (low, column.ge), (high, column.le):
                holds &= compare(read(end)).fillna(False).to_numpy(bool) if end else True
            if low and high and read(low) > read(high):
                raise ValueError
        except (ValueError, TypeError):
            raise InputError(f"{option}: {given!r} is no value or range of that column. Give LOW:HIGH.") from None
        return Condition(holds, self._between(low, high))
