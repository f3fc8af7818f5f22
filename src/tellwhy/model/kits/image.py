"""The kit for images."""

from typing import Any

import torch
from torch import nn

from tellwhy.core.errors import InputError
from tellwhy.core.network import Network
from tellwhy.core.objective import Schedule
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.core.units import Patches, Pixels
from tellwhy.data.images import ImageEncoder
from tellwhy.nets.backbones import BACKBONES, Backbone, PaddedUNet
from tellwhy.nets.image import ConvPredictor, ConvSelector, Dense, ImageNetwork
from tellwhy.nets.own import own_body
from tellwhy.options import Settings
from tellwhy.training.plan import Plan, epochs_for

_NETWORKS = ("conv", "dense", *BACKBONES)


def default_network(encoder: ImageEncoder, settings: Settings, rows: int) -> str:
    if settings.pretrained:
        return "densenet121" if "densenet" in settings.pretrained.lower() else "resnet18"
    pixels = encoder.height * encoder.width
    by_pixel = encoder.grid == (encoder.height, encoder.width)
    return "dense" if pixels <= 144 or (by_pixel and pixels <= 1024 and rows >= 10 * pixels) else "conv"


class ImageKit:
    def __init__(self, encoder: ImageEncoder, settings: Settings, modules: dict[str, Any]) -> None:
        self.encoder, self.modules = encoder, modules
        self.network, self.pretrained = settings.network or "conv", settings.pretrained
        if self.network not in _NETWORKS:
            raise InputError(f"--network is {self.network!r}. For images, choose from {', '.join(_NETWORKS)}.")
        if self.pretrained and self.network not in BACKBONES:
            raise InputError(f"--pretrained needs --network {' or '.join(BACKBONES)}.")
        self.shape = encoder.channels, encoder.height, encoder.width
        moved = settings.augment and self.network != "dense" and settings.recipe is None
        cells = Pixels if encoder.grid == self.shape[1:] else Patches
        self.units = cells(*encoder.grid, shift=0.06 if moved else 0.0)
        self.hidden = min(512, max(128, 2 * encoder.height * encoder.width))

    def task(self, outputs: int) -> Task:
        return Task(outputs)

    def _own(self, role: str, outputs: int) -> nn.Module:
        return own_body(self.modules[role], role, torch.zeros(2, self.shape[0] + 1, *self.shape[1:]), outputs)

    def predictor(self, outputs: int) -> Network:
        if "predictor" in self.modules:
            body = self._own("predictor", outputs)
        elif self.network in BACKBONES:
            return Backbone(self.network, self.shape, self.units, outputs, self.pretrained)
        else:
            body = (
                Dense(self.shape, outputs, self.hidden)
                if self.network == "dense"
                else ConvPredictor(self.shape, outputs)
            )
        return ImageNetwork(body, self.units, self.shape[0])

    def selector(self, heads: int) -> Network:
        if "selector" in self.modules:
            body = self._own("selector", self.units.count * heads)
        elif self.network == "densenet121":
            body = PaddedUNet(self.shape[0], heads)
        elif self.network == "dense":
            body = Dense(self.shape, self.units.count * heads, self.hidden // 2)
        else:
            body = ConvSelector(self.shape, self.units, heads)
        return ImageNetwork(body, self.units, self.shape[0], heads)

    def plan(self, train: Rows) -> Plan:
        rows, dense, large = len(train), self.network == "dense", self.network in BACKBONES
        batch = min(256 if dense else 32 if large else 64, max(16, rows // 16))
        scale = (2 if rows > 20_000 else 1) if dense else min(1.0, max(0.4, rows / 4000)) * (0.5 if large else 1)
        lr_scale = 0.1 if self.pretrained else 0.3 if large else 1.0

        def schedule(steps: int, lr: float) -> Schedule:
            epochs = epochs_for(int(steps * scale), rows, batch, 2, 200 if dense else 60)
            return Schedule(epochs, batch, lr, 0.05, patience=max(8, epochs // 2), bf16=self.hidden > 128, clip=None)

        return Plan(
            full=schedule(600 if dense else 1600, 3e-3 * lr_scale),
            masked=schedule(3200, 3e-3 * lr_scale),
            selector=schedule(1000, 2e-3 if dense else 5e-3),
            joint=schedule(1000, 1e-3 * lr_scale),
            estimator="relaxed",
            distil=0.5,
            focus=0.07,
            rounds=8 if dense else 3,
        )
