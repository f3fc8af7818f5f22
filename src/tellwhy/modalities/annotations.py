"""What people marked: reading their spans, and how far evidence lies in their regions. That is not faithfulness."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from tellwhy.core import Figure, InputError, Resampler
from tellwhy.data.source import Source
from tellwhy.data.tables.limits import parse_json

Agreement = Callable[[np.ndarray, np.ndarray | None, Resampler], tuple[int, dict[str, Any]]]
"""From some evidence's masks and scores: how many held-out rows people marked, and how far it agrees with them."""


def with_regions(
    masks: np.ndarray, scores: np.ndarray | None, cover: np.ndarray, resampler: Resampler
) -> dict[str, Figure]:
    """``cover`` is [n, U], each unit's share inside people's regions, and NaN in rows that nobody marked.

    ``inside`` is the share of the evidence that lies in a region. ``hit_rate`` is how often the best-scored units lie
    at least half inside; without scores, all the kept units count as tied for best.
    """
    best = masks if scores is None else masks * (scores >= np.where(masks > 0, scores, -np.inf).max(1, keepdims=True))
    hits = (cover >= 0.5) + 0 * cover
    inside, hit = ((kept * values).sum(1) / kept.sum(1).clip(1) for kept, values in ((masks, cover), (best, hits)))
    return {"inside": resampler.mean(inside), "hit_rate": resampler.mean(hit)}


def read_spans(source: Source, column: str, lengths: Iterable[int], of: str = "characters") -> list[np.ndarray | None]:
    """Each row's [count, 2] half-open spans, from a column of JSON lists. A blank cell gives None."""
    cells = source.column(column)
    marked: list[np.ndarray | None] = []
    for row, (cell, blank, length) in enumerate(zip(cells, cells.isna(), lengths, strict=True)):
        if blank or (isinstance(cell, str) and not cell.strip()):
            marked.append(None)
            continue
        where = f"{source.where(row)}, column {column!r}"
        spans = parse_json(cell, where) if isinstance(cell, str) else cell
        if not is_list(spans):
            raise InputError(f"{where} holds {brief(cell)}. Give a list of [start, end] pairs, such as [[0, 4]].")
        marked.append(np.array([checked_span(span, length, where, of) for span in spans], np.int64).reshape(-1, 2))
    return marked


def checked_span(given: Any, length: int, where: str, of: str = "characters") -> tuple[int, int]:
    if not (is_list(given) and len(given) == 2 and all(isinstance(n, Integral) and type(n) is not bool for n in given)):
        raise InputError(f"{where} has the span {brief(given)}. A span is two whole numbers, [start, end].")
    start, end = map(int, given)
    if not 0 <= start < end <= length:
        raise InputError(
            f"{where} has the span {brief([start, end])}, in a row of {length} {of}. "
            f"Count {of} from 0, with the end after the start and not included."
        )
    return start, end


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def brief(value: Any) -> str:
    shown = " ".join(repr(value).split())
    return shown if len(shown) <= 50 else shown[:47] + "..."
