"""The rows from which fill-ins come."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source


def some_rows(source: Source, rows: np.ndarray) -> Dataset:
    return Dataset(source if len(rows) == len(source) else source.take(rows), rows, len(source), [], None, None)


def sample_rows(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.sort(rng.permutation(count)[:most])


def sample_of(pieces: Iterable[Source], most: int, seed: int) -> Dataset:
    """At most ``most`` rows, drawn evenly from data of any length, of which only one piece is held at a time."""
    rng, kept, tickets, numbers, total = np.random.default_rng(seed), None, np.zeros(0), np.zeros(0, np.intp), 0
    for source in pieces:
        tickets = np.concatenate([tickets, rng.random(len(source))])
        numbers, total = np.concatenate([numbers, total + np.arange(len(source))]), total + len(source)
        if kept is not None:
            lines = None if source.lines is None or kept.lines is None else np.concatenate([kept.lines, source.lines])
            source = replace(source, frame=pd.concat([kept.frame, source.frame], ignore_index=True), lines=lines)
        rows = np.sort(np.argsort(tickets, kind="stable")[:most])
        kept, tickets, numbers = some_rows(source, rows).source, tickets[rows], numbers[rows]
    assert kept is not None
    return Dataset(kept, numbers, total, [], None, None)
