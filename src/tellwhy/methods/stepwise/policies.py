"""Training a stepwise policy against a frozen predictor."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tellwhy.core.gates import anchor, logistic_noise, relax
from tellwhy.core.objective import Objective, weighted_mean
from tellwhy.core.rows import Batch
from tellwhy.core.units import top
from tellwhy.methods.stepwise.model import Stepwise


class Policy(Objective):
    frozen = ("model.predictor",)

    def __init__(self, model: Stepwise) -> None:
        super().__init__()
        self.model = model
        self.ends = tuple(model.tuning["ends"])

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.model.policy.parameter_groups()

    def scores(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.model.policy.read(prepared, mask)[..., 0].float()

    def validate(self, batch: Batch) -> Tensor:
        *_, last = self.model.walk(batch.x)
        return weighted_mean(self.model.task.loss(last.output, batch.y), batch)


class EndToEnd(Policy):
    """Reveal in rounds. The policy sees hard masks, as in use; the predictor their relaxation, for a gradient."""

    def forward(self, batch: Batch) -> Tensor:
        model = self.model
        x = model.units.jitter(batch.x)
        prepared = model.policy.prepare(x)
        hard = soft = torch.zeros_like(model.units.present(x))
        # Some rows end after an earlier round, so that the order also serves smaller budgets.
        early = torch.randint(1, len(self.ends) + 1, (len(x), 1), device=x.device)
        last = torch.where(torch.rand(len(x), 1, device=x.device) < 0.15, early, len(self.ends))
        for index, (start, end) in enumerate(pairwise([0, *self.ends])):
            hidden, sizes = 1 - hard, torch.full((len(x),), float(end - start), device=x.device)
            scores = (
                self.scores(prepared, hard) if index else model.policy.blank(prepared, hard)[..., 0].expand_as(hard)
            )
            noisy = anchor(scores.float(), hidden, sizes) + logistic_noise(hard)
            hard = hard + top(noisy, end - start, hidden)
            soft = soft + (1 - soft) * relax(noisy, self.progress) * hidden * (index < last)
        return weighted_mean(model.task.loss(model.read(x, soft), batch.y), batch)
