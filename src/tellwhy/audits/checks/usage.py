"""The share of rows that keep each unit: every place of a grid in order, or else the most used."""

import numpy as np

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings

_MOST_USED = 30


class Usage(Check):
    key, folded = "usage", False

    def examine(self, candidate: Candidate) -> Findings | None:
        if (evidence := candidate.evidence) is None:
            return None
        if self.context.units.grid is not None:
            shares = list(enumerate(round(share, 4) for share in evidence.masks.mean(0).tolist()))
        else:
            usage = self.audit.explanation(evidence, np.arange(len(evidence.masks))).usage()
            shares = list(zip(usage["unit"].tolist(), usage["share"].tolist(), strict=True))[:_MOST_USED]
        return Findings({"usage": [{"unit": unit, "share": share} for unit, share in shares]})
