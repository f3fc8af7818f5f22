"""Hiding a signal's windows in tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import TensorUnits
from tellwhy.modalities.signal.units import Windows

_GAIN, _STRETCH, _SILENCED = 0.25, 0.1, 0.3


def padded(x: Tensor, samples: int) -> Tensor:
    """To at least so many samples."""
    return x if x.shape[-1] >= samples else functional.pad(x, (0, samples - x.shape[-1]), value=torch.nan)


@dataclass(frozen=True)
class TensorWindows(Windows, TensorUnits):
    """``x`` is [B, C, T], and is NaN beyond each record's end."""

    augment: bool = False

    def cells(self, x: Tensor) -> Tensor:
        """[B, C, windows, samples], as many as ``x`` reaches."""
        windows = -(-int(x.shape[2]) // self.window)
        return padded(x.float(), windows * self.window).unflatten(2, (windows, self.window))

    def by_unit(self, values: Tensor) -> Tensor:
        """[B, lanes, windows, ...] to [B, units, ...], with zeros up to ``count``."""
        flat = values.transpose(1, 2).flatten(1, 2)
        return functional.pad(flat, (0, 0) * (flat.dim() - 2) + (0, max(0, self.count - int(flat.shape[1]))))

    def present(self, x: Tensor) -> Tensor:
        return self.by_unit((~x[:, : self.lanes, :: self.window].isnan()).float())

    def values(self, x: Tensor) -> Tensor:
        """How far each swings."""
        cells = self.cells(x)
        swings = (cells - cells.nanmean(3, keepdim=True)).abs().nanmean(3).nan_to_num()
        return self.by_unit(swings if self.by_channel else swings.mean(1, keepdim=True))

    def samples(self, mask: Tensor, length: int) -> Tensor:
        """[B, U] to [B, lanes, length]."""
        return mask.unflatten(1, (-1, self.lanes)).mT.repeat_interleave(self.window, 2)[..., :length]

    def ranges(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The glance: [B, C, T] the lowest and the highest value in the step that each sample lies in."""
        length, steps = int(x.shape[2]), -(-int(x.shape[2]) // self.block)
        blocks = padded(x, steps * self.block).unflatten(2, (steps, self.block))
        ends = blocks.nan_to_num(3e38).amin(3), blocks.nan_to_num(-3e38).amax(3)
        step = torch.arange(length, device=x.device) // self.block
        low, high = (end.index_select(2, step) + 0 * x for end in ends)
        return low, high

    def replace_hidden(self, x: Tensor, mask: Tensor, background: Tensor) -> Tensor:
        """With a glance, the background's values are brought within each step's range, and its two ends stay."""
        background = padded(background, x.shape[2])[..., : x.shape[2]].nan_to_num()
        stays = (self.samples(mask, x.shape[2]) > 0) | x.isnan()
        if self.glance:
            low, high = self.ranges(x)
            theirs = self.ranges(background)
            background = torch.lerp(low, high, ((background - theirs[0]) / (theirs[1] - theirs[0])).nan_to_num()).clamp(
                low, high
            )
            stays = stays | (x == low) | (x == high)
        return torch.where(stays, x, background)

    def priorities(self, present: Tensor) -> Tensor:
        """Scattered windows for some rows, and for the others runs."""
        noise = torch.randn_like(present)
        smooth = functional.avg_pool1d(noise[:, None], 2 * self.lanes + 1, 1, self.lanes)[:, 0]
        return torch.where(torch.rand_like(noise[:, :1]) < 0.3, smooth, noise)

    def jitter(self, x: Tensor) -> Tensor:
        """Moved by up to half a window, and stretched and scaled a little. Some rows have one channel made flat."""
        if not self.augment:
            return x
        last = (~x[:, :1].isnan()).sum(2, keepdim=True) - 1
        stretch, shift = torch.rand(2, len(x), 1, 1, device=x.device) * 2 - 1
        at = (torch.arange(x.shape[2], device=x.device) - last / 2) * (1 + _STRETCH * stretch) + last / 2
        at = torch.minimum((at + shift * (self.window // 2)).round().long().clamp_min(0), last)
        gain = (_GAIN * (2 * torch.rand_like(x[..., :1]) - 1)).exp()
        if x.shape[1] > 1:
            gain = gain * ((gain < gain.amax(1, keepdim=True)) | (torch.rand_like(shift) > _SILENCED))
        level = x.nanmean(2, keepdim=True)
        return level + gain * (x.gather(2, at.expand_as(x)) - level) + 0 * x
