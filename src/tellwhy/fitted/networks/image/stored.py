"""The ``detail`` networks, which stored models have. ``fit`` no longer makes them."""

from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.networks.image.networks import ConvPredictor, ConvSelector, Shape, first_layers
from tellwhy.fitted.networks.image.units import TensorPatches


class DetailPredictor(ConvPredictor):
    """It also reads the peaks of its first maps."""

    def __init__(self, shape: Shape, outputs: int) -> None:
        super().__init__(shape, outputs)
        self.peaks = nn.Linear(32, outputs)

    def forward(self, x: Tensor) -> Tensor:
        first = self.features[:2](x)
        return self.decide(self.features[2:](first)) + self.peaks(first.amax((2, 3)))


class DetailSelector(ConvSelector):
    """It also scores each unit by its peak in maps of its own."""

    def __init__(self, shape: Shape, units: TensorPatches, heads: int) -> None:
        super().__init__(shape, units, heads, 128)
        self.grid, self.first = units.grid, nn.Sequential(*first_layers(shape))
        self.peaks = nn.Conv2d(32, heads, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.peaks(self.first(x))
        each = [-(-side // cells) for side, cells in zip(maps.shape[2:], self.grid, strict=True)]
        maps = functional.interpolate(maps, [count * cells for count, cells in zip(each, self.grid, strict=True)])
        return super().forward(x) + functional.max_pool2d(maps, each)
