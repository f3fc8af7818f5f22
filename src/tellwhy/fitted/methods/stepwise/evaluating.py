"""Evaluates a network on one batch, under one mask after another."""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tellwhy.core.inputs import mixed
from tellwhy.fitted.base import Network, exporting
from tellwhy.fitted.base.units import TensorUnits

_FEWEST_ROWS = 128


class MaskedEvaluator:
    """No hidden value reaches a network's output, so rows of a table that show the same cells are read once.

    In the first rounds that is nearly all of them, wherever columns have few values.
    """

    def __init__(self, network: Network, units: TensorUnits, x: Tensor) -> None:
        self.network, self.x = network, x
        plain = not exporting() and x.device.type == "cpu" and not x.requires_grad  # Each row has its own gradient.
        self._sharing = plain and units.scalar and len(x) >= _FEWEST_ROWS

    @cached_property
    def prepared(self) -> Tensor:
        return self.network.prepare(self.x)

    @cached_property
    def _digests(self) -> np.ndarray:
        """[B, U] of each cell and its place."""
        places = np.arange(1, self.x.shape[1] + 1, dtype=np.uint64) << np.uint64(32)
        return mixed(self.x.numpy(force=True).view(np.uint32) | places)

    def blank(self, mask: Tensor) -> Tensor:
        if self._sharing:
            return self.network.blank(self.network.prepare(self.x[:1]), mask)
        return self.network.blank(self.prepared, mask)

    def __call__(self, rows: Tensor | slice, mask: Tensor) -> Tensor:
        """``mask`` is of those ``rows`` alone."""
        if self._sharing:
            digests = self._digests[rows if isinstance(rows, slice) else rows.numpy()]
            twins, distinct = pd.factorize(np.einsum("ij,ij->i", digests, mask.numpy() > 0))
            self._sharing = len(distinct) < len(twins) / 2
            if self._sharing:
                one_of_each = np.empty(len(distinct), np.intp)
                one_of_each[twins] = np.arange(len(twins))
                chosen = torch.from_numpy(one_of_each)
                outputs = self.network(self.x[rows].index_select(0, chosen), mask.index_select(0, chosen))
                return outputs.index_select(0, torch.from_numpy(twins))
        return self.network.read(self.prepared[rows], mask)
