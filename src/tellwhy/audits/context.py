"""What every audit is given, and what it gives back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from tellwhy.audits.scores import Scorer
from tellwhy.core.intervals import Resampler
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.core.units import Units
from tellwhy.training.plan import TrainingContext

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class AuditContext:
    training: TrainingContext
    """The rows that an audit may train on, and the loop."""
    held: Rows
    """The rows that it scores, which nothing in it has learnt from."""
    units: Units
    task: Task
    scorer: Scorer

    @property
    def resampler(self) -> Resampler:
        return self.scorer.resampler

    @cached_property
    def present(self) -> Tensor:
        """[n, most units] the mask that keeps everything."""
        return self.training.over(self.held, lambda batch: self.units.present(batch.x))

    def noise(self, name: str) -> Tensor:
        """[n, most units] uniform numbers that depend only on the seed and ``name``."""
        return self.training.loop.seeded(name, lambda: torch.rand_like(self.present))


@dataclass
class Findings:
    figures: dict[str, Any] = field(default_factory=dict)
    """JSON, for the explanation's entry in audit.json."""
    verdicts: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """One plain sentence for each verdict."""
    exhibits: Any = None
    """What the report needs beyond the figures."""

    def add(self, other: "Findings") -> None:
        self.figures |= other.figures
        self.verdicts |= other.verdicts
        self.reasons |= other.reasons
        self.exhibits = self.exhibits if other.exhibits is None else other.exhibits
