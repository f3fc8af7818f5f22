"""Encoded rows, which are read by index so that they can be memory-mapped and shared between processes."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

_UNITS_PER_BATCH = 1 << 15


class Inputs(ABC):
    """Encoded rows of one file or array. Those that only the loop reads need not describe themselves."""

    lengths: np.ndarray | None = None
    """[N] units in each row where that varies, as in text; None where every row has the same."""

    read_rows: int = 4096
    """How many rows a CPU should take at once, in a pass that trains nothing."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: np.ndarray) -> np.ndarray:
        """The network's input for these rows, as one new array whose first axis is the row."""

    @abstractmethod
    def fingerprints(self) -> np.ndarray:
        """[N] uint64 digests of each row's content, whatever its position, file name or file format."""

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        """What a person sees of each (row, unit) pair, as columns of equal length.

        Always ``unit``; then ``value`` (a cell), ``box`` ([n, 4] original pixels) or ``span`` ([n, 2] characters).
        """
        raise NotImplementedError

    def unit_values(self, rows: np.ndarray) -> np.ndarray:
        """[n, units] one number that sums up each unit, where the units lie on a grid."""
        raise NotImplementedError

    def original(self, row: int) -> Any:
        """The row as a page shows it: a dict of cells, a PIL image at its own size, or a string."""
        raise NotImplementedError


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
