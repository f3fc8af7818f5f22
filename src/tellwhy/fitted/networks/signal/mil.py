"""A network that scores each window of a signal."""

from itertools import pairwise, starmap

import torch
from torch import Tensor, nn

from tellwhy.fitted.base import Rows
from tellwhy.fitted.networks.mil import ContextScorer, starting_at_zero
from tellwhy.fitted.networks.signal.networks import SHORTEST, WIDTH, ScaledWindows, conv_block
from tellwhy.fitted.networks.signal.units import TensorWindows

_GAIN = 0.4
"""The standard deviation of the log of a channel's gain in training."""
_INVERTED = 0.15
"""How often a channel is inverted in training. It is well under half, so that a finding's sign can still be learnt."""
_LEVEL_WEIGHT = 0.25
"""A window's level often tells only whose record it is, so it is learnt more slowly than its shape."""


class ShapeEncoder(ScaledWindows):
    """[B, C, T] to [B, U, 1 + WIDTH]: whether each unit is there, and its features.

    Each filter keeps only its strongest response, so a shape reads alike wherever in the window it falls.
    """

    def __init__(self, units: TensorWindows) -> None:
        super().__init__(units)
        each, halvings = len(units.channels) // units.lanes, max(1, ((units.window - 1) // SHORTEST).bit_length())
        widths = [min(WIDTH, max(16, 4 * each)), *[32] * (halvings - 1)]
        self.shapes = nn.Sequential(
            conv_block(each, widths[0], length=7),
            *starmap(conv_block, pairwise(widths)),
            conv_block(widths[-1], WIDTH, stride=1),
        )
        self.levels = starting_at_zero(nn.Linear(each, WIDTH))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        level, detail = self._level_and_detail(x)
        features = self.shapes(detail).permute(0, 2, 3, 1).amax(2) + self.levels(_LEVEL_WEIGHT * level[..., 0].mT)
        return torch.cat([self.units.present(x)[..., None], self._by_unit(features)], 2)


class Contrast(nn.Module):
    """Scores a window by how it differs from the mean of the kept ones, as an odd beat does from a patient's others."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2 * WIDTH, 32), nn.ReLU(), starting_at_zero(nn.Linear(32, maps)))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        weights = (mask / mask.sum(1, keepdim=True).clamp_min(1e-6))[..., None]
        return self.layers(torch.cat([features, (features - (weights * features).sum(1, keepdim=True)).abs()], 2))


class WindowScorer(ContextScorer):
    units: TensorWindows

    def __init__(self, units: TensorWindows, outputs: int) -> None:
        super().__init__(units, outputs, ShapeEncoder(units), WIDTH, Contrast)

    @property
    def _encoder(self) -> ShapeEncoder:
        return next(part for part in self.modules() if isinstance(part, ShapeEncoder))

    def adapt(self, rows: Rows) -> None:
        self._encoder.adapt(rows)

    def augmented(self, x: Tensor) -> Tensor:
        """Each channel is also scaled widely, and may be inverted, as it is by another placing of the sensor."""
        if not self.units.augment:
            return x
        x, centre = super().augmented(x), self._encoder.centre
        gain = (_GAIN * torch.randn_like(x[..., :1])).exp() * (torch.rand_like(x[..., :1]) - _INVERTED).sign()
        return centre + gain * (x - centre)

    def pool(self, scores: Tensor, mask: Tensor, narrowed: float = 1.0) -> Tensor:
        """Log-mean-exp, a soft maximum: an event often lies in a single window, too few to take a mean over."""
        weights = (mask.clamp_min(1e-12) / self.units.count).log().masked_fill(mask <= 0, -1e4)
        return (scores.float() + weights[..., None]).logsumexp(1)
