"""Networks for tables. Each column is embedded by itself, hidden, and only then mixed with the others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.core.network import Network
from tellwhy.core.rows import Rows

_KNOTS = 33
_LEARNT = 6


class ColumnEmbedding(nn.Module):
    """[B, D] cells to [B, D, width] features.

    A column gets a constant one, so that hidden differs from zero; a flag for missing; its value, with the tails
    squashed; and learnt features: a category's vector, or a piecewise linear function of a number between its quantiles.
    """

    width = 3 + _LEARNT
    knots: Tensor
    numeric: Tensor
    first_code: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        counts = torch.tensor(levels)
        self.register_buffer("numeric", counts == 0, persistent=False)
        self.register_buffer("first_code", counts.clamp_min(1).cumsum(0) - counts.clamp_min(1), persistent=False)
        self.register_buffer("knots", torch.linspace(-3, 3, _KNOTS).repeat(len(levels), 1))
        self.slopes = nn.Parameter(0.01 * torch.randn(len(levels), _KNOTS - 1, _LEARNT))
        vectors = 0.3 * torch.randn(int(counts.clamp_min(1).sum()), _LEARNT)
        self.vectors = nn.Parameter(vectors.index_fill(0, self.first_code, 0))

    def place_knots(self, x: Tensor) -> None:
        """Quantiles of the rows and of the distinct values together, so that a column of mostly zeros keeps its detail."""
        for column in self.numeric.nonzero().flatten().tolist():
            values = x[:, column].numpy()
            if len(values := values[np.isfinite(values)]):
                distinct, counts = np.unique(values, return_counts=True)
                mass = np.cumsum(counts / counts.sum() + 1 / len(distinct))
                places = np.searchsorted(mass, np.linspace(0, mass[-1], _KNOTS)).clip(max=len(distinct) - 1)
                self.knots[column] = torch.from_numpy(distinct[places])

    def forward(self, x: Tensor) -> Tensor:
        missing = x.isnan()
        x = torch.where(missing, 0.0, x)
        is_value = (self.numeric & ~missing).float()
        value = (x * is_value).clamp(-1e6, 1e6)
        low, span = self.knots[:, :-1], self.knots[:, 1:] - self.knots[:, :-1]
        ramps = ((value[..., None] - low) / span.clamp_min(1e-9)).clamp(0, 1) - 0.5
        learnt = torch.einsum("bdk,dke->bde", ramps, self.slopes * (span > 0)[..., None]) * is_value[..., None]
        codes = torch.where(self.numeric, 0.0, x).long() + self.first_code
        learnt = learnt + nn.functional.embedding(codes, self.vectors)
        squashed = 4 * (value / 4).tanh()
        return torch.cat([torch.stack([torch.ones_like(x), missing.float(), squashed], -1), learnt], -1)


def perceptron(inputs: int, hidden: int, layers: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    parts: list[nn.Module] = []
    for layer in range(layers):
        parts += [
            nn.Linear(hidden if layer else inputs, hidden),
            nn.SiLU(),
            *([nn.Dropout(dropout)] if dropout else []),
        ]
    return nn.Sequential(*parts, nn.Linear(hidden, outputs))


class TableNetwork(Network):
    """A predictor, or with ``per_unit`` a selector with ``outputs`` heads. ``body`` replaces the default perceptron."""

    def __init__(
        self, levels: Sequence[int], outputs: int, *, per_unit: bool = False, body: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.shape = (len(levels), outputs) if per_unit else (outputs,)
        self.embedding = ColumnEmbedding(levels)
        inputs = len(levels) * ColumnEmbedding.width
        self.body = body or perceptron(inputs, 128, 2 if per_unit else 3, int(np.prod(self.shape)))

    def adapt(self, rows: Rows) -> None:
        self.embedding.place_knots(torch.cat([batch.x for batch in rows.sample(50_000).batches()]))

    def prepare(self, x: Tensor) -> Tensor:
        return self.embedding(x)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.body((prepared * mask[..., None]).flatten(1)).unflatten(1, self.shape)

    def penalty(self) -> Tensor:
        """A group lasso on each column's ramps: a column stays smooth unless the data asks for more."""
        return 2e-3 * (self.embedding.slopes.square().sum((1, 2)) + 1e-8).sqrt().sum()
