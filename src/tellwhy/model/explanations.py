"""Explanations as users get them: they save, tabulate and draw themselves."""

import heapq
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError, PathLike
from tellwhy.data.tables.cells import listed
from tellwhy.modalities import view_of
from tellwhy.reports.records import rows_on_page, write_records
from tellwhy.reports.summary import summary_of

_LISTED_IN_CSV = 20
_ROW_KEYS = ("row", "id")


@dataclass(frozen=True, repr=False, eq=False)
class Explanations:
    """One explanation for each input row, in order. Indexing and iteration give the rows as JSON-ready dicts."""

    targets: Mapping[str, Explanation]
    """The columns themselves, for each target."""
    kind: str
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """The rows whose image could not be read."""
    skipping: bool = False
    """Whether rows may be skipped, here or in a later piece."""
    caveat: str | None = None
    """Says that the predictions are a stand-in's, where they are."""
    groups: np.ndarray | None = None
    """For a page of several targets: each explained row's patient."""

    @property
    def _first(self) -> Explanation:
        return next(iter(self.targets.values()))

    def __len__(self) -> int:
        return len(self._first) + len(self.skipped)

    def _joined(self, records: Iterable[dict[str, Any]]) -> dict[str, Any]:
        first, *others = records = list(records)
        if not others:
            return first
        nested = [{key: value for key, value in record.items() if key not in _ROW_KEYS} for record in records]
        return {key: first[key] for key in _ROW_KEYS if key in first} | {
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

    def masks(self) -> np.ndarray:
        """[rows, units] booleans: each row's evidence. Texts are padded to the longest. A skipped row keeps nothing."""
        part = self._first
        if len(self.targets) > 1 or part.of_concepts:
            raise InputError("Masks are of one target's evidence, in the input's own units. Use to_frame().")
        lengths, count = part.inputs.lengths, part.units.count or 0
        masks = np.zeros((len(self), count if lengths is None else lengths.max(initial=count)), bool)
        rows = np.sort([*part.columns["row"], *(record["row"] for record in self.skipped)])
        masks[np.searchsorted(rows, part.columns["row"])[part.owners], part.positions] = True
        return masks

    def summary(self) -> pd.DataFrame:
        """Which units are used, their weight, and which values push which way. One not kept may still matter."""
        summaries = {
            name: summary_of(part, view_of(self.kind)).set_index("unit") for name, part in self.targets.items()
        }
        return pd.concat(summaries, names=["target"]) if len(summaries) > 1 else next(iter(summaries.values()))

    def save(self, path: PathLike) -> None:
        """Write .jsonl, .csv or .html."""
        write([self], path)

    def __repr__(self) -> str:
        return f"<Explanations of {len(self):,} rows for {', '.join(self.targets)}>"

    def _repr_html_(self) -> str:
        from tellwhy.reports.explanations import explanations_page

        return explanations_page(
            self.targets, view_of(self.kind), 10, len(self), _warnings(self.caveat, self.skipped), notebook=True
        )


def write(pieces: Iterable[Explanations], path: PathLike) -> None:
    """Write the pieces one after another, holding only one at a time."""
    write_records(path, itertools.chain.from_iterable(pieces), _table(pieces), lambda: _page(iter(pieces)))


def _page(pieces: Iterator[Explanations]) -> str:
    from tellwhy.reports.explanations import explanations_page

    first = next(pieces)
    sizes, skipped = zip(*((len(piece), piece.skipped) for piece in itertools.chain([first], pieces)), strict=True)
    total = sum(sizes)
    return explanations_page(
        first.targets,
        view_of(first.kind),
        rows_on_page(total),
        total,
        _warnings(first.caveat, list(itertools.chain(*skipped))),
        first.groups,
    )


def _warnings(caveat: str | None, skipped: list[dict[str, Any]]) -> list[str]:
    names = [record.get("id") or f"row {record['row']}" for record in skipped]
    unread = f"These could not be read, and are left out: {listed(names, 10)}." if names else None
    return list(filter(None, [caveat, unread]))


def _table(pieces: Iterable[Explanations]) -> Iterator[list[Any]]:
    """One line for each row. ``evidence`` holds all of it as JSON; the first units also get columns of their own."""
    header = None
    for piece in pieces:
        if header is None:
            yield (header := _csv_header(piece))
        for record in piece:
            cells = {key: record[key] for key in (*_ROW_KEYS, "error") if key in record}
            for name, part in record.get("targets", {"": record}).items():
                cells |= _flat(part, name and f"{name}.")
            yield [cells.get(name) for name in header]


def _csv_header(piece: Explanations) -> list[str]:
    header = [key for key in _ROW_KEYS if key in piece._first.columns]
    for name, part in piece.targets.items():
        blank: dict[str, Any] = {
            key: dict.fromkeys(part.labels) if column.ndim == 2 else None for key, column in part.columns.items()
        }
        most = min(_LISTED_IN_CSV, part.most or int(np.diff(part.offsets).max(initial=0)))
        blank["evidence"] = [dict.fromkeys(part.evidence)] * most
        header += _flat(blank, f"{name}." if len(piece.targets) > 1 else "")
    return header + (["error"] if piece.skipping else [])


def _flat(record: dict[str, Any], prefix: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if key.endswith("probabilities") and value is not None:
            cells |= {f"{key.removesuffix('ies')}y_{label}": p for label, p in value.items()}
        elif key == "evidence":
            for place, entry in enumerate(value[:_LISTED_IN_CSV], 1):
                cells |= {f"{name}_{place}": item for name, item in entry.items()}
            cells[key] = json.dumps(value, ensure_ascii=False)
        elif key not in _ROW_KEYS:
            cells[key] = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
    return {prefix + key: value for key, value in cells.items()}
