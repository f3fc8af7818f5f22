"""Each explanation against each other: the difference in their evaluated scores, and their evidence's overlap."""

from itertools import combinations
from typing import Any

import numpy as np
from torch import Tensor

from tellwhy.audits.checks.base import Check
from tellwhy.audits.scores import difference


class Differences(Check):
    def overall(self) -> dict[str, Any]:
        audit = self.audit
        examined = [
            (one.name, one.evidence.masks, audit.scorer(one).draws(audit.evaluated(one).labels))
            for one in audit.candidates
            if one.evidence is not None
        ]
        pairs = [
            {"first": a, "second": b, "evaluated": difference(da, db), "overlap": self.resampler.mean(jaccard(ma, mb))}
            for (a, ma, da), (b, mb, db) in combinations(examined, 2)
        ]
        return {"differences": pairs} if examined else {}


def jaccard(first: Tensor, second: Tensor) -> np.ndarray:
    """[n] units in both masks over units in either. NaN where both are empty."""
    both = (first * second).sum(1)
    return (both / (first.sum(1) + second.sum(1) - both)).numpy()
