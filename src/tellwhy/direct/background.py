"""Drawing the background, from which hidden units take their values."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.data.tables.column_types import MOST_CATEGORIES


def sample_rows(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(count)[:most])


def sample_of(chunks: Iterable[Source], most: int, seed: int, with_examples: bool = False) -> Dataset:
    """At most ``most`` rows, drawn evenly from data of any length, of which only one chunk is held at a time.

    ``with_examples`` also keeps a row for each rare category, so that its type and spelling are known.
    """
    rng, kept, tickets, numbers, total = np.random.default_rng(seed), None, np.zeros(0), np.zeros(0, np.intp), 0
    examples: Source | None = None
    seen: dict[str, set[Any]] = {}
    for source in chunks:
        if with_examples and len(rows := _rows_with_new_values(source, seen)):
            examples = _joined(examples, source.take(rows))
        tickets = np.concatenate([tickets, rng.random(len(source))])
        numbers, total = np.concatenate([numbers, total + np.arange(len(source))]), total + len(source)
        rows = np.sort(np.argsort(tickets, kind="stable")[:most])
        kept, tickets, numbers = Dataset.of(_joined(kept, source), rows).source, tickets[rows], numbers[rows]
    assert kept is not None
    return Dataset(kept, numbers, total, [], None, None, _joined(examples, kept) if total > most else None)


def _joined(first: Source | None, second: Source) -> Source:
    if first is None:
        return second
    lines = None if second.lines is None or first.lines is None else np.concatenate([first.lines, second.lines])
    frame = pd.concat([first.frame, second.frame], ignore_index=True)
    for name in second.names:
        if isinstance(second.frame[name].dtype, pd.CategoricalDtype):
            frame[name] = frame[name].astype("category")
    return replace(second, frame=frame, lines=lines)


def _rows_with_new_values(source: Source, seen: dict[str, set[Any]]) -> np.ndarray:
    """The first row with each value that no earlier chunk had, in the columns of text that have few."""
    rows: set[int] = set()
    for name, column in source.frame.select_dtypes(exclude=["number", "datetime", "datetimetz", "category"]).items():
        if len(known := seen.setdefault(name, set())) <= MOST_CATEGORIES:
            with suppress(TypeError):  # Nested cells are no categories.
                firsts = column.drop_duplicates()
                rows |= set() if len(firsts) > MOST_CATEGORIES else set(firsts.index[~firsts.isin(known)])
                known.update(firsts[: MOST_CATEGORIES + 1])
    return np.array(sorted(rows), np.intp)
