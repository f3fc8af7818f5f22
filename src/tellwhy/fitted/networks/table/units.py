"""Hiding a table's columns in tensors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tellwhy.fitted.base import TensorUnits
from tellwhy.modalities.table.units import Columns


@dataclass(frozen=True)
class TensorColumns(Columns, TensorUnits):
    """``x`` is [B, D]: a scaled number or a category's code, and NaN where missing."""

    def values(self, x: Tensor) -> Tensor:
        return x.nan_to_num(-1e6)

    def replace_hidden(self, x: Tensor, mask: Tensor, background: Tensor) -> Tensor:
        return torch.where(mask > 0, x, background)
