"""Training a stepwise policy against a frozen predictor: end to end, or where a pass costs little, by trial."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.core import Batch, Objective, repeat, top, weighted_mean
from tellwhy.core.gates import anchor, logistic_noise, relax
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
