"""Small, fast networks for images. Pixels are hidden before any filter sees them."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Placed, Rows
from tellwhy.fitted.networks.image.units import TensorPatches

Shape = tuple[int, int, int]


class ImageNetwork(Placed):
    """Standardises pixels by the training set's statistics, never the image's own, and hides them.

    ``body`` gets [B, C + 1, H, W]: the kept pixels, then the mask. Hidden pixels are zero, or the enlarged glance. It
    returns [B, K] for a predictor, and for a selector either [B, heads, h, w] maps, which are pooled to the grid, or
    [B, U × heads].
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, body: nn.Module, units: TensorPatches, channels: int, heads: int | None = None) -> None:
        super().__init__()
        self.units, self.heads = units, heads
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.ones(channels, 1, 1))
        self.prior = nn.Parameter(torch.zeros(units.count, heads)) if heads else None

    def adapt(self, rows: Rows) -> None:
        pixels = torch.cat([batch.x for batch in rows.sample(256).batches()])
        self.centre.copy_(pixels.mean((0, 2, 3)).view(-1, 1, 1))
        self.spread.copy_(pixels.std((0, 2, 3)).nan_to_num().clamp_min(1e-3).view(-1, 1, 1))

    def blank(self, prepared: Tensor, mask: Tensor) -> Tensor:
        """A selector needs no pass for that, and blank images would only spoil its batch statistics."""
        if self.units.glance:
            return self.read(prepared, mask)
        return super().blank(prepared, mask) if self.prior is None else self.placed[None]

    def prepare(self, x: Tensor) -> Tensor:
        """[B, 1 or 2, H, W, C + 1] the body's input with all shown; and then, if there is a glance, with none."""
        views = torch.stack([x, self.units.enlarged_glance(x)], 1) if self.units.glance else x[:, None]
        standard = (views - self.centre).div_(self.spread).clamp_(-1e3, 1e3).permute(0, 1, 3, 4, 2)
        prepared = functional.pad(standard, (0, 1), value=1.0)
        if self.units.glance:
            prepared[:, 1, ..., -1] = 0
        return prepared

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        """A whole line of pixels is hidden at once, since torch is slow along an axis of a few channels."""
        (height, width, channels), (rows, columns) = prepared.shape[2:], self.units.grid
        shown = mask.view(-1, rows, 1, columns, 1).expand(-1, -1, -1, -1, width // columns * channels).flatten(3)
        sharp, *coarse = prepared.flatten(3).unflatten(2, (rows, -1)).unbind(1)
        pixels = sharp * shown + coarse[0] * (1 - shown) if coarse else sharp * shown
        output = self.body(pixels.reshape(-1, height, width, channels).permute(0, 3, 1, 2))
        if self.prior is None:
            return output
        if output.dim() == 4:
            output = fit_to(output, (self.units.rows, self.units.columns)).flatten(2).mT
        return output.reshape(-1, *self.prior.shape).float() + self.placed


def fit_to(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Average or interpolate [B, C, h, w] maps to another size."""
    height, width = maps.shape[2:]
    if (height, width) == size:
        return maps
    if height % size[0] == 0 and width % size[1] == 0:
        return functional.avg_pool2d(maps, (height // size[0], width // size[1]))
    return functional.interpolate(maps, size, mode="bilinear")


def conv_block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _halved(side: int, times: int = 1) -> int:
    return -(-side // 2**times)


def _halvings(shape: Shape) -> tuple[int, int]:
    """Down to about 4×4, and how many of them the first layer makes, since layers at full resolution are slow."""
    halvings = max(1, (max(shape[1:]) - 1).bit_length() - 2)
    return halvings, min(2, max(0, halvings - 2))


def first_layers(shape: Shape) -> list[nn.Sequential]:
    _, stem = _halvings(shape)
    return [conv_block(shape[0] + 1, 32, 2**stem, 2 ** (stem + 1) - 1 if stem else 3), conv_block(32, 32)]


class ConvPredictor(nn.Module):
    """Convolutions down to about 4×4. The head reads that map in place, for where things are, and pooled, for what."""

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__()
        _, height, width = shape
        halvings, stem = _halvings(shape)
        widths = [32, 64, 96, 128, 160, 192, 224, 256][: halvings - stem + 1]
        layers = first_layers(shape)
        for inputs, wider in pairwise(widths):
            layers += [conv_block(inputs, wider, 2), *([conv_block(wider, wider)] if wider != widths[-1] else [])]
        self.features = nn.Sequential(*layers)
        cells = _halved(height, halvings) * _halved(width, halvings)
        self.head = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(widths[-1] * (cells + 1), 128), nn.ReLU(), nn.Linear(128, outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.decide(self.features(x))

    def decide(self, maps: Tensor) -> Tensor:
        maps = maps.permute(0, 2, 3, 1).flatten(1, 2)
        return self.head(torch.cat([maps.flatten(1), maps.amax(1)], 1))


class _Scores(nn.Conv2d):
    """A CPU takes as long over one output channel as over sixteen, so each input is filtered alone, and then summed."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.out_channels > 1 or self.training or maps.device.type != "cpu":
            return super().forward(maps)
        each = functional.conv2d(maps, self.weight.transpose(0, 1), padding=self.padding, groups=self.in_channels)
        return functional.linear(each.permute(0, 2, 3, 1), maps.new_ones(1, self.in_channels), self.bias).permute(
            0, 3, 1, 2
        )


class ConvSelector(nn.Module):
    """A small UNet: local features at the grid's resolution, plus a summary of the image spread back over it."""

    def __init__(self, shape: Shape, units: TensorPatches, heads: int, summary: int) -> None:
        super().__init__()
        channels, height, width = shape
        down, across = height // units.rows, width // units.columns
        fine = 16
        self.cells = nn.Sequential(
            nn.Conv2d(channels + 1, fine, (down, across), (down, across), bias=False),
            nn.BatchNorm2d(fine),
            nn.ReLU(inplace=True),
        )
        halvings = max(1, (max(units.rows, units.columns) - 1).bit_length() - 2)
        self.down = nn.Sequential(*(conv_block(32 if level else fine, 32, 2) for level in range(halvings)))
        coarse = _halved(units.rows, halvings) * _halved(units.columns, halvings)
        self.summary = nn.Sequential(nn.Flatten(), nn.Linear(32 * coarse, summary), nn.ReLU())
        self.half_size = _halved(units.rows, halvings - 1), _halved(units.columns, halvings - 1)
        self.spread = nn.Linear(summary, fine * self.half_size[0] * self.half_size[1])
        self.merge = nn.Sequential(conv_block(fine, fine), _Scores(fine, heads, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        local = self.cells(x)
        context = self.spread(self.summary(self.down(local))).unflatten(1, (*self.half_size, -1)).permute(0, 3, 1, 2)
        return self.merge(functional.interpolate(context, local.shape[2:], mode="bilinear").add_(local))


class Dense(nn.Sequential):
    """For small, aligned images read pixel by pixel, where a filter over a few kept pixels finds little."""

    def __init__(self, shape: Shape, outputs: int, hidden: int) -> None:
        super().__init__(
            nn.Flatten(),
            nn.Linear((shape[0] + 1) * shape[1] * shape[2], hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, outputs),
        )
