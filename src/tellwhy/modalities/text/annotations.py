"""Agreement between evidence and the spans that people marked, as in ERASER (DeYoung et al. 2020). Higher is better.

It shows whether evidence looks right to a person. It does not show whether the model relied on it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tellwhy.core import Resampler

FIGURES = ("precision", "recall", "token_f1", "iou_f1", "auprc", "pooled_precision", "pooled_recall")


def span_agreement(
    masks: np.ndarray,
    scores: np.ndarray | None,
    word_spans: Sequence[np.ndarray],
    gold: Sequence[np.ndarray | None],
    resampler: Resampler,
) -> dict[str, Any]:
    """The ``FIGURES``, with the number of ``rows`` scored and of ``rows_without_spans``, which are left out.

    ``masks`` and ``scores`` are [n, most units]. ``word_spans`` and ``gold`` hold [count, 2] characters for each row.
    The figures are means over rows, in which an empty selection counts as zero. The pooled ones add up the words of all
    rows first, as Lei et al. do, so long rows weigh more.
    """
    ranges = [marked_ranges(words, spans) for words, spans in zip(word_spans, gold, strict=True)]
    scored = np.flatnonzero([len(own) for own in ranges])
    counts = {"rows": len(scored), "rows_without_spans": len(gold) - len(scored)}
    if not len(scored):
        return dict.fromkeys(FIGURES) | counts
    table = np.zeros((6, len(scored)))
    for place, row in enumerate(scored.tolist()):
        size = len(word_spans[row])
        chosen, marked = np.asarray(masks[row, :size]) > 0, np.zeros(size, bool)
        for start, end in ranges[row]:
            marked[start:end] = True
        area = 0.0 if scores is None else area_under_curve(marked, np.asarray(scores[row, :size]))
        table[:, place] = (chosen & marked).sum(), chosen.sum(), marked.sum(), *span_hits(chosen, ranges[row]), area
    hits, selected, wanted, span_precision, span_recall, areas = table

    def iou_f1(weights: np.ndarray) -> Any:
        precision, recall = weights @ span_precision, weights @ span_recall
        return 2 * precision * recall / np.maximum((precision + recall) * weights.sum(-1), 1e-12)

    resampler = resampler.take(scored)
    return counts | {
        "precision": resampler.mean(hits / selected.clip(1)),
        "recall": resampler.mean(hits / wanted),
        "token_f1": resampler.mean(2 * hits / (selected + wanted)),
        "iou_f1": resampler.figure(iou_f1),
        "auprc": None if scores is None else resampler.mean(areas),
        "pooled_precision": resampler.ratio(hits, selected),
        "pooled_recall": resampler.ratio(hits, wanted),
    }


def marked_ranges(words: np.ndarray, spans: np.ndarray | None) -> list[tuple[int, int]]:
    """People's character spans as distinct half-open ranges of units.

    A span marks a unit when they share at least half of the shorter of the two. So a stray letter at a span's edge does
    not mark its word, while a phrase does mark its sentence.
    """
    ranges = set()
    for start, end in () if spans is None else spans:
        shared = np.minimum(words[:, 1], end) - np.maximum(words[:, 0], start)
        inside = np.flatnonzero((shared > 0) & (2 * shared >= np.minimum(words[:, 1] - words[:, 0], end - start)))
        if len(inside):
            ranges.add((int(inside[0]), int(inside[-1]) + 1))
    return sorted(ranges)


def span_hits(chosen: np.ndarray, ranges: list[tuple[int, int]]) -> tuple[float, float]:
    """Precision and recall of the runs in ``chosen``. A run hits a range if their intersection is half their union."""
    runs = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 1, 2)
    wanted = np.array(ranges)
    low, high = np.minimum(runs, wanted), np.maximum(runs, wanted)
    hits = (2 * (low[..., 1] - high[..., 0]) >= high[..., 1] - low[..., 0]).any(1).sum()
    return hits / max(len(runs), 1), hits / len(wanted)


def area_under_curve(marked: np.ndarray, scores: np.ndarray) -> float:
    """The trapezoidal area under the precision-recall curve, which ERASER uses. It is not average precision."""
    from sklearn.metrics import auc, precision_recall_curve

    ranks = np.unique(scores, return_inverse=True)[1]  # Scores may be infinite.
    precision, recall, _ = precision_recall_curve(marked, ranks)
    return float(auc(recall, precision))
