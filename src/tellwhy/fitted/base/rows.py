"""Rows with their targets, as the training loop and the audits read them: in batches of tensors."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Inputs, cut
from tellwhy.data.dataset import Dataset

_GPU_BYTES_PER_READ = 5 << 30
"""A GPU takes ``read_rows`` rows at once for each such part of its memory."""


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    """[B, K] class probabilities (one-hot for a label), or [B, 1] standardised values."""
    weight: Tensor
    """[B], with a mean of about one."""
    index: Tensor  # type: ignore[assignment]  # It shadows tuple.index, which a batch has no use for.
    """[B] positions in the ``Rows`` that the batch came from."""


@dataclass(frozen=True)
class Rows:
    """Some rows of ``inputs`` with their targets: a training, validation or held-out set."""

    inputs: Inputs
    index: np.ndarray
    y: Tensor
    weight: Tensor | None = None
    groups: np.ndarray | None = None
    """[n] integers. Rows of a group are not independent: they are split and resampled together."""

    def __len__(self) -> int:
        return len(self.index)

    @property
    def lengths(self) -> np.ndarray | None:
        return None if self.inputs.lengths is None else self.inputs.lengths[self.index]

    def batch(self, positions: np.ndarray, device: torch.device | str = "cpu") -> Batch:
        at = torch.from_numpy(np.ascontiguousarray(positions))
        weight = torch.ones(len(at)) if self.weight is None else self.weight[at]
        parts = torch.from_numpy(self.inputs.read(self.index[positions])), self.y[at], weight, at
        return Batch(*(send(part, torch.device(device)) for part in parts))

    def batches(self, device: torch.device | str = "cpu", size: int | None = None) -> Iterator[Batch]:
        """Every row once, in order."""
        for positions in batch_positions(self.inputs, self.index, torch.device(device), size):
            yield self.batch(positions, device)

    def take(self, positions: np.ndarray) -> "Rows":
        at = torch.from_numpy(np.ascontiguousarray(positions))
        weight = None if self.weight is None else self.weight[at]
        groups = None if self.groups is None else self.groups[positions]
        return Rows(self.inputs, self.index[positions], self.y[at], weight, groups)

    def followed_by(self, other: "Rows") -> "Rows":
        """With other rows of the same inputs."""
        weight = None if self.weight is None or other.weight is None else torch.cat([self.weight, other.weight])
        groups = None if self.groups is None or other.groups is None else np.append(self.groups, other.groups)
        return Rows(self.inputs, np.append(self.index, other.index), torch.cat([self.y, other.y]), weight, groups)

    def sample(self, most: int) -> "Rows":
        """At most ``most`` rows, the same ones at every call."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def with_targets(self, y: Tensor) -> Self:
        """The same rows with another target, such as the predictions of the user's model."""
        return replace(self, y=y)

    def digest(self) -> bytes:
        """Changes if any row, target, weight or group does, or the way that rows are encoded."""
        encoded = self.inputs.read(self.sample(64).index)
        weight = None if self.weight is None else self.weight.numpy()
        parts = self.inputs.fingerprints()[self.index], encoded, self.y.numpy(), weight, self.groups
        return hashlib.sha256(b"".join(part.tobytes() for part in parts if part is not None)).digest()


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From the CPU to a device. A copy from pinned memory joins a GPU's queue, where another would wait for it."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def batch_positions(
    inputs: Inputs, rows: np.ndarray, device: torch.device, size: int | None = None
) -> list[np.ndarray]:
    """Places in ``rows``, in order, cut into what the device should take at once."""
    memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
    size = size or inputs.read_rows * min(16, max(1, memory // _GPU_BYTES_PER_READ))
    return cut(np.arange(len(rows)), size, None if inputs.lengths is None else inputs.lengths[rows])


def rows_of(data: Dataset, inputs: Inputs, y: np.ndarray, chosen: np.ndarray, groups: np.ndarray) -> Rows:
    """The ``chosen`` rows that have this target."""
    index = np.flatnonzero(chosen & ~np.isnan(y[:, 0]))
    weight = None
    if data.weights is not None and len(index):
        weight = torch.tensor(data.weights[index] / data.weights[index].mean(), dtype=torch.float32)
    return Rows(inputs, index, torch.from_numpy(y[index]), weight, groups[index])
