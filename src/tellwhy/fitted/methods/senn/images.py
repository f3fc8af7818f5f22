"""Concepts that are learnt from images."""

import base64
import io
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import Inputs
from tellwhy.fitted.base import Rows, Schedule
from tellwhy.fitted.methods.senn.concepts import LearntConcepts
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.image.factory import ImageFactory
from tellwhy.fitted.networks.image.networks import Shape
from tellwhy.fitted.training.plan import epochs_for

_THUMBNAIL = 96
_REBUILT_SIDE = 32


class ImageConcepts(LearntConcepts):
    """Strided convolutions down to about 4×4. The image is rebuilt at up to 32 px a side."""

    robustness = 5e-2

    centre: Tensor
    spread: Tensor

    def __init__(self, shape: Shape, count: int, logits: int) -> None:
        channels, height, width = shape
        shrink = -(-max(height, width) // _REBUILT_SIDE)
        super().__init__(128, count, logits, channels * -(-height // shrink) * -(-width // shrink))
        self.shrink = shrink
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.ones(channels, 1, 1))
        layers: list[nn.Module] = []
        halvings = max(1, (max(height, width) - 1).bit_length() - 2)
        for level in range(halvings):
            wider, kernel = min(64, 16 << level), 3 if level else 5
            layers += [nn.Conv2d(channels, wider, kernel, 2, kernel // 2), nn.ReLU()]
            channels, height, width = wider, -(-height // 2), -(-width // 2)
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, 128), nn.ReLU())
        for layer in self.body:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def of(cls, factory: NetworkFactory, count: int, logits: int) -> Self:
        assert isinstance(factory, ImageFactory)
        return cls(factory.shape, count, logits)

    def schedule(self, full: Schedule, rows: int) -> Schedule:
        batch = min(full.batch, 128)
        epochs = epochs_for(min(2500, max(800, rows // 4)), rows, batch, 3, 40)
        return replace(full, epochs=epochs, batch=batch, bf16=False, clip=5.0)

    def prototype(self, inputs: Inputs, row: int, concept: int) -> dict[str, str]:
        image = inputs.original(row)
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        image.save(file := io.BytesIO(), "png")
        return {"png": base64.b64encode(file.getvalue()).decode()}

    def adapt(self, rows: Rows) -> None:
        spread, centre = torch.std_mean(torch.cat([batch.x for batch in rows.sample(256).batches()]), (0, 2, 3))
        self.centre.copy_(centre.view_as(self.centre))
        self.spread.copy_(spread.nan_to_num().clamp_min(1e-3).view_as(self.spread))

    def lift(self, x: Tensor) -> Tensor:
        return ((x - self.centre) / self.spread).clamp(-1e3, 1e3)

    def movable(self, lifted: Tensor) -> Tensor:
        return torch.ones_like(lifted, dtype=torch.bool)

    def features(self, lifted: Tensor, x: Tensor) -> Tensor:
        return self.body(lifted)

    def content(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(self.lift(x), self.shrink, ceil_mode=True).flatten(1)
