"""REAL-X's selector, trained on exact differences. It needs a frozen predictor whose passes cost little.

A simple selector is tried first: one that looks at few columns, and so keeps the same units for rows of the same kind.
Where its selections are not enough, a free one takes its place.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import Batch, Objective, repeat, weighted_mean
from tellwhy.fitted.base.gates import logistic_noise
from tellwhy.fitted.methods.selection.model import Selection
from tellwhy.fitted.methods.selection.size_control import Penalty, Size
from tellwhy.fitted.methods.sizing import SizeRule
from tellwhy.fitted.training.plan import TrainingContext

_FLIPS = 4
_SMOOTHING = 33
_UNIT_GAIN = 0.006
"""With no budget: the share of the whole input's gain that a unit must add to be kept."""
_RANKING_GAIN = 0.02
"""With a budget only the order of the logits counts. They are sharpest for units that add about this share."""


class Flipping(Objective):
    """Draw a mask, and flip a few units one at a time to measure Δ, the loss that keeping each one saves.

    With logit a, and Δ in units of λ, the ``price`` of a unit, the selector minimises

        Δ⁺ softplus(−a) + (Δ⁻ + 1) softplus(a),      whose optimum has a > 0 exactly where E[Δ] > 1.

    So it settles where no single flip lowers the paper's objective. The paper's gradient has the factor p(1 − p), which
    vanishes once a unit is kept for all rows, before the selector has learnt which rows need it. This one does not.

    A ``simple`` selector takes the root of Δ, so that it keeps what often helps and not what seldom helps greatly.
    """

    frozen = ("model.predictor",)

    def __init__(self, model: Selection, size: Size, price: float, simple: bool, rows: int) -> None:
        super().__init__()
        self.model, self.size, self.price, self.simple = model, size, price, simple
        # A network's penalty fades with the root of the rows. The wish for a simple selector does not.
        self.smoothing = _SMOOTHING * max(1.0, math.sqrt(rows / 9000)) if simple else 3.0

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.model.selector.parameter_groups()

    def forward(self, batch: Batch) -> Tensor:
        model = self.model
        present = model.units.present(batch.x)
        heads = model.selector(batch.x, present).float()
        with torch.no_grad():
            mask, _ = self.size.decide(model.gate, heads * (1 + 2 * self.progress) + logistic_noise(heads), present)
            tried = (torch.rand_like(mask) * (0.5 + heads[..., 0].sigmoid())).topk(min(_FLIPS, mask.shape[1])).indices
            saved = self._saved(batch, mask, tried) / self.price
            saved = saved.sign() * saved.abs().sqrt() if self.simple else saved
        logits = heads[..., 0].gather(1, tried)
        loss = saved.relu() * functional.softplus(-logits) + (1 + (-saved).relu()) * functional.softplus(logits)
        return weighted_mean(loss.mean(1), batch) + self.smoothing * model.selector.penalty()

    def _saved(self, batch: Batch, mask: Tensor, tried: Tensor) -> Tensor:
        """[B, flips] the loss without each tried unit, less the loss with it."""
        predictor, count, kept = self.model.predictor, tried.shape[1], mask.gather(1, tried)
        flipped = repeat(mask, count).scatter(1, tried.T.reshape(-1, 1), 1 - kept.T.reshape(-1, 1))
        outputs = predictor.read(repeat(predictor.prepare(batch.x), count + 1), torch.cat([mask, flipped]))
        losses = self.model.task.loss(outputs.unflatten(0, (count + 1, -1)), batch.y).T
        return (losses[:, 1:] - losses[:, :1]) * (2 * kept - 1)


def _attempts(model: Selection, size: Size, price: float, training: TrainingContext) -> Iterator[bool]:
    """Train the simple selector, and if asked for more, the free one. Yields whether it is the simple one."""
    start = copy.deepcopy(model.selector.state_dict())
    for simple in (True, False):
        model.selector.load_state_dict(start)
        objective = Flipping(model, size, price, simple, len(training.train))
        training.loop(
            "simple selector" if simple else "selector", objective, training.train, None, training.plan.selector
        )
        yield simple


def train_by_flips(model: Selection, size: Size, training: TrainingContext) -> None:
    """For a given size. The ``training`` has as its targets the predictor's own full-input predictions."""
    rule = SizeRule(model.task, training.val, model.task.output(training.val.y))
    price = size.weight / (model.units.count or 1) if isinstance(size, Penalty) else _RANKING_GAIN * rule.gain

    def output(batch: Batch) -> Tensor:
        present = model.units.present(batch.x)
        return model.read(batch.x, size.decide(model.gate, model.selector(batch.x, present).float(), present)[0])

    for _ in _attempts(model, size, max(price, 1e-8), training):
        if rule.accepts(training.over(training.val, output)):
            return


def search_by_flips(model: Selection, rule: SizeRule, training: TrainingContext, only_simple: bool = False) -> bool:
    """With no budget: whether some selection meets the rule. A logit is the log of Δ/λ, so a threshold stands for λ."""
    price = _UNIT_GAIN * rule.gain
    weight = price * (model.units.count or 1)
    for simple in _attempts(model, Penalty(weight), price, training):
        for half in range(0 if rule.tolerance is None else 10, -3 if simple else -9, -1):
            model.tuning = {"threshold": half / 2, "least": 1, "penalty": weight}
            if rule.accepts(training.over(training.val, lambda batch: model(batch.x).output)):
                return True
        if only_simple:
            break
    model.tuning = {}
    return False
