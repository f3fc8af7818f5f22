"""Cross-entropy on the next step, and the network that it needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tellwhy.core.objective import Objective
from tellwhy.core.rows import Batch
from tellwhy.translation.machine import INSERT, KIND, PIECE, SOURCE, VIEW

_SMOOTHING = 0.1
_ROUND = 64


class Context(Protocol):
    """Encoded sources, and the cache of the steps that were decoded so far."""

    def take(self, rows: Tensor) -> Context: ...


class Transducer(Protocol):
    def encode(self, source: Tensor) -> Any:
        """[B, S, 2] pieces and their word positions, to a ``Context``."""

    def decode(self, views: Tensor, context: Any, attention: list[Tensor] | None = None) -> Tensor:
        """The next [B, T, 5] views, to [B, T, D] states. ``attention`` gets [B, H, T, S] weights for each layer."""

    def kinds(self, states: Tensor) -> Tensor:
        """Logits of the four operations and INSERT."""

    def pieces(self, states: Tensor) -> Tensor:
        """Logits of the piece, given INSERT."""


def trimmed(tables: Tensor) -> tuple[Tensor, Tensor]:
    """A padded batch of tables, as its sources and its steps, each cut to its own longest."""
    pieces, steps = (int((tables[..., channel] > 0).sum(1).max()) for channel in (SOURCE.start, KIND))
    return tables[:, :pieces, SOURCE], tables[:, :steps]


class NextStep(Objective):
    """−log p(kind) − log p(piece | INSERT) for each step. The factoring spares the large softmax at other steps."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network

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
