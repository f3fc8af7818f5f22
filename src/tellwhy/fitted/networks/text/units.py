"""Hiding words and sentences in tensors, whose layout ``modalities.text.units`` gives."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import TensorUnits
from tellwhy.modalities.text.units import KEY, UNIT, Sentences, Words

_BAG = 1 << 14


@dataclass(frozen=True)
class TensorWords(Words, TensorUnits):
    """``x`` is [B, W, fields]."""

    def present(self, x: Tensor) -> Tensor:
        units = x[..., UNIT].amax(1, keepdim=True)
        return (torch.arange(max(1, int(units.max())), device=x.device) < units).float()

    def features(self, x: Tensor) -> Tensor:
        """Which words occur, hashed, as a vector of length one."""
        occurs = (x[..., UNIT] > 0).float()
        bag = occurs.new_zeros(len(x), _BAG).scatter_reduce(1, x[..., KEY] % _BAG, occurs, "amax")
        return functional.normalize(bag)

    def spread(self, mask: Tensor, x: Tensor) -> Tensor:
        """[B, U] to [B, W]: each word gets its unit's entry, and padding gets zero."""
        return functional.pad(mask, (1, 0)).gather(1, x[..., UNIT].long())

    def pool(self, values: Tensor, x: Tensor) -> Tensor:
        """[B, W, C] to [B, U, C]: the mean over each unit's words."""
        return values

    def replace_hidden(self, x: Tensor, mask: Tensor, background: Tensor) -> Tensor:
        """The background's words are used in turn, so a hidden word may gain or lose pieces."""
        fields = max(x.shape[2], background.shape[2])
        x, background = (functional.pad(one, (0, fields - one.shape[2])) for one in (x, background))
        stock = background[background[..., UNIT] > 0]
        if not len(stock):
            return x
        dealt = stock[torch.arange(x.shape[0] * x.shape[1], device=x.device) % len(stock)].view_as(x)
        hidden = (x[..., UNIT] > 0) & (self.spread(mask, x) <= 0)
        return torch.where(hidden[..., None] & (torch.arange(fields, device=x.device) >= KEY), dealt, x)

    def priorities(self, present: Tensor) -> Tensor:
        """Scattered units for half of the rows, and for the others runs with ragged ends."""
        rows, width = present.shape
        run = int(torch.randint(2, 9, ()))
        noise = torch.randn(rows, 1, width + run - 1, device=present.device)
        smooth = functional.avg_pool1d(noise, run, 1)[:, 0] * run**0.5
        blend = (torch.rand(rows, 1, device=present.device) * 3 - 1.5).clamp(0, 1)
        return blend * smooth + (1 - blend) * torch.randn_like(present)


@dataclass(frozen=True)
class TensorSentences(Sentences, TensorWords):
    """A sentence's words are hidden together."""

    def pool(self, values: Tensor, x: Tensor) -> Tensor:
        unit = x[..., UNIT, None].long().expand_as(values)
        empty = values.new_zeros(len(x), max(1, int(unit.max())) + 1, values.shape[2])
        return empty.scatter_reduce(1, unit, values, "mean", include_self=False)[:, 1:]


def pack(values: Tensor, chosen: Tensor) -> Tensor:
    """Move each row's ``chosen`` [B, W] entries of [B, W, C] to its front, in order. Zeros follow them."""
    packed = values.new_zeros(len(values), max(1, int(chosen.sum(1).max())), values.shape[2])
    return packed.index_put((_fronts(chosen, packed.shape[1]),), values[chosen])


def unpack(packed: Tensor, chosen: Tensor) -> Tensor:
    """The inverse of ``pack``, with zeros where nothing was chosen."""
    values = packed.new_zeros(*chosen.shape, packed.shape[2])
    return values.index_put((chosen,), packed[_fronts(chosen, packed.shape[1])])


def _fronts(chosen: Tensor, width: int) -> Tensor:
    return torch.arange(width, device=chosen.device) < chosen.sum(1, keepdim=True)


def signatures(x: Tensor) -> Tensor:
    """[B] a hash of each row's words in their order, whatever the padding."""
    places = torch.arange(1, x.shape[1] + 1, device=x.device)
    return (x[..., KEY] * (places * places * 2 + 1)).sum(1)
