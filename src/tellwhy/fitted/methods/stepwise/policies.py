"""What a stepwise model learns from: its own paths, or a selector that sees everything.

A path depends only on the values that it reveals, so a predictor that learns on paths can learn no code.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import Batch, Objective, repeat, top, weighted_mean
from tellwhy.fitted.base.gates import anchor, logistic_noise, relax
from tellwhy.fitted.methods.stepwise.model import Stepwise

_LAST_TEMPERATURE = 0.15
_RANDOM, _BASELINE, _PENALTY = 0.1, 0.25, 0.05
"""The weights of the other losses, relative to a weight of one for the paths."""


class OnPaths(Objective):
    """The predictor's loss along paths, and beside them on whole rows and random masks, which it must not forget."""

    def __init__(self, model: Stepwise, whole: float) -> None:
        super().__init__()
        self.model, self.whole = model, whole
        self.ends = tuple(model.tuning["ends"])

    def scores(self, prepared: Tensor, mask: Tensor, first: bool) -> Tensor:
        policy = self.model.policy
        return (policy.blank if first else policy.read)(prepared, mask)[..., 0].float().expand_as(mask)

    def loss(self, x: Tensor, batch: Batch, masks: Tensor, baseline: Tensor | None = None) -> Tensor:
        """The loss under ``masks``. A quarter of the rows are also read whole, at random, and under ``baseline``."""
        model, some = self.model, -(-len(x) // 4)
        present = model.units.present(x[:some])
        others = [present, model.units.random_masks(present), *([] if baseline is None else [baseline * present])]
        seen = model.predictor.prepare(x)
        outputs = model.predictor.read(torch.cat([seen, repeat(seen[:some], len(others))]), torch.cat([masks, *others]))
        beside = model.task.loss(outputs[len(x) :].unflatten(0, (len(others), -1)), batch.y[:some])
        means = (beside * batch.weight[:some]).mean(1)
        total = weighted_mean(model.task.loss(outputs[: len(x)], batch.y), batch) + _PENALTY * model.predictor.penalty()
        return total + sum(weight * mean for weight, mean in zip((self.whole, _RANDOM, _BASELINE), means, strict=False))

    def last_rounds(self, x: Tensor, early: float) -> Tensor:
        """[B, 1] where each row ends. An ``early`` share end before the last round, so as to serve smaller budgets."""
        draw = torch.rand(len(x), 1, device=x.device)
        return (draw / early * (len(self.ends) - 1)).floor().clamp_max(len(self.ends) - 1)

    def validate(self, batch: Batch) -> Tensor:
        *_, last = self.model.walk(batch.x)
        return weighted_mean(self.model.task.loss(last.output, batch.y), batch)


class JointTraining(OnPaths):
    """Trains the policy and the predictor together (after Covert et al. 2023).

    The policy sees hard masks, as in use. The predictor sees their relaxation, which gives the gradient. It also learns
    the ``baseline``, the best fixed units, so that the two can be compared.
    """

    baseline: Tensor

    def __init__(self, model: Stepwise, whole: float, baseline: list[int]) -> None:
        super().__init__(model, whole)
        self.register_buffer("baseline", _mask_of(baseline, model))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [*self.model.policy.parameter_groups(), *self.model.predictor.parameter_groups()]

    def _choice(self, scores: Tensor, hidden: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """A draw of ``count`` hidden units, and its relaxation."""
        if count == 1:
            noisy = scores - torch.empty_like(scores).exponential_().clamp_min(1e-20).log()
            soft = (noisy.masked_fill(hidden == 0, -1e9) / _LAST_TEMPERATURE**self.progress).softmax(1)
        else:
            noisy = anchor(scores, hidden, torch.full_like(scores[:, 0], count)) + logistic_noise(scores)
            soft = relax(noisy, self.progress) * hidden
        return top(noisy, count, hidden), soft

    def forward(self, batch: Batch) -> Tensor:
        x = self.model.units.jitter(batch.x)
        prepared, last = self.model.policy.prepare(x), self.last_rounds(x, 0.4)
        present = self.model.units.present(x)
        mask = shown = torch.zeros_like(present)
        for index, (start, end) in enumerate(pairwise([0, *self.ends])):
            hard, soft = self._choice(self.scores(prepared, mask, not index), present - mask, end - start)
            shown = shown + (1 - shown) * soft * (index <= last)
            mask = mask + hard
        return self.loss(x, batch, shown, self.baseline)


class FineTuning(OnPaths):
    """Fine-tunes the predictor alone, on the masks that it will be given in use."""

    frozen = ("model.policy",)
    order: Tensor | None

    def __init__(self, model: Stepwise, whole: float) -> None:
        super().__init__(model, whole)
        fixed = model.fixed(model.most())
        states = None if fixed is None else torch.stack([_mask_of(fixed[:end], model) for end in self.ends])
        self.register_buffer("order", states)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.model.predictor.parameter_groups()

    def _states(self, x: Tensor) -> Tensor:
        """[rounds, B, U]"""
        if self.order is not None:
            return self.order.expand(-1, len(x), -1)
        prepared, present = self.model.policy.prepare(x), self.model.units.present(x)
        states = [torch.zeros_like(present)]
        for start, end in pairwise([0, *self.ends]):
            scores = self.scores(prepared, states[-1], not start)
            states.append(states[-1] + top(scores, end - start, present - states[-1]))
        return torch.stack(states[1:])

    def forward(self, batch: Batch) -> Tensor:
        x = self.model.units.jitter(batch.x)
        last = self.last_rounds(x, 0.15)[:, 0].long()
        return self.loss(x, batch, self._states(x)[last, torch.arange(len(x), device=x.device)])


class Imitation(Objective):
    """From a random part of a row, predict ``batch.y``: the mask of a selector that sees everything."""

    frozen = ("model.predictor",)

    def __init__(self, model: Stepwise) -> None:
        super().__init__()
        self.model = model

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.model.policy.parameter_groups()

    def forward(self, batch: Batch) -> Tensor:
        present = self.model.units.present(batch.x)
        share, stray = torch.rand(2, len(present), 1, device=present.device)
        mask = (torch.rand_like(present) < torch.lerp(share * stray**3, share, batch.y)).float()
        scores = self.model.policy(batch.x, mask)[..., 0].float()
        losses = functional.binary_cross_entropy_with_logits(scores, batch.y, reduction="none")
        return weighted_mean((losses * (1 - mask)).sum(1), batch) + 10 * self.model.policy.penalty()


def _mask_of(units: list[int], model: Stepwise) -> Tensor:
    return torch.zeros(1, model.units.count or 1).index_fill(1, torch.tensor(units), 1.0)
