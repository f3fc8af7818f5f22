"""torch modules. A copy is asked, in eval mode."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from tellwhy.adapters.base import Adapter
from tellwhy.core.devices import choose_device


class Module(Adapter):
    takes_pictures = False

    @cached_property
    def _copy(self) -> nn.Module:
        twin = copy.deepcopy(self.model).eval()
        return twin if self.device is None else twin.to(choose_device(self.device))

    @cached_property
    def _takes_codes(self) -> bool:
        return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in self._copy.modules())

    def _tensor(self, batch: Any) -> torch.Tensor:
        if not isinstance(batch, torch.Tensor):
            array = np.array(batch)
            batch = torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else np.float64))
        like = next(self._copy.parameters(), torch.zeros(()))
        return batch.to(torch.long if self._takes_codes and not batch.is_floating_point() else like.dtype).to(
            like.device
        )

    @torch.no_grad()
    def call(self, batch: Any) -> Any:
        return self._copy(batch if isinstance(batch, list) else self._tensor(batch))

    @torch.enable_grad()
    def gradient(self, batch: Any, weights: np.ndarray) -> np.ndarray | None:
        if isinstance(batch, list) or not (x := self._tensor(batch).detach()).is_floating_point():
            return None
        try:
            outputs = self._copy(x.requires_grad_().clone())
            outputs = getattr(outputs, "logits", outputs).reshape(len(x), -1)
            if self.options.output is not None or outputs.shape[1] == 1:
                names, output = list(map(str, self.classes or ())), self.options.output or "0"
                outputs, weights = outputs[:, [names.index(output) if output in names else int(output)]], weights[1:]
            (slopes,) = torch.autograd.grad((outputs * outputs.new_tensor(weights)).sum(), x)
        except (RuntimeError, AttributeError, ValueError):  # It cannot be differentiated, or gives no one tensor.
            return None
        return slopes.flatten(1).float().numpy(force=True)
