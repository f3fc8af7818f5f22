"""Sufficiency: how much of what the whole input gains over the base rate do the kept values keep?"""

from typing import Any

import numpy as np
from torch import Tensor

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.context import Gain
from tellwhy.core import Amount, figure
from tellwhy.fitted.base import top
from tellwhy.fitted.base.units import ceilings
from tellwhy.reports.wording import estimate

SHARE_NEEDED = 0.8
LEAST_ROWS = 100
_SIZES_TRIED = 12


def judge(gain: Gain, evaluated: Tensor, honest: Tensor | None = None, about: str = "") -> Findings:
    """``honest`` is the model's own output, where its masks cannot leak. It can cast doubt on a fail, and no more."""
    retained = figure(gain.retained(evaluated))
    margin = figure(gain.of(evaluated) - SHARE_NEEDED * gain.draws)
    verdict, reason = "inconclusive", gain.doubt(len(gain.y), LEAST_ROWS)
    if reason is None:
        assert margin and retained
        verdict = "pass" if margin["low"] > 0 else "fail" if margin["high"] < 0 else "inconclusive"
        relation = {"pass": "clearly above", "fail": "clearly below", "inconclusive": "too close to call against"}[
            verdict
        ]
        reason = (
            f"The kept values alone give {estimate(retained, '.0%', SHARE_NEEDED)} of "
            f"what the whole input tells{about}, {relation} the {SHARE_NEEDED:.0%} asked for."
        )
        if retained["value"] >= 1.005:
            reason += " It is over 100% as the evaluator does better with less to read."
        if verdict == "fail" and honest is not None and (own := gain.retained(honest)[0]) >= SHARE_NEEDED:
            verdict = "inconclusive"
            reason = (
                f"The evaluator keeps only {retained['value']:.0%} of what the whole input tells, but the "
                f"model's own keeps {own:.0%}, and cannot be reading a code. Give the audit more training rows."
            )
    return Findings({"retained": retained}, {"sufficiency": verdict}, {"sufficiency": reason})


class Sufficiency(Check):
    key, tolerances = "evaluated", {"sufficiency": SHARE_NEEDED, "sufficiency_rows": LEAST_ROWS}

    def examine(self, candidate: Candidate) -> Findings | None:
        if candidate.evidence is None:
            return None
        audit, reading = self.audit, self.audit.evaluated(candidate)
        honest = audit.own(candidate) if audit.is_leak_free(candidate) else None
        about = " of the explained model's predictions" * audit.judges_the_model
        findings = judge(audit.gain, audit.judged(reading), honest, about)
        findings.figures["larger_keep"] = self._larger_keep(candidate, findings.verdicts["sufficiency"] == "fail")
        if audit.judges_the_model:
            gain = Gain(self.context, audit.evaluator.whole.labels, self.context.held.y)
            findings.figures["retained_on_labels"] = figure(gain.retained(reading.labels))
        return (
            findings if candidate.claim != "decision" and audit.options.finding is None else Findings(findings.figures)
        )

    def _larger_keep(self, candidate: Candidate, falls_short: bool) -> dict[str, Any] | None:
        """What to try next: the least size at which the same ranking suffices; or, unmeasured, twice the size."""
        assert candidate.evidence is not None
        audit, present, count = self.audit, self.context.present, self.context.units.count
        masks, scores = candidate.evidence
        whole = count or 100
        now = float(masks.sum(1).mean() if count else 100 * (masks.sum(1) / present.sum(1)).nanmean())
        sizes = np.unique(np.ceil(np.geomspace(min(round(now) + 1, whole), whole, _SIZES_TRIED) - 1e-6)).astype(int)

        def keep(size: int) -> str:
            return f"{size}{'' if count else '%'}"

        # A model that reveals units step by step never ranked the rest.
        ranks_all = scores is not None and not (candidate.adapter and candidate.adapter.model.explainer.leak_free)
        for size in sizes[sizes < whole].tolist() if falls_short and ranks_all else ():
            assert scores is not None
            larger = top(scores, ceilings(Amount.parse(keep(size)), present), present)
            found = judge(audit.gain, audit.judged(audit.evaluator.read(larger)))
            if found.verdicts["sufficiency"] == "pass":
                return {"keep": keep(size), "retained": found.figures["retained"]}
        return {"keep": keep(min(whole, max(1, round(2 * now)))), "retained": None} if round(now) < whole else None

    def overall(self) -> dict[str, Any]:
        return {} if self.audit.size is None else {"gain": self.audit.gain.figure}
