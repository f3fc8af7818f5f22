"""Agreement of evidence with other evidence, and with regions that people marked. Neither shows faithfulness."""

import numpy as np
from torch import Tensor

from tellwhy.core.intervals import Figure, Resampler
from tellwhy.core.units import top


def jaccard(first: Tensor, second: Tensor) -> np.ndarray:
    """[n] units in both masks over units in either. NaN where both are empty."""
    both = (first * second).sum(1)
    return (both / (first.sum(1) + second.sum(1) - both)).numpy()


def with_regions(masks: Tensor, scores: Tensor | None, cover: Tensor, resampler: Resampler) -> dict[str, Figure]:
    """``cover`` is [n, U], each unit's share inside people's regions, and NaN in rows that nobody marked.

    ``inside`` is the share of the evidence that lies in a region. ``hit_rate`` is how often the best-scored units lie
    at least half inside; without scores, all the kept units count as tied for best.
    """
    best = masks
    if scores is not None:
        highest = (scores * top(scores, 1, masks)).sum(1, keepdim=True)
        best = masks * (scores >= highest)
    hits = (cover >= 0.5).float() + 0 * cover
    inside, hit = ((kept * values).sum(1) / kept.sum(1).clamp_min(1) for kept, values in ((masks, cover), (best, hits)))
    return {"inside": resampler.mean(inside.numpy()), "hit_rate": resampler.mean(hit.numpy())}
