"""The evaluator's network for ``network="mil"``."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tellwhy.fitted.base import Network, Task
from tellwhy.fitted.methods.mil import train_scorer
from tellwhy.fitted.networks.mil import UnitScorer
from tellwhy.fitted.training.plan import TrainingContext

_CALIBRATION_LR_SCALE = 50


class PooledEvaluator(Network):
    """A ``UnitScorer`` of its own, with two heads that allow for a finding among the hidden units.

    Kept units that look normal say little while most of the input is hidden. So a class's likelihood ratio is that of
    the kept units, plus a term in the share that is hidden. ``finding`` is the class that the audit asks about.
    """

    def __init__(self, scorer: UnitScorer, finding: int | None) -> None:
        super().__init__()
        self.scorer, self.finding = scorer, finding
        shape = 2, len(scorer.prior)
        self.bias, self.shift = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(shape))
        # Where every class has something to find, to see one class's is to rule out the others.
        self.unseen = nn.Parameter(torch.full(shape, 0.0 if scorer.maps == 1 else -2.0))

    def learn(self, task: Task, training: TrainingContext, name: str) -> None:
        """From the first head's targets."""
        train, val = (rows.with_targets(rows.y[:, : task.outputs]) for rows in (training.train, training.val))
        train_scorer(self.scorer, task, replace(training, train=train, val=val), name, self.finding)

    def parameter_groups(self) -> list[dict[str, Any]]:
        heads = {"params": [self.bias, self.shift, self.unseen], "lr_scale": _CALIBRATION_LR_SCALE, "weight_decay": 0.0}
        return [*self.scorer.parameter_groups(), heads]

    def prepare(self, x: Tensor) -> Tensor:
        return self.scorer.prepare(x)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        scorer = self.scorer
        ratios = scorer.read(prepared, mask).log_softmax(1) - scorer.prior
        ratios = ratios - (ratios * (1 - scorer.has_map)).sum(1, keepdim=True)
        hidden = 1 - scorer.shown_share(prepared, mask)[..., None]
        either = torch.logaddexp(ratios[:, None] + hidden * self.shift, hidden.clamp_min(1e-12).log() + self.unseen)
        return (scorer.prior + scorer.has_map * either + self.bias).flatten(1)
