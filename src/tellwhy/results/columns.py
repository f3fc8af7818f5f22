"""Explanations of some rows as columns, for each target. Files and pages are written from these."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError
from tellwhy.modalities import view_of
from tellwhy.reports.cases import Case

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROW_KEYS = ("row", "index", "id")


@dataclass(frozen=True, repr=False, eq=False)
class ExplainedRows:
    """A chunk of rows. Indexing and iteration give them as JSON-ready dicts."""

    targets: Mapping[str, Explanation]
    """The columns themselves, for each target."""
    kind: str
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """The records of the rows whose file could not be read."""
    skipping: bool = False
    """Whether rows may be skipped, here or in a later piece."""
    caveat: str | None = None
    """Says that the predictions are a surrogate model's, where they are."""
    skipped_files: Sequence[str | None] = ()
    """What each skipped row names, where rows name files."""
    index: pd.Index | None = None
    """The DataFrame's own, where the rows came as one."""

    @property
    def _first(self) -> Explanation:
        return next(iter(self.targets.values()))

    def __len__(self) -> int:
        return len(self._first) + len(self.skipped)

    def _joined(self, records: Iterable[dict[str, Any]]) -> dict[str, Any]:
        first, *others = records = list(records)
        if not others:
            return first
        nested = [{key: value for key, value in record.items() if key not in ROW_KEYS} for record in records]
        return {key: first[key] for key in ROW_KEYS if key in first} | {
            "targets": dict(zip(self.targets, nested, strict=True))
        }

    def __iter__(self) -> Iterator[dict[str, Any]]:
        explained = map(self._joined, zip(*self.targets.values(), strict=True))
        return heapq.merge(explained, self.skipped, key=lambda record: record["row"]) if self.skipped else explained

    def __getitem__(self, row: int | slice) -> Any:
        at = range(len(self))[row]
        if isinstance(at, range):
            return [self[i] for i in at]
        if self.skipped:
            return next(itertools.islice(self, at, None))
        return self._joined(part[at] for part in self.targets.values())

    def with_skipped(self, values: np.ndarray, blank: object = 0) -> np.ndarray:
        """Something of the explained rows, with ``blank`` in the place of each skipped one."""
        before = np.searchsorted(self._first.columns["row"], [record["row"] for record in self.skipped])
        return np.insert(values, before, blank, axis=0) if self.skipped else values  # type: ignore[call-overload]

    def _place_of(self, row: int, verb: str) -> int:
        """Among the explained rows, which leave out the skipped ones."""
        if not -len(self) <= row < len(self):
            raise InputError(f"There is no row {row} to {verb}. Give rows from 0 to {len(self) - 1:,}.")
        if (place := self.with_skipped(np.arange(len(self._first)), -1)[row]) < 0:
            raise InputError(f"Row {row} could not be read, so it has nothing to {verb}. Choose another.")
        return int(place)

    def plot(self, row: int | Iterable[int] = 0) -> "Figure":
        """A matplotlib figure of one row, or of several, with a panel for each target."""
        from tellwhy.reports.figures import figure_of

        rows = list(row) if isinstance(row, Iterable) else [row]
        places = [self._place_of(one, "plot") for one in rows or [len(self)]]
        view, count = view_of(self.kind), len(self.targets)
        panels = [(name if count > 1 else None, Case(part, at)) for at in places for name, part in self.targets.items()]
        return figure_of(panels, view, count if 1 < count <= view.panels_across else view.panels_across, self.caveat)


def padded(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays one after another, each filled out with zeros to the largest on its other axes."""
    shape = np.max([part.shape for part in parts], 0)
    return np.concatenate([np.pad(part, [(0, 0), *((0, more) for more in (shape - part.shape)[1:])]) for part in parts])
