"""How well scores rank each query's candidates. Higher is better for all four figures."""

import numpy as np

DEPTHS = (1, 5)


def ranking_scores(score: np.ndarray, relevant: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    """``map``, ``mrr``, ``p@1`` and ``p@5`` as [n] arrays, with each query's value on its first row and NaN elsewhere.

    A query with no relevant candidate is NaN throughout. Precision at 5 is out of 5 even with fewer candidates. Tied
    candidates get the mean over all their orders: a file is often sorted by relevance, and must earn nothing by that.
    """
    figures = {name: np.full(len(score), np.nan) for name in ("map", "mrr", *(f"p@{depth}" for depth in DEPTHS))}
    _, query = np.unique(groups, return_inverse=True)
    order = np.argsort(query, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(query[order])) + 1):
        if relevant[rows].any():
            for name, value in zip(figures, _one_query(score[rows], relevant[rows] > 0), strict=True):
                figures[name][rows[0]] = value
    return figures


def _one_query(score: np.ndarray, relevant: np.ndarray) -> list[float]:
    _, tie, sizes = np.unique(-score, return_inverse=True, return_counts=True)
    in_tie = np.bincount(tie, relevant)
    # For each rank: its tie's size and relevant candidates, the relevant ones above the tie, and its place in the tie.
    size, hits, above, start = (
        np.repeat(v, sizes) for v in (sizes, in_tie, in_tie.cumsum() - in_tie, sizes.cumsum() - sizes)
    )
    rank = np.arange(1, len(score) + 1)
    place, hit_rate = rank - 1 - start, hits / size
    precision = (above + 1 + place * (hits - 1) / np.maximum(size - 1, 1)) / rank
    first_here = np.minimum(hits / (size - place), 1)
    none_before = np.concatenate([[1], np.cumprod(1 - first_here)[:-1]])
    return [
        (hit_rate * precision).sum() / relevant.sum(),
        (none_before * first_here / rank).sum(),
        *(hit_rate[:depth].sum() / depth for depth in DEPTHS),
    ]
