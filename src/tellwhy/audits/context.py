"""The rows that an audit trains on and scores, and the baseline for its verdicts: the whole input's gain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.scores import Scorer
from tellwhy.core import Option, Resampler, figure
from tellwhy.core.notices import as_shown
from tellwhy.fitted.base import Rows, Task
from tellwhy.fitted.base.units import TensorUnits
from tellwhy.fitted.training.plan import TrainingContext


@dataclass(frozen=True)
class AuditContext:
    training: TrainingContext
    """The rows that an audit may train on, and the loop."""
    held: Rows
    """The rows that it scores, which nothing in it has learnt from."""
    units: TensorUnits
    task: Task
    scorer: Scorer

    @property
    def resampler(self) -> Resampler:
        return self.scorer.resampler

    @cached_property
    def present(self) -> Tensor:
        """[n, most units] the mask that keeps everything."""
        return self.present_in(self.held)

    def present_in(self, rows: Rows) -> Tensor:
        return self.training.over(rows, lambda batch: self.units.present(batch.x))

    def noise(self, name: str) -> Tensor:
        """[n, most units] uniform numbers that depend only on the seed and ``name``."""
        return self.training.loop.seeded(name, lambda: torch.rand_like(self.present))


LEAST_GROUPS = 30
LEAST_OF_A_CLASS = 10
_LEAST_GAIN = 0.01
"""The smallest gain that allows a verdict, as a share of the base rate's own loss."""


class Gain:
    """What ``full``, the outputs from the whole input, gain over the base rate in log-likelihood on ``y``.

    ``weakness`` says why the evaluator that gave them is no fit judge, if it is not.
    """

    def __init__(self, context: AuditContext, full: Tensor, y: Tensor, weakness: str | None = None) -> None:
        self.context, self.y, self.weakness = context, y, weakness
        # The held-out rows' own base rate: a shift in prevalence must not count as something that the input knows.
        base = context.task.base(context.held.with_targets(y)).expand_as(y)
        self.base_loss = context.task.divergence(base, y).numpy()
        self.draws = self.of(full)
        self.figure = figure(self.draws)
        self.nats = max(float(self.draws[0]), 0.0)

    def of(self, output: Tensor) -> np.ndarray:
        return self.context.resampler.pooled_means(
            self.base_loss - self.context.task.divergence(output, self.y).numpy()
        )

    def retained(self, output: Tensor) -> np.ndarray:
        """Draws of the share of the gain that ``output`` keeps."""
        return self.of(output) / np.where(self.draws > 0, self.draws, np.nan)

    def doubt(self, rows: int, least: int) -> str | None:
        """The reason why no verdict can be given, or None."""
        if rows < least:
            return f"There are {rows} held-out rows, and a verdict needs {least}."
        if (groups := self.context.resampler.groups) < LEAST_GROUPS:
            return f"The held-out rows form {groups} groups, and a verdict needs {LEAST_GROUPS}."
        if not self.context.task.regression and (others := rows - float(self.y.sum(0).max())) < LEAST_OF_A_CLASS:
            return (
                f"Only {others:.0f} held-out rows lie outside the commonest class, "
                f"and a verdict needs {LEAST_OF_A_CLASS}."
            )
        if self.weakness is None and (self.figure is None or self.figure["low"] <= _LEAST_GAIN * self.base_loss.mean()):
            return as_shown(
                "Even the whole input does not clearly beat the base rate. Either there is nothing to explain, or "
                f"the evaluator needs more training rows or more {Option('epochs')}."
            )
        return self.weakness
