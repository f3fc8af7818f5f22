"""Columns as units."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tellwhy.core import Units


@dataclass(frozen=True)
class Columns(Units):
    """A whole column is a unit. ``x`` is [B, D]: a scaled number or a category's code, and NaN where missing."""

    noun = "column"
    plural = "columns"
    scalar = True
    width: int

    @property
    def count(self) -> int:
        return self.width

    def values(self, x: Tensor) -> Tensor:
        return x.nan_to_num(-1e6)

    def replace_hidden(self, x: Tensor, mask: Tensor, donor: Tensor) -> Tensor:
        return torch.where(mask > 0, x, donor)
