"""Data as the loop and the audits read it: by batch index, so that it can be memory-mapped and sharded."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_UNITS_PER_BATCH = 1 << 15
_GPU_BYTES_PER_READ = 5 << 30
"""A GPU takes ``read_rows`` rows at once for each such part of its memory."""


class Inputs(ABC):
    """Encoded rows of one file or array. Those that only the loop reads need not describe themselves."""

    lengths: np.ndarray | None = None
    """[N] units in each row where that varies, as in text; None where every row has the same."""

    read_rows: int = 4096
    """How many rows a CPU should take at once, in a pass that trains nothing."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: np.ndarray) -> Tensor:
        """The network's input for these rows, as one tensor whose first axis is the row."""

    def runs(self, rows: np.ndarray, device: torch.device, size: int | None = None) -> list[np.ndarray]:
        """Places in ``rows``, in order, cut into what the device should take at once."""
        memory = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
        size = size or self.read_rows * min(16, max(1, memory // _GPU_BYTES_PER_READ))
        return cut(np.arange(len(rows)), size, None if self.lengths is None else self.lengths[rows])

    @abstractmethod
    def fingerprints(self) -> np.ndarray:
        """[N] uint64 digests of each row's content, whatever its position, file name or file format."""

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        """What a person sees of each (row, unit) pair, as columns of equal length.

        Always ``unit``; then ``value`` (a cell), ``box`` ([n, 4] original pixels) or ``span`` ([n, 2] characters).
        """
        raise NotImplementedError

    def original(self, row: int) -> Any:
        """The row as a page shows it: a dict of cells, a PIL image at its own size, or a string."""
        raise NotImplementedError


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
        parts = self.inputs.read(self.index[positions]), self.y[at], weight, at
        return Batch(*(send(part, torch.device(device)) for part in parts))

    def batches(self, device: torch.device | str = "cpu", size: int | None = None) -> Iterator[Batch]:
        """Every row once, in order."""
        for positions in self.inputs.runs(self.index, torch.device(device), size):
            yield self.batch(positions, device)

    def take(self, positions: np.ndarray) -> "Rows":
        at = torch.from_numpy(np.ascontiguousarray(positions))
        weight = None if self.weight is None else self.weight[at]
        groups = None if self.groups is None else self.groups[positions]
        return Rows(self.inputs, self.index[positions], self.y[at], weight, groups)

    def sample(self, most: int) -> "Rows":
        """At most ``most`` rows, the same ones at every call."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def with_targets(self, y: Tensor) -> Self:
        """The same rows with another target, such as a teacher's predictions."""
        return replace(self, y=y)

    def digest(self) -> bytes:
        """Changes if any row, target, weight or group does, or the way that rows are encoded."""
        encoded = self.inputs.read(self.sample(64).index).numpy()
        weight = None if self.weight is None else self.weight.numpy()
        parts = self.inputs.fingerprints()[self.index], encoded, self.y.numpy(), weight, self.groups
        return hashlib.sha256(b"".join(part.tobytes() for part in parts if part is not None)).digest()


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From the CPU to a device. A copy from pinned memory joins a GPU's queue, where another would wait for it."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def digests(rows: Iterable[bytes]) -> np.ndarray:
    """[N] fingerprints of each row's bytes."""
    return np.frombuffer(b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in rows), "<u8")


def mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: each bit of the input moves every bit of the output."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def cut(positions: np.ndarray, size: int, lengths: np.ndarray | None) -> list[np.ndarray]:
    """Cut ``positions`` into runs of at most ``size`` rows, and fewer where padding long rows would fill memory."""
    if lengths is None:
        return [positions[start : start + size] for start in range(0, len(positions), size)]
    runs, start = [], 0
    while start < len(positions):
        window = lengths[positions[start : start + size]]
        padded = np.maximum.accumulate(window) * np.arange(1, len(window) + 1)
        count = max(1, int(np.searchsorted(padded, _UNITS_PER_BATCH, side="right")))
        runs.append(positions[start : start + count])
        start += count
    return runs
