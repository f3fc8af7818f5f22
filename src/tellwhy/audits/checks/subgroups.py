"""The evaluated scores within each value of the user's columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Entry, Findings
from tellwhy.audits.target import TargetAudit
from tellwhy.core import InputError
from tellwhy.data.tables import keys
from tellwhy.reports.wording import Score, value_of

_MOST_VALUES = 30
_MOST_PRINTED = 8


class Subgroups(Check):
    key = "subgroups"

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self.columns = {
            name: keys(audit.held.data.source, name)[audit.held.positions] for name in audit.options.subgroup
        }
        for name, values in self.columns.items():
            if (count := len(set(values))) > _MOST_VALUES:
                raise InputError(
                    f"The subgroup column {name!r} has {count:,} values. Bin it into at most {_MOST_VALUES}."
                )

    def examine(self, candidate: Candidate) -> Findings | None:
        if candidate.evidence is None or not self.columns:
            return None
        return Findings({"subgroups": {name: self._scores(candidate, values) for name, values in self.columns.items()}})

    def _scores(self, candidate: Candidate, values: np.ndarray) -> dict[str, Any]:
        codes, names = pd.factorize(pd.Series(values).fillna("(blank)"), sort=True)
        readings, groups = {"evaluated": self.audit.evaluated(candidate), "full": self.audit.evaluator.whole}, {}
        for code, name in enumerate(names):
            rows = np.flatnonzero(codes == code)
            scorer = self.audit.scorer(candidate).take(rows)
            groups[name] = {"rows": len(rows)} | {
                key: scorer.figures(one.labels[:, rows]) for key, one in readings.items()
            }
        return groups

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        for column, groups in entry["subgroups"].items():
            scores = [
                f"{name} {value_of(group['evaluated'].get(headline.key), headline.style)}"
                for name, group in groups.items()
            ]
            more = ", ..." if len(scores) > _MOST_PRINTED else "."
            yield f"Evaluated {headline.name} by {column}: {', '.join(scores[:_MOST_PRINTED])}{more}"
