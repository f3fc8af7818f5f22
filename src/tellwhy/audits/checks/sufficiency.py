"""Sufficiency: how much of what the whole input gains over the base rate do the kept values keep?"""

import numpy as np
from torch import Tensor

from tellwhy.audits.context import AuditContext, Findings
from tellwhy.core.intervals import figure

SHARE_NEEDED = 0.8
LEAST_ROWS = 100
LEAST_GROUPS = 30
LEAST_OF_A_CLASS = 10
_LEAST_GAIN = 0.01
"""As a share of the base rate's own loss."""


class Gain:
    """What ``full``, the outputs from the whole input, gain over the base rate in log-likelihood on ``y``."""

    def __init__(self, context: AuditContext, full: Tensor, y: Tensor) -> None:
        self.context, self.y = context, y
        # The held-out rows' own base rate: a shift in prevalence must not count as something that the input knows.
        base = context.task.base(context.held.with_targets(y)).expand_as(y)
        self.base_loss = context.task.divergence(base, y).numpy()
        self.draws = self.of(full)
        self.figure = figure(self.draws)
        self.nats = max(float(self.draws[0]), 0.0)

    def of(self, output: Tensor) -> np.ndarray:
        return self.context.resampler.means(self.base_loss - self.context.task.divergence(output, self.y).numpy())

    def retained(self, output: Tensor) -> np.ndarray:
        """Draws of the share of the gain that ``output`` keeps."""
        return self.of(output) / np.where(self.draws > 0, self.draws, np.nan)

    def doubt(self, rows: int, least: int) -> str | None:
        """Why no verdict can be given, if none can."""
        if rows < least:
            return f"There are {rows} held-out rows, and a verdict needs {least}."
        if (groups := self.context.resampler.groups) < LEAST_GROUPS:
            return f"The held-out rows form {groups} groups, and a verdict needs {LEAST_GROUPS}."
        if not self.context.task.regression and (others := rows - float(self.y.sum(0).max())) < LEAST_OF_A_CLASS:
            return (
                f"Only {others:.0f} held-out rows lie outside the commonest class, "
                f"and a verdict needs {LEAST_OF_A_CLASS}."
            )
        if self.figure is None or self.figure["low"] <= _LEAST_GAIN * self.base_loss.mean():
            return "Even the whole input gains nothing clear over the base rate, so there is nothing to explain."
        return None


def judge(gain: Gain, evaluated: Tensor, honest: Tensor | None = None) -> Findings:
    """``honest`` is the model's own output, where its masks cannot leak. It can cast doubt on a fail, and no more."""
    retained = figure(gain.retained(evaluated))
    margin = figure(gain.of(evaluated) - SHARE_NEEDED * gain.draws)
    verdict, reason = "inconclusive", gain.doubt(len(evaluated), LEAST_ROWS)
    if reason is None:
        assert margin and retained
        verdict = "pass" if margin["low"] > 0 else "fail" if margin["high"] < 0 else "inconclusive"
        relation = {"pass": "clearly above", "fail": "clearly below", "inconclusive": "too close to call against"}[
            verdict
        ]
        reason = (
            f"The evidence keeps {retained['value']:.0%} ({retained['low']:.0%} to {retained['high']:.0%}) of "
            f"what the whole input tells, {relation} the {SHARE_NEEDED:.0%} asked for."
        )
        if verdict == "fail" and honest is not None and (own := gain.retained(honest)[0]) >= SHARE_NEEDED:
            verdict = "inconclusive"
            reason = (
                f"The independent reader keeps only {retained['value']:.0%} of what the whole input tells, but the "
                f"model's own keeps {own:.0%}, and cannot be reading a code. Give the audit more training rows."
            )
    return Findings({"retained": retained}, {"sufficiency": verdict}, {"sufficiency": reason})
