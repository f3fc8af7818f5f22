"""Where the models had a glance: how much it tells by itself, and what the highlight adds to it."""

from functools import cached_property
from typing import Any

import torch

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.evaluator import EvaluatorOutput
from tellwhy.audits.scores import difference
from tellwhy.core import figure
from tellwhy.reports.wording import SCORES, estimate


class Glance(Check):
    key = "over_glance"

    @cached_property
    def _alone(self) -> EvaluatorOutput:
        return self.audit.evaluator.read(torch.zeros_like(self.context.present))

    def examine(self, candidate: Candidate) -> Findings | None:
        side, scorer = self.context.units.glance, self.audit.scorer(candidate)
        if not side or candidate.evidence is None:
            return None
        alone = scorer.draws(self._alone.labels)
        lead = difference(scorer.draws(self.audit.evaluated(candidate).labels), alone)
        (_, name, style, _), added = SCORES[scorer.headline], lead[scorer.headline]
        adds = "adds" if added and added["low"] > 0 else "is not shown to add anything:"
        remark = (
            f"The evidence includes {self.context.units.a_glance} at the whole, which alone gives {name} "
            f"{estimate(figure(alone[scorer.headline]), style)}. "
            f"The highlight {adds} {estimate(added, '+' + style)}."
        )
        return Findings({"over_glance": lead}, remarks=[remark])

    def overall(self) -> dict[str, Any]:
        if not (side := self.context.units.glance) or self.audit.size is None:
            return {}
        return {"glance": {"side": side, "alone": self.context.scorer.figures(self._alone.labels)}}
