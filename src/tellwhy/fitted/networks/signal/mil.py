"""A network that scores each window of a signal."""

import torch
from torch import Tensor, nn

from tellwhy.fitted.base import Rows
from tellwhy.fitted.networks.mil import ContextScorer, starting_at_zero
from tellwhy.fitted.networks.signal.networks import WIDTH, WindowEncoder
from tellwhy.fitted.networks.signal.units import TensorWindows

_GAIN = 0.4
"""The standard deviation of the log of a channel's gain in training."""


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
        super().__init__(units, outputs, WindowEncoder(units), WIDTH, Contrast)

    @property
    def _encoder(self) -> WindowEncoder:
        return next(part for part in self.modules() if isinstance(part, WindowEncoder))

    def adapt(self, rows: Rows) -> None:
        self._encoder.adapt(rows)

    def augmented(self, x: Tensor) -> Tensor:
        """Each channel is also scaled widely, and may be inverted, as it is by another placing of the sensor."""
        if not self.units.augment:
            return x
        x, centre = super().augmented(x), self._encoder.centre
        gain = (_GAIN * torch.randn_like(x[..., :1])).exp() * (torch.rand_like(x[..., :1]) - 0.5).sign()
        return centre + gain * (x - centre)

    def pool(self, scores: Tensor, mask: Tensor, narrowed: float = 1.0) -> Tensor:
        """Log-mean-exp, a soft maximum: an event often lies in a single window, too few to take a mean over."""
        weights = (mask.clamp_min(1e-12) / self.units.count).log().masked_fill(mask <= 0, -1e4)
        return (scores.float() + weights[..., None]).logsumexp(1)
