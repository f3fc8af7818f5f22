"""torch modules. Each is called in eval mode, and is left in the mode that it had."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from tellwhy.adapters.base import Adapter, Tracer
from tellwhy.core import InputError, Option, blaming
from tellwhy.core.devices import choose_device
from tellwhy.data.tensors import as_numpy, is_array, stack

_LARGE = 4_000_000
"""Parameters."""
NETWORK_LOCK = threading.RLock()
"""Held while a user's network has a mode, hooks or settings of ours, which no other thread may undo or set off."""


@contextmanager
def in_eval_mode(network: nn.Module) -> Iterator[None]:
    with NETWORK_LOCK:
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


def _without_our_changes(network: nn.Module) -> nn.Module:
    """A copy from between two passes, since another thread may be in one. It shares the network's tensors."""
    with NETWORK_LOCK:
        attributes = (value for part in network.modules() for value in vars(part).values())
        tensors = [*network.parameters(), *network.buffers(), *filter(torch.is_tensor, attributes)]
        return copy.deepcopy(network, {id(tensor): tensor for tensor in tensors})


class Module(Adapter):
    takes_images, is_network, uses_device = False, True, True

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: _without_our_changes(value) if isinstance(value, nn.Module) else value
            for name, value in vars(self).copy().items()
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

    def forward(self, *inputs: Any, **named: Any) -> Any:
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

    def tensors(self, batch: Any) -> list[torch.Tensor]:
        """Its arguments. Where images or signals come with other columns, those are a second one."""
        if not isinstance(batch, pd.DataFrame) or not (
            main := [name for name in batch if is_array(batch[name].iloc[0])]
        ):
            return [self._tensor(batch)]
        if wrong := [name for name in batch if name not in main and batch[name].dtype.kind not in "biuf"]:
            raise InputError(
                f"A network gets {Option('other_columns')} as a tensor, and {wrong[0]!r} is not numbers. Code it as "
                "numbers, or wrap the network in a function, which gets a DataFrame."
            )
        return [self._tensor(stack(batch[main[0]].tolist())), self._tensor(batch.drop(columns=main).to_numpy(float))]

    @torch.no_grad()
    def call(self, batch: Any) -> Any:
        return self.forward(*[batch] if isinstance(batch, list) and isinstance(batch[0], str) else self.tensors(batch))

    def reply_to(self, outputs: Any) -> Any:
        """What ``call`` returns for these outputs of the network."""
        return outputs

    def tracer(self, kind: str) -> Tracer | None:
        from tellwhy.adapters.tracing import InputTracer, LayerTracer

        if kind == "image" and not self.is_large:
            return InputTracer(self)
        return LayerTracer(self) if kind in ("image", "layers") else None

    @cached_property
    def is_large(self) -> bool:  # type: ignore[override]
        return sum(weights.numel() for weights in self.network.parameters()) >= _LARGE
