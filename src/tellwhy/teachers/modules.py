"""torch modules. A copy is asked, in eval mode."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from tellwhy.teachers.base import Teacher
from tellwhy.training.devices import choose_device


class Module(Teacher):
    takes_pictures = False

    @cached_property
    def _copy(self) -> nn.Module:
        twin = copy.deepcopy(self.model).eval()
        return twin if self.device is None else twin.to(choose_device(self.device))

    @cached_property
    def _takes_codes(self) -> bool:
        return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in self.model.modules())

    @torch.no_grad()
    def call(self, batch: Any) -> Any:
        if isinstance(batch, list):
            return self._copy(batch)
        if not isinstance(batch, torch.Tensor):
            array = np.array(batch)
            batch = torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else np.float64))
        like = next(self._copy.parameters(), torch.zeros(()))
        dtype = torch.long if self._takes_codes and not batch.is_floating_point() else like.dtype
        return self._copy(batch.to(like.device, dtype))
