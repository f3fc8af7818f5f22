"""A model as it is served: plain tensors in and out, in the user's own units, and a description of both."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from tellwhy.data.targets import Target
from tellwhy.fitted.base import EvidenceNetwork
from tellwhy.fitted.explaining import IN_TARGET_UNITS
from tellwhy.fitted.model import Model
from tellwhy.fitted.networks.factory import OnnxInput

FORMAT = 1


class Served(nn.Module):
    """A copy of a model on the CPU. With several targets, each output's name ends in its target's number."""

    def __init__(self, model: Model, encode: nn.Module) -> None:
        super().__init__()
        self.encode = encode
        heads = copy.deepcopy(model.heads)  # All at once, so that a trunk stays shared.
        self.heads = nn.ModuleList(_Answer(head.explainer, head.target, model.settings.threshold) for head in heads)
        self.cpu().eval().requires_grad_(False).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x = self.encode(x)
        return {
            role if len(self.heads) == 1 else f"{role}_{number}": output
            for number, head in enumerate(self.heads)
            for role, output in head(x).items()
        }


def outputs_of(names: list[str], number: int) -> dict[str, str]:
    """One target's outputs among ``names``: for each role, such as ``mask``, the output's name."""
    suffix = f"_{number}" if names[0].endswith("_0") else ""
    return {name.removesuffix(suffix): name for name in names if name.endswith(suffix)}


class _Answer(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, explainer: EvidenceNetwork, target: Target, threshold: float | None) -> None:
        super().__init__()
        self.explainer, self.threshold = explainer, threshold
        self.register_buffer("centre", torch.tensor([target.centre], dtype=torch.float64))
        self.register_buffer("scale", torch.tensor([target.scale], dtype=torch.float64))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        evidence, task = self.explainer(x), self.explainer.task
        mean = task.mean(evidence.output)
        if task.regression:
            outputs = {"value": mean[:, 0].double() * self.scale + self.centre}
        else:
            chosen = mean.argmax(1) if self.threshold is None else (mean[:, 1] >= self.threshold).long()
            outputs = {"prediction": chosen, "probabilities": mean}
        outputs |= {"mask": evidence.mask > 0, "score": evidence.score}
        for name, detail in evidence.details.items():
            outputs[name] = detail.double() * self.scale if name in IN_TARGET_UNITS else detail
        if evidence.base is not None:
            outputs["base"] = evidence.base.double() * self.scale + self.centre
        return outputs


def describe(model: Model, given: OnnxInput, names: list[str]) -> dict[str, Any]:
    """All that a caller needs to prepare the input, and read the outputs ``names``: see docs/reference/running.md."""
    targets = [
        {
            "name": head.target.name,
            "task": head.target.task,
            "labels": head.target.values,
            "threshold": model.settings.threshold,
            "concepts": head.explainer.concepts(),
            "outputs": outputs_of(names, number),
        }
        for number, head in enumerate(model.heads)
    ]
    facts = {"format": FORMAT, "method": model.settings.method, "claim": model.explainer.claim}
    return facts | {"input": given.description, "targets": targets}
