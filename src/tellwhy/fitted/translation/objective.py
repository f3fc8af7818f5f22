"""Encoded pairs as the training loop reads them, and cross-entropy on the next step."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tellwhy.core import Inputs, digests
from tellwhy.fitted.base import Batch, Objective
from tellwhy.fitted.translation.machine import INSERT, KIND, PIECE, SOURCE, VIEW
from tellwhy.fitted.translation.network import Transformer


class PairInputs(Inputs):
    """Each row is a table of integers, [length, channels], whose meaning is the method's. Padding is zero."""

    read_rows = 64

    def __init__(self, tables: Sequence[np.ndarray]) -> None:
        self.tables = tables
        self.lengths = np.array([len(table) for table in tables])

    def __len__(self) -> int:
        return len(self.tables)

    def read(self, rows: np.ndarray) -> np.ndarray:
        tables = [torch.from_numpy(self.tables[row]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tables, batch_first=True).long().numpy()

    def fingerprints(self) -> np.ndarray:
        return digests(table.tobytes() for table in self.tables)


_SMOOTHING = 0.1
_ROUND = 64


def trimmed(tables: Tensor) -> tuple[Tensor, Tensor]:
    """A padded batch of tables, as its sources and its steps, each cut to its own longest."""
    pieces, steps = (int((tables[..., channel] > 0).sum(1).max()) for channel in (SOURCE.start, KIND))
    return tables[:, :pieces, SOURCE], tables[:, :steps]


class NextStep(Objective):
    """−log p(kind) − log p(piece | INSERT) for each step. The factoring spares the large softmax at other steps."""

    def __init__(self, network: Transformer) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        source, steps = trimmed(batch.x)
        states = self.network.decode(steps[..., VIEW], self.network.encode(source)).flatten(0, 1)
        kinds, pieces = steps[..., KIND].flatten() - 1, steps[..., PIECE].flatten()
        loss = F.cross_entropy(self.network.kinds(states).float(), kinds, ignore_index=-1, reduction="sum")
        # A round number of rows, the extra ones ignored: on a CPU, each new shape of matrix costs a compilation.
        writes = kinds == INSERT
        rows = torch.argsort(~writes, stable=True)[: -(-int(writes.sum()) // _ROUND) * _ROUND]
        logits = self.network.pieces(states.index_select(0, rows)).float()
        wanted = pieces[rows].masked_fill(pieces[rows] >= logits.shape[-1], 0)
        smoothing = _SMOOTHING if self.training else 0.0
        loss = loss + F.cross_entropy(logits, wanted, ignore_index=0, reduction="sum", label_smoothing=smoothing)
        return loss / (kinds >= 0).sum()

    def parameter_groups(self) -> Iterable[dict[str, Any]]:
        matrices = [p for p in self.parameters() if p.ndim > 1]
        return [{"params": matrices}, {"params": [p for p in self.parameters() if p.ndim == 1], "weight_decay": 0.0}]
