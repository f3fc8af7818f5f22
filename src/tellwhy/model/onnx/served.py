"""A model as it is served: plain tensors in and out, in the user's own units, and a description of both."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.core.explainer import Explainer
from tellwhy.data.tables import TableEncoder
from tellwhy.data.tables.columns import FARTHEST
from tellwhy.data.targets import Target
from tellwhy.model.explaining import IN_TARGET_UNITS
from tellwhy.model.model import Model

FORMAT = 1


class Served(nn.Module):
    """A copy of a model on the CPU. With several targets, each output's name ends in its target's number."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        encoder = model.kit.encoder
        self.encode = _Cells(encoder) if encoder.kind == "table" else nn.Identity()
        self.heads = nn.ModuleList(
            _Answer(copy.deepcopy(head.explainer), head.target, model.settings.threshold) for head in model.heads
        )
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


class _Cells(nn.Module):
    """[B, D] float64 numbers and codes to a table network's input. A code that its column lacks is unknown."""

    centre: Tensor
    scale: Tensor
    levels: Tensor

    def __init__(self, encoder: TableEncoder) -> None:
        super().__init__()
        for name, neutral in ("centre", 0.0), ("scale", 1.0):
            values = [getattr(column, name, neutral) for column in encoder.columns]
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))
        self.register_buffer("levels", torch.tensor(encoder.levels, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        cells = ((x - self.centre) / self.scale).float()
        known = (cells >= 0) & (cells < self.levels) & (cells == cells.floor())
        encoded = torch.where(self.levels > 0, torch.where(known, cells, 0.0), cells.clamp(-FARTHEST, FARTHEST))
        return torch.where(cells.isnan(), cells, encoded)


class _Answer(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(self, explainer: Explainer, target: Target, threshold: float | None) -> None:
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


def describe(model: Model, names: list[str]) -> dict[str, Any]:
    """All that a caller needs to prepare the input, and to read the outputs ``names``. docs/serving.md lists it."""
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
    return facts | {"input": _input(model.kit.encoder), "targets": targets}


def _input(encoder: Any) -> dict[str, Any]:
    if encoder.kind == "image":
        stored = encoder.model_dump(mode="json", include={"kind", "channels", "height", "width", "grid", "value_range"})
        return stored | {"resampling": "area within cells"}
    columns = [
        column.model_dump(include={"name", "type", "centre", "scale", "categories"}) for column in encoder.columns
    ]
    return {"kind": "table", "columns": columns, "missing": encoder.missing}


def made_up_rows(encoder: Any, count: int) -> np.ndarray:
    """Inputs of every sort: blank and plain ones, on which scores tie most often, and missing or unknown cells."""
    rng = np.random.default_rng(0)
    if encoder.kind == "image":
        shape = count, encoder.channels, encoder.height, encoder.width
        coarse = rng.random((*shape[:2], 4, 4))[..., np.arange(shape[2]) * 4 // shape[2], :]
        pictures = 0.8 * coarse[..., np.arange(shape[3]) * 4 // shape[3]] + 0.2 * rng.random(shape)
        pictures[:3] = np.reshape([0, 0.5, 1], (3, 1, 1, 1))
        return pictures.astype(np.float32)
    rows = np.stack(
        [
            rng.integers(column.levels, size=count)
            if column.levels
            else rng.normal(column.centre, column.scale, count).clip(column.low, column.high)
            for column in encoder.columns
        ],
        1,
        dtype=np.float64,
    )
    rows[rng.random(rows.shape) < 0.1] = np.nan
    rows[0], rows[1] = np.nan, [getattr(column, "centre", 0) for column in encoder.columns]
    return rows
