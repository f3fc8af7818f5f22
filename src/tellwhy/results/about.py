"""What a page says of a row beside its explanation: its file, its patient, and its label."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import Explanation, InputError
from tellwhy.data.labels import key_of
from tellwhy.data.source import Source
from tellwhy.data.tables import from_frame, keys
from tellwhy.data.tables.cells import objects, spelling
from tellwhy.data.tables.columns import Lookup
from tellwhy.data.targets import Target
from tellwhy.modalities.base import Modality
from tellwhy.options import Settings


def files_of(source: Source, settings: Settings, kind: type[Modality]) -> dict[str, np.ndarray]:
    """A folder or a list gives its files in a column that is named after their kind."""
    columns = settings.image or settings.signal or "", kind.kind
    if "skip_unreadable" not in kind.options or (column := next(filter(source.has, columns), None)) is None:
        return {}
    cells = source.column(column).tolist()
    return {"file": objects([str(cell) if isinstance(cell, str | os.PathLike) else None for cell in cells])}


def skipped_files(
    source: Source, faults: Collection[int], settings: Settings, kind: type[Modality]
) -> list[str | None]:
    return list(files_of(source.take(np.array(sorted(faults))), settings, kind).get("file", ())) if faults else []


def about_rows(source: Source, settings: Settings, kind: type[Modality], targets: int) -> dict[str, np.ndarray]:
    """Only a page of several targets goes by patient."""
    return files_of(source, settings, kind) | (_groups_of(source, settings, kind) if targets > 1 else {})


def _groups_of(source: Source, settings: Settings, kind: type[Modality]) -> dict[str, np.ndarray]:
    """A patient from a file's header gets a number in place of the id."""
    if settings.group is not None and source.has(settings.group):
        return {"group": objects([name and f"{settings.group} {name}" for name in keys(source, settings.group)])}
    with suppress(InputError):
        if (ids := kind.file_groups(source, settings)) is not None:
            return {"group": objects([None if at < 0 else f"patient {at + 1}" for at in pd.factorize(ids)[0]])}
    return {}


def labels_for(target: Target, source: Source) -> np.ndarray | None:
    """[N] a fitted target's labels. One that it cannot read stays as it is written."""
    if not source.has(target.column):
        return None
    labels = keys(source, target.column)
    with suppress(InputError):
        lenient = target.model_copy(update={"others": "unlabelled"}) if target.others == "error" else target
        known = ~np.isnan(y := lenient.encode(source.unreported()))[:, 0]
        labels[known] = objects(target.predictions(y[known], None).tolist())
    return labels


def places_of(cells: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """[N] each cell's class, however it is spelt, or -1."""
    lookup, (codes, distinct) = Lookup(map(key_of, classes)), pd.factorize(cells)
    return np.array([*(lookup.find(key_of(spelling(cell))) for cell in distinct), -1])[codes]


def with_about(explanation: Explanation, about: dict[str, np.ndarray], labels: np.ndarray | None) -> Explanation:
    """A label that is none of the model's classes is shown, and is neither right nor wrong."""
    if labels is None or not pd.notna(labels).any():
        return replace(explanation, about=about)
    predicted = explanation.columns["prediction"]
    if explanation.labels:
        true, given = (places_of(cells, explanation.labels) for cells in (labels, predicted))
        error = np.where((true < 0) | (given < 0), np.nan, true != given)
    else:
        values = pd.to_numeric(labels, errors="coerce").astype(np.float64)
        labels, error = objects([None if np.isnan(value) else value for value in values]), np.abs(values - predicted)
    return replace(explanation, about=about | {"label": labels, "error": error})


@dataclass(eq=False)
class AboutRow(Mapping[str, np.ndarray]):
    """The same of one row's cells, worked out only if a page or a figure asks."""

    explanation: Explanation
    cells: dict[str, Any]
    target: Target
    modality: Modality
    targets: int

    @cached_property
    def _facts(self) -> Mapping[str, np.ndarray]:
        source = from_frame(self.cells)
        about = about_rows(source, self.modality.settings, type(self.modality), self.targets)
        return with_about(self.explanation, about, labels_for(self.target, source)).about

    def __getitem__(self, name: str) -> np.ndarray:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)


def readable_rows(
    source: Source, first: int, id_column: str | None, faults: Mapping[int, str]
) -> tuple[np.ndarray, dict[str, np.ndarray], list[dict[str, Any]]]:
    """The rows without a fault, the columns that say which is which, and a record for each of the others."""
    names = {"row": first + np.arange(len(source))} | ({"id": keys(source, id_column)} if id_column else {})
    skipped: list[dict[str, Any]] = [
        {name: column[row : row + 1].tolist()[0] for name, column in names.items()}
        | {"prediction": None, "error": reason, "evidence": []}
        for row, reason in sorted(faults.items())
    ]
    readable = np.delete(np.arange(len(source)), list(faults)) if faults else np.arange(len(source))
    return readable, {name: column[readable] for name, column in names.items()}, skipped
