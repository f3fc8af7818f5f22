"""Hiding an image's patches in tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import TensorUnits
from tellwhy.modalities.image.units import Patches, Pixels


@dataclass(frozen=True)
class TensorPatches(Patches, TensorUnits):
    """``x`` is [B, C, H, W]."""

    shift: float = 0.0
    """``jitter`` moves and scales an image by up to this share of its side."""

    def values(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x.mean(1), self.grid).flatten(1)

    def pixels(self, mask: Tensor, height: int, width: int) -> Tensor:
        """[B, U] to [B, 1, height, width]."""
        cells = mask.view(-1, 1, self.rows, 1, self.columns, 1)
        return cells.expand(-1, 1, -1, height // self.rows, -1, width // self.columns).reshape(-1, 1, height, width)

    def thumbnail(self, x: Tensor) -> Tensor:
        """[B, C, glance, glance] the means of blocks of pixels."""
        down, across = (self._blocks(side, x) for side in x.shape[2:])
        with torch.autocast(x.device.type, enabled=False):
            return (down / down.sum(1, keepdim=True)) @ x @ (across / across.sum(1, keepdim=True)).T

    def enlarged_glance(self, x: Tensor) -> Tensor:
        return functional.interpolate(self.thumbnail(x), x.shape[2:], mode="bilinear")

    def _blocks(self, side: int, like: Tensor) -> Tensor:
        """[glance, side] ones where a line of pixels lies in a block. Each line lies in exactly one."""
        assert self.glance is not None
        block = torch.arange(side, device=like.device) * self.glance // side
        return (block == torch.arange(self.glance, device=like.device)[:, None]).to(like.dtype)

    def replace_hidden(self, x: Tensor, mask: Tensor, background: Tensor) -> Tensor:
        """With a glance, the background's pixels in each block are shifted until its mean is as before."""
        hidden = self.pixels(mask, *x.shape[2:]) <= 0
        if self.glance:
            excess = self.thumbnail((background - x) * hidden) / self.thumbnail(hidden.to(x.dtype)).clamp_min(1e-9)
            background = background - self._blocks(x.shape[2], x).T @ excess @ self._blocks(x.shape[3], x)
        return torch.where(hidden, background, x)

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
            zoom, across, down = (torch.rand(3, len(x), 1, device=x.device) * 2 - 1) * self.shift
            ys, xs = (
                (1 + 1.5 * zoom) * ((2 * torch.arange(side, device=x.device) + 1) / side - 1) + 2 * move
                for side, move in zip(x.shape[2:], (down, across), strict=True)
            )
            # The grid of affine_grid, which takes far longer since it allows for turning.
            second = torch.arange(2 * x.shape[3], device=x.device) % 2
            lines = functional.pad(xs[..., None], (0, 1)).flatten(1)[:, None]
            grid = torch.addcmul(lines, ys[..., None], second.float()).unflatten(2, (-1, 2))
            return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class TensorPixels(Pixels, TensorPatches):
    """The same, on a grid with one cell for each pixel."""
