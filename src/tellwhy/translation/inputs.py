"""Encoded pairs, as the training loop reads them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core.rows import Inputs


class PairInputs(Inputs):
    """Each row is a table of integers, [length, channels], whose meaning is the method's. Padding is zero."""

    read_rows = 64

    def __init__(self, tables: Sequence[np.ndarray], sources: Sequence[Sequence[str]]) -> None:
        self.tables, self.sources = tables, sources
        self.lengths = np.array([len(table) for table in tables])

    def __len__(self) -> int:
        return len(self.tables)

    def read(self, rows: np.ndarray) -> Tensor:
        tables = [torch.from_numpy(self.tables[row]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tables, batch_first=True).long()

    def fingerprints(self) -> np.ndarray:
        digests = b"".join(hashlib.blake2b(table.tobytes(), digest_size=8).digest() for table in self.tables)
        return np.frombuffer(digests, np.uint64)

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        return {"unit": [self.sources[row][unit] for row, unit in zip(rows, units, strict=True)]}

    def original(self, row: int) -> str:
        return " ".join(self.sources[row])
