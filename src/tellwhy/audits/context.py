"""The rows that an audit trains on and scores, and how it scores them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tellwhy.audits.scores import Scorer
from tellwhy.core.intervals import Resampler
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.core.units import Units
from tellwhy.training.plan import TrainingContext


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
