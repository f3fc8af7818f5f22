"""torch modules. Each is called in eval mode, and is left in the mode that it had."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from tellwhy.adapters.base import Adapter
from tellwhy.core import Option, blaming
from tellwhy.core.devices import choose_device
from tellwhy.data.tensors import as_numpy


@contextmanager
def in_eval_mode(network: nn.Module) -> Iterator[None]:
    modes = {part: getattr(part, "training", False) for part in network.modules()}
    switched = False
    if any(modes.values()):
        with suppress(NotImplementedError):  # An exported program's mode was fixed when it was exported.
            network.eval()
            switched = True
    try:
        yield
    finally:
        if switched:
            network.train(modes[network])
            for part, mode in modes.items():
                part.training = mode


class Module(Adapter):
    takes_images, is_network, uses_device = False, True, True

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    @cached_property
    def network(self) -> Any:
        """The model itself; or on another ``device``, a copy."""
        if (
            self.device is None
            or (device := choose_device(self.device)) == next(self.model.parameters(), torch.zeros(())).device
        ):
            return self.model
        with blaming(
            f"The model cannot be copied to {device}", f"Move it there yourself, and leave out {Option('device')}."
        ):
            return copy.deepcopy(self.model).to(device)

    def _forward(self, *inputs: Any, **named: Any) -> Any:
        with in_eval_mode(self.network):
            return self.network(*inputs, **named)

    @cached_property
    def _takes_codes(self) -> bool:
        return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in self.network.modules())

    def _tensor(self, batch: Any) -> torch.Tensor:
        if not isinstance(batch, torch.Tensor):
            array = as_numpy(batch)
            batch = torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else np.float64))
        like = next(self.network.parameters(), torch.zeros(()))
        return batch.to(torch.long if self._takes_codes and not batch.is_floating_point() else like.dtype).to(
            like.device
        )

    @torch.no_grad()
    def call(self, batch: Any) -> Any:
        return self._forward(batch if isinstance(batch, list) and isinstance(batch[0], str) else self._tensor(batch))

    @torch.enable_grad()
    def gradient(self, batch: Any, weights: np.ndarray) -> np.ndarray | None:
        if isinstance(batch, list) or not (x := self._tensor(batch).detach()).is_floating_point():
            return None
        try:
            outputs = self._forward(x.requires_grad_().clone())
            outputs = getattr(outputs, "logits", outputs).reshape(len(x), -1)
            if self.options.output is not None or outputs.shape[1] == 1:
                names, output = list(map(str, self.classes or ())), self.options.output or "0"
                outputs, weights = outputs[:, [names.index(output) if output in names else int(output)]], weights[1:]
            (slopes,) = torch.autograd.grad((outputs * outputs.new_tensor(weights)).sum(), x)
        except (RuntimeError, AttributeError, ValueError):  # It cannot be differentiated, or gives no one tensor.
            return None
        return slopes.flatten(1).float().numpy(force=True)
