"""A rationale's three rates on held-out rows: expected by its gates, kept by the papers' rule, and shown."""

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.fitted.methods.rationales import RATES, rates_on
from tellwhy.fitted.methods.selection.model import Selection


class Rates(Check):
    key = "rates"

    def examine(self, candidate: Candidate) -> Findings | None:
        adapter = candidate.adapter
        if (
            adapter is None
            or not isinstance(explainer := adapter.model.explainer, Selection)
            or "rates" not in explainer.tuning
        ):
            return None
        columns = rates_on(explainer, adapter.rows, self.context.training).numpy().T
        return Findings({"rates": dict(zip(RATES, map(self.resampler.mean, columns), strict=True))})
