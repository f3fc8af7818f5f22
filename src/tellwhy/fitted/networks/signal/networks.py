"""Networks for signals. Each window is encoded by itself, so hiding comes before anything that mixes windows."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Network, Placed, Rows
from tellwhy.fitted.networks.signal.units import TensorWindows

WIDTH = 64
SHORTEST = 8
"""Convolutions halve a window until it has at most this many points."""
_COARSE = 6


def conv_block(inputs: int, outputs: int, length: int = 5, stride: int = 2) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, (1, length), (1, stride), (0, length // 2), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class ScaledWindows(nn.Module):
    """The start of a network that reads windows. The scale is the training set's, never the record's own."""

    centre: Tensor
    spread: Tensor

    def __init__(self, units: TensorWindows) -> None:
        super().__init__()
        self.units, channels = units, len(units.channels)
        self.register_buffer("centre", torch.zeros(channels, 1))
        self.register_buffer("spread", torch.ones(2, channels, 1, 1))
        """Within windows, and over all."""

    @torch.no_grad()
    def adapt(self, rows: Rows) -> None:
        """Medians over records, so that a few wild ones set no scale."""
        figures = []
        for batch in rows.sample(512).batches():
            cells = self.units.cells(batch.x).double()
            figures.append([cells.nanmean((2, 3)), (cells - cells.nanmean(3, keepdim=True)).square().nanmean((2, 3))])
            figures[-1].append((cells - figures[-1][0][..., None, None]).square().nanmean((2, 3)))
        levels, within, around = (torch.cat(parts) for parts in zip(*figures, strict=True))
        centre = levels.median(0).values
        variances = torch.stack([within, around + (levels - centre).square()])
        typical = variances.masked_fill(variances == 0, torch.nan).nanmedian(1).values
        self.centre.copy_(centre[:, None])
        self.spread.copy_(typical.nan_to_num(1.0).sqrt()[..., None, None])

    def relative_size(self, x: Tensor) -> float:
        """How far one record swings within its windows, over the training set's, in the channel where that is most."""
        cells = self.units.cells(x).double()
        swings = (cells - cells.nanmean(3, keepdim=True)).square().nanmean((0, 2, 3)).sqrt()
        return float((swings / self.spread[0].flatten().cpu()).max())

    def _in_lanes(self, values: Tensor) -> Tensor:
        """[B, C, windows, n] to [B × lanes, C / lanes, windows, n], within bounds."""
        return values.nan_to_num().clamp(-100, 100).reshape(-1, values.shape[1] // self.units.lanes, *values.shape[2:])

    def _by_unit(self, features: Tensor) -> Tensor:
        return self.units.by_unit(features.relu().reshape(-1, self.units.lanes, *features.shape[1:])).float()

    def _level_and_detail(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """In lanes: each window's mean, and its samples less that."""
        cells = self.units.cells(x.float() - self.centre)
        level = cells.nan_to_num().sum(3, keepdim=True) / (~cells.isnan()).sum(3, keepdim=True).clamp_min(1)
        detail = self._in_lanes((cells - level) / self.spread[0]).contiguous(memory_format=torch.channels_last)
        return self._in_lanes(level / self.spread[1]), detail


class WindowEncoder(ScaledWindows):
    """[B, C, T] to [B, U, 1 + WIDTH]: whether each unit is there, and its features; with a glance, that one's too.

    Fine shape is read without its sign, which a sensor's placing can turn over. Level and coarse shape keep theirs.
    """

    def __init__(self, units: TensorWindows) -> None:
        super().__init__(units)
        each = len(units.channels) // units.lanes
        width, points, layers = each * max(2, 16 // each), -(-units.window // 2), list[nn.Module]()
        self.filters = nn.Conv2d(each, width, (1, 7), (1, 2), (0, 3), groups=each, bias=False)
        nn.init.kaiming_normal_(self.filters.weight)
        while points > SHORTEST or not layers:
            layers.append(conv_block(width, 32))
            width, points = 32, -(-points // 2)
        self.shapes, self.stride = nn.Sequential(*layers), -(-units.window // _COARSE)
        self.features = nn.Linear(width * (points + 1) + each * (3 + -(-units.window // self.stride)), WIDTH)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.points = min(SHORTEST, units.window, -(-2 * units.window // units.block))
        self.coarse = nn.Linear(each * (3 * self.points), WIDTH) if units.glance else None

    def forward(self, x: Tensor) -> Tensor:
        units, (level, detail) = self.units, self._level_and_detail(x)
        maps = self.shapes(self.filters(detail).abs()).permute(0, 2, 3, 1)
        coarse = functional.avg_pool2d(functional.pad(detail, (0, -units.window % self.stride)), (1, self.stride))
        peaks = detail.amax(3, keepdim=True) / 4, detail.amin(3, keepdim=True) / 4
        signed = torch.cat([level, coarse, *peaks], 3).transpose(1, 2)
        parts = [self.features(torch.cat([maps.flatten(2), maps.amax(2), signed.flatten(2)], 2))]
        if self.coarse is not None:
            at = ((torch.arange(self.points, device=x.device) + 0.5) * units.window / self.points).long()
            low, high = (units.cells(end).index_select(3, at) for end in units.ranges(x.float() - self.centre))
            glance = torch.cat([low / self.spread[1], high / self.spread[1], (high - low) / self.spread[0] / 4], 3)
            parts.append(self.coarse(self._in_lanes(glance).transpose(1, 2).flatten(2)))
        return torch.cat([units.present(x)[..., None], *map(self._by_unit, parts)], 2)


class Mixer(nn.Module):
    """From the kept units' features, and any glance, to [B, width, windows] features of each window in its context."""

    def __init__(self, units: TensorWindows, width: int, depth: int) -> None:
        super().__init__()
        self.lanes = units.lanes
        self.places = nn.Parameter(torch.zeros(width, units.grid[0]))
        self.merge = nn.Conv1d(units.lanes * (1 + WIDTH * (2 if units.glance else 1)), width, 1, bias=False)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, padding=2**n, dilation=2**n) for n in range(depth))

    def forward(self, prepared: Tensor, mask: Tensor, within: Tensor) -> Tensor:
        """Windows outside ``within``, [B, 1, windows], stay zero, as those beyond the record's end do."""
        present, sharp, coarse = prepared.split([1, WIDTH, prepared.shape[2] - 1 - WIDTH], 2)
        shown = mask[..., None] * present
        seen = torch.cat([shown, sharp * shown, coarse * present], 2).unflatten(1, (-1, self.lanes)).flatten(2).mT
        places = functional.pad(self.places, (0, int(seen.shape[2]) - int(self.places.shape[1])))
        hidden = self.merge(seen) + places * within
        for layer in self.layers:
            hidden = hidden + layer(hidden).relu() * within
        return hidden


class _SignalNetwork(Network):
    def __init__(self, units: TensorWindows, encoder: WindowEncoder | None) -> None:
        super().__init__()
        self.units, self.encoder, self.borrowed = units, encoder or WindowEncoder(units), encoder is not None

    def adapt(self, rows: Rows) -> None:
        if not self.borrowed:
            self.encoder.adapt(rows)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.borrowed)
        return self

    def prepare(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def blank(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.read(prepared, mask)

    def _windows(self, mask: Tensor) -> Tensor:
        """[B, U] to [B, 1, windows]: the most of any lane."""
        return mask.unflatten(1, (-1, self.units.lanes)).amax(2)[:, None]


class SignalPredictor(_SignalNetwork):
    """Its head reads the strongest of each feature, wherever that lies, and the mean."""

    def __init__(self, units: TensorWindows, outputs: int) -> None:
        super().__init__(units, None)
        self.mixer = Mixer(units, WIDTH, 3)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        within = self._windows(prepared[..., 0] if self.units.glance else prepared[..., 0] * mask)
        hidden = self.mixer(prepared, mask, within)
        return self.head(torch.cat([hidden.relu().amax(2), hidden.sum(2) / within.sum(2).clamp_min(1)], 1))


class SignalSelector(_SignalNetwork, Placed):
    """With a predictor's ``encoder``, it is a light one."""

    def __init__(self, units: TensorWindows, heads: int, encoder: WindowEncoder | None = None) -> None:
        super().__init__(units, encoder)
        width = 24 if self.borrowed else WIDTH
        self.mixer, self.summary = Mixer(units, width, 2), nn.Linear(width, width)
        self.scores = nn.Conv1d(width, units.lanes * heads, 1)
        self.prior = nn.Parameter(torch.zeros(units.count, heads))

    def follow(self, predictor: Network) -> None:
        if isinstance(predictor, SignalPredictor):
            self.encoder.load_state_dict(predictor.encoder.state_dict())

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        hidden = self.mixer(prepared, mask, self._windows(prepared[..., 0]))
        hidden = (hidden + self.summary(hidden.relu().amax(2))[..., None]).relu()
        placed = functional.pad(self.placed, (0, 0, 0, int(mask.shape[1]) - self.units.count))
        return self.scores(hidden).mT.reshape(-1, *placed.shape).float() + placed
