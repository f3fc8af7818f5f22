"""Two ways to train a stepwise policy where a pass costs little, as on tables."""

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.core.gates import logistic_noise
from tellwhy.core.network import repeat
from tellwhy.core.objective import weighted_mean
from tellwhy.core.rows import Batch
from tellwhy.methods.stepwise.model import Stepwise
from tellwhy.methods.stepwise.policies import Policy


class Imitation(Policy):
    """From a random part of a row, predict ``batch.y``: the mask of a selector that sees everything."""

    def forward(self, batch: Batch) -> Tensor:
        present = self.model.units.present(batch.x)
        share, stray = torch.rand(2, len(present), 1, device=present.device)
        mask = (torch.rand_like(present) < torch.lerp(share * stray**3, share, batch.y)).float()
        losses = functional.binary_cross_entropy_with_logits(
            self.scores(self.model.policy.prepare(batch.x), mask), batch.y, reduction="none"
        )
        return weighted_mean((losses * (1 - mask)).sum(1), batch) + 10 * self.model.policy.penalty()


class Lookahead(Policy):
    """At a state that the policy reaches, try hidden units, finish with the policy, and prefer those that end best."""

    options = 8
    horizon = 4
    exploration = 0.2

    def __init__(self, model: Stepwise, gain: float) -> None:
        super().__init__(model)
        self.gain = gain

    def _advance(self, prepared: Tensor, mask: Tensor, moving: Tensor, explore: bool) -> Tensor:
        """Reveal one more unit in the rows that are ``moving``."""
        scores = self.scores(prepared, mask)
        if explore:
            stray = torch.rand(len(mask), 1, device=mask.device) < self.exploration
            scores = torch.where(stray, torch.rand_like(scores), scores)
        picked = scores.masked_fill(mask > 0, -torch.inf).argmax(1, keepdim=True)
        return mask.scatter_add(1, picked, moving[:, None].float())

    def forward(self, batch: Batch) -> Tensor:
        model, size = self.model, self.ends[-1]
        prepared = model.policy.prepare(batch.x)
        with torch.no_grad():
            depth = int(torch.randint(size, ()))
            mask = torch.zeros_like(model.units.present(batch.x))
            everyone = torch.ones(len(mask), dtype=torch.bool, device=mask.device)
            for _ in range(depth):
                mask = self._advance(prepared, mask, everyone, explore=True)
        scores = self.scores(prepared, mask).masked_fill(mask > 0, -torch.inf)
        with torch.no_grad():
            count = min(self.options, mask.shape[1] - depth)
            tried = (scores / 3 + logistic_noise(scores)).topk(count).indices
            trials = repeat(mask, count).scatter(1, tried.T.reshape(-1, 1), 1.0)
            many = repeat(prepared, count)
            for _ in range(min(size - depth - 1, self.horizon)):
                trials = self._advance(many, trials, repeat(everyone, count), explore=False)
            outputs = model.predictor.read(repeat(model.predictor.prepare(batch.x), count), trials)
            losses = model.task.loss(outputs.unflatten(0, (count, -1)), batch.y).T / self.gain
        log_choice = scores.gather(1, tried).log_softmax(1)
        warmth = 0.03 * (1 - self.progress) ** 2 + 0.001
        return weighted_mean((log_choice.exp() * (losses + warmth * log_choice)).sum(1), batch)
