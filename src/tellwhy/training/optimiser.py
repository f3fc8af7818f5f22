"""AdamW through torch's own update, without ``torch.optim.Optimizer``.

That class imports torch's compiler, which takes longer than a stage on a table, and its hooks slow every small step.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from tellwhy.core.objective import Schedule


class AdamW:
    """Each group has ``params`` and an ``lr``, and may have a ``weight_decay`` of its own."""

    def __init__(self, groups: list[dict[str, Any]], schedule: Schedule, device: torch.device) -> None:
        self.param_groups, self.schedule = groups, schedule
        self.fused = device.type in ("cpu", "cuda")
        self.moments = ("exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if schedule.amsgrad else []))
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    def _state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        state = self.state[parameter]
        if not state:
            state["step"] = torch.zeros((), device=parameter.device if self.fused else "cpu")
            state |= {name: torch.zeros_like(parameter) for name in self.moments}
        return state

    @torch.no_grad()
    def step(self) -> None:
        schedule = self.schedule
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            states = [self._state_of(parameter) for parameter in parameters]
            adamw(
                parameters,
                [parameter.grad for parameter in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [state["max_exp_avg_sq"] for state in states] if schedule.amsgrad else [],
                [state["step"] for state in states],
                fused=self.fused,
                amsgrad=schedule.amsgrad,
                beta1=schedule.betas[0],
                beta2=schedule.betas[1],
                lr=group["lr"],
                weight_decay=group.get("weight_decay", schedule.weight_decay),
                eps=1e-8,
                maximize=False,
            )
