"""Training a stepwise policy against a frozen predictor."""

from itertools import pairwise

import torch
from torch import Tensor

from tellwhy.core.gates import anchor, harden, logistic_noise
from tellwhy.core.objective import Objective, weighted_mean
from tellwhy.core.rows import Batch
from tellwhy.core.units import top
from tellwhy.methods.stepwise import Stepwise


class Policy(Objective):
    frozen = ("model.predictor",)

    def __init__(self, model: Stepwise) -> None:
        super().__init__()
        self.model = model
        self.ends = tuple(model.tuning["ends"])

    def scores(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.model.policy.read(prepared, mask)[..., 0].float()

    def validate(self, batch: Batch) -> Tensor:
        *_, last = self.model.walk(batch.x)
        return weighted_mean(self.model.task.loss(last.output, batch.y), batch)


class EndToEnd(Policy):
    """Reveal in rounds by straight-through top-k, and follow the gradient of the predictor's loss."""

    def forward(self, batch: Batch) -> Tensor:
        model = self.model
        x = model.units.jitter(batch.x)
        prepared = model.policy.prepare(x)
        mask = torch.zeros_like(model.units.present(x))
        # Some rows end after an earlier round, so that the order also serves smaller budgets.
        early = torch.randint(1, len(self.ends) + 1, (len(x), 1), device=x.device)
        last = torch.where(torch.rand(len(x), 1, device=x.device) < 0.25, early, len(self.ends))
        for index, (start, end) in enumerate(pairwise([0, *self.ends])):
            hidden = 1 - mask.detach()
            sizes = torch.full((len(x),), float(end - start), device=x.device)
            noisy = anchor(self.scores(prepared, mask.detach()), hidden, sizes) + logistic_noise(mask)
            new = harden(top(noisy, end - start, hidden), noisy.sigmoid() * hidden)
            mask = mask + new * (index < last)
        return weighted_mean(model.task.loss(model.read(x, mask), batch.y), batch)
