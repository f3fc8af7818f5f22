"""Explanations as users get them: they save, tabulate and draw themselves."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError, PathLike
from tellwhy.data.tables.cells import listed
from tellwhy.modalities import view_of
from tellwhy.reports.cases import Case
from tellwhy.reports.summary import summary_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROW_KEYS = ("row", "id")


@dataclass(frozen=True, repr=False, eq=False)
class Explanations:
    """One explanation for each input row, in order. Indexing and iteration give the rows as JSON-ready dicts."""

    targets: Mapping[str, Explanation]
    """The columns themselves, for each target."""
    kind: str
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """The records of the rows whose file could not be read."""
    skipping: bool = False
    """Whether rows may be skipped, here or in a later piece."""
    caveat: str | None = None
    """Says that the predictions are a stand-in's, where they are."""
    skipped_files: Sequence[str | None] = ()
    """What each skipped row names, where rows name files."""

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

    def to_frame(self) -> pd.DataFrame:
        """One line for each piece of evidence, with its row's prediction."""
        frames = []
        for name, part in self.targets.items():
            columns = {key: column[part.owners] for key, column in part.columns.items() if column.ndim == 1}
            columns |= {key: column if column.ndim == 1 else column.tolist() for key, column in part.evidence.items()}
            frames.append(pd.DataFrame(columns | ({"target": name} if len(self.targets) > 1 else {})))
        return pd.concat(frames, ignore_index=True)

    def masks(self, shape: Literal["units", "grid", "original"] = "units", target: str | None = None) -> np.ndarray:
        """Booleans: each row's evidence. Shorter rows are padded with False, and a skipped row keeps nothing.

        Args:
            shape: ``units`` is [rows, units]. ``grid`` is [rows, down, across] for pictures. ``original`` is by
                pixel, by channel and sample, or by character.
            target: Which, where there are several.
        """
        if shape not in ("units", "grid", "original"):
            raise InputError(f"shape is {shape!r}. Choose from units, grid and original.")
        if target not in self.targets and (target is not None or len(self.targets) > 1):
            raise InputError(
                f"Masks are of one target's evidence. Give target=, one of {listed(list(self.targets), 20)}."
            )
        part, view = self.targets[target] if target else self._first, view_of(self.kind)
        if part.of_concepts:
            raise InputError("Concepts are no part of the input, so they have no masks. Use to_frame().")
        masks = part.by_unit(True)
        if shape == "grid":
            masks = view.on_grid(masks, part.units)
        elif shape == "original" and len(part) and view.original_mask(Case(part, 0)) is not None:
            masks = padded([np.asarray(view.original_mask(Case(part, row)))[None] for row in range(len(part))])
        return self.with_skipped(masks)

    def with_skipped(self, values: np.ndarray, blank: object = 0) -> np.ndarray:
        """Something of the explained rows, with ``blank`` in the place of each skipped one."""
        before = np.searchsorted(self._first.columns["row"], [record["row"] for record in self.skipped])
        return np.insert(values, before, blank, axis=0) if self.skipped else values  # type: ignore[call-overload]

    def plot(self, row: int | Iterable[int] = 0) -> "Figure":
        """A matplotlib figure of one row, or of several, with a panel for each target."""
        from tellwhy.reports.figures import figure_of

        places = self.with_skipped(np.arange(len(self._first)), -1)
        rows = list(row) if isinstance(row, Iterable) else [row]
        for one in rows or [len(self)]:
            if not -len(self) <= one < len(self):
                raise InputError(f"There is no row {one} to plot. Give rows from 0 to {len(self) - 1:,}.")
            if places[one] < 0:
                raise InputError(f"Row {one} could not be read, so it has nothing to plot. Choose another.")
        view, count = view_of(self.kind), len(self.targets)
        panels = [
            (name if count > 1 else None, Case(part, int(places[one])))
            for one in rows
            for name, part in self.targets.items()
        ]
        return figure_of(panels, view, count if 1 < count <= view.panels_across else view.panels_across, self.caveat)

    def summary(self) -> pd.DataFrame:
        """Which units are used, their weight, and which values push which way. One not kept may still matter."""
        summaries = {
            name: summary_of(part, view_of(self.kind)).set_index("unit") for name, part in self.targets.items()
        }
        return pd.concat(summaries, names=["target"]) if len(summaries) > 1 else next(iter(summaries.values()))

    def save(self, path: PathLike) -> None:
        """Write .jsonl, .csv, .parquet, .npz, .html, a .pdf, .svg or .png figure, or a folder of pictures."""
        from tellwhy.model.writing import write

        write([self], path)

    def __repr__(self) -> str:
        return f"<Explanations of {len(self):,} rows for {', '.join(self.targets)}>"

    def _repr_html_(self) -> str:
        from tellwhy.reports.explanations import explanations_fragment

        return explanations_fragment(self, view_of(self.kind))


def padded(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays one after another, each filled out with zeros to the largest on its other axes."""
    shape = np.max([part.shape for part in parts], 0)
    return np.concatenate([np.pad(part, [(0, 0), *((0, more) for more in (shape - part.shape)[1:])]) for part in parts])
