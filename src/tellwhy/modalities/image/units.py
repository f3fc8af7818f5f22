"""Patches, or pixels, as units."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.core import Units


@dataclass(frozen=True)
class Patches(Units):
    """A cell of a grid over [B, C, H, W] pictures is a unit. Cells are numbered row by row."""

    noun = "patch"
    plural = "patches"
    rows: int
    columns: int
    shift: float = 0.0
    """``jitter`` moves and scales a picture by up to this share of its side."""

    @property
    def count(self) -> int:
        return self.rows * self.columns

    @property
    def grid(self) -> tuple[int, int]:
        return self.rows, self.columns

    def values(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x.mean(1), self.grid).flatten(1)

    def pixels(self, mask: Tensor, height: int, width: int) -> Tensor:
        """[B, U] to [B, 1, height, width]."""
        cells = mask.view(-1, 1, self.rows, 1, self.columns, 1)
        return cells.expand(-1, 1, -1, height // self.rows, -1, width // self.columns).reshape(-1, 1, height, width)

    def replace_hidden(self, x: Tensor, mask: Tensor, donor: Tensor) -> Tensor:
        return torch.where(self.pixels(mask, *x.shape[2:]) > 0, x, donor)

    def priorities(self, present: Tensor) -> Tensor:
        """Scattered cells for some rows, and for the others blobs with ragged edges."""
        rows = present.shape[0]
        side = int(torch.randint(3, 8, ()))
        coarse = torch.randn(rows, 1, side, side, device=present.device)
        smooth = functional.interpolate(coarse, (self.rows, self.columns), mode="bilinear").flatten(1)
        blend = (torch.rand(rows, 1, device=present.device) * 1.3 - 0.4).clamp_min(0)
        return blend * smooth + (1 - blend) * 0.7 * torch.randn_like(present)

    def jitter(self, x: Tensor) -> Tensor:
        if not self.shift:
            return x
        with torch.autocast(x.device.type, enabled=False):
            zoom, across, down = (torch.rand(3, len(x), device=x.device) * 2 - 1) * self.shift
            zero = torch.zeros_like(zoom)
            move = torch.stack([1 + 1.5 * zoom, zero, 2 * across, zero, 1 + 1.5 * zoom, 2 * down], 1).view(-1, 2, 3)
            grid = functional.affine_grid(move, list(x.shape), align_corners=False)
            return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class Pixels(Patches):
    """A grid with one cell for each pixel."""

    noun = "pixel"
    plural = "pixels"
