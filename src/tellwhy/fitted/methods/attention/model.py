"""A classifier whose explanation is its attention. It reads every word, so the weights are a claim to be tested."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import Amount
from tellwhy.fitted.base import Batch, Evidence, EvidenceNetwork, Objective, Schedule, Task, top, weighted_mean
from tellwhy.fitted.base.units import TensorUnits, ceilings
from tellwhy.fitted.methods.attention.attender import Attender, attendable
from tellwhy.fitted.training.plan import TrainingContext, epochs_for
from tellwhy.modalities.text.units import UNIT


class Attention(EvidenceNetwork):
    """``keep`` limits how many units are listed, and changes no prediction. A sentence gets the sum of its words."""

    claim = "attention"

    def __init__(self, units: TensorUnits, task: Task, network: Attender, keep: Amount | None = None) -> None:
        super().__init__(units, task)
        self.network, self.keep = network, keep

    def forward(self, x: Tensor, keep: Amount | None = None) -> Evidence:
        output, attention = self.network(x)
        empty = functional.pad(torch.zeros_like(self.units.present(x)), (1, 0))
        weight, words = (empty.scatter_add(1, x[..., UNIT], one.float())[:, 1:] for one in (attention, attendable(x)))
        mask = (words > 0).float()
        if (keep := keep or self.keep) is not None:
            mask = top(weight, ceilings(keep, mask), mask)
        return Evidence(output, mask, weight, {"weight": weight})

    def full(self, x: Tensor) -> Tensor:
        return self.network(x)[0]


class Attending(Objective):
    """The task's loss. A ``guide`` maps a batch to [B, T] weights, which replace the network's own attention."""

    def __init__(self, network: Attender, task: Task, guide: nn.Module | None = None) -> None:
        super().__init__()
        self.network, self.task, self.guide = network, task, guide
        self.frozen = () if guide is None else ("guide",)

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(x, None if self.guide is None else self.guide(x))

    def forward(self, batch: Batch) -> Tensor:
        return weighted_mean(self.task.batch_loss(self.predict(batch.x)[0], batch), batch)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """As in the paper, the attention's own weights do not decay."""
        named = list(self.network.named_parameters())
        return [
            {"params": [parameter for name, parameter in named if not name.startswith("scorer.")]},
            {"params": [parameter for name, parameter in named if name.startswith("scorer.")], "weight_decay": 0.0},
        ]


def schedule_for(training: TrainingContext) -> Schedule:
    """The paper's AMSGrad and batches of 32, with a higher rate that anneals, and so fewer epochs."""
    batch = min(32, training.plan.full.batch)
    epochs = epochs_for(650, len(training.train), batch, 3, 30)
    return replace(training.plan.full, epochs=epochs, batch=batch, lr=4e-3, amsgrad=True, patience=5, bf16=False)
