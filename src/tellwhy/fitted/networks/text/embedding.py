"""Static word vectors: each depends on its own word alone."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Network, Rows
from tellwhy.fitted.networks.text.lexicon import Facts, by_axis, first_axes
from tellwhy.modalities.text.units import PIECES, UNIT

WORD_DROPOUT = 0.25


class Vectors(nn.Module):
    """Takes a batch of texts to [B, W, dim], with zeros on padding."""

    dim: int

    def fetch(self) -> None:
        """Get any pretrained weights."""


class LearntVectors(Vectors):
    """A vector for each common word. In training some words lose theirs, so that the network depends on none."""

    def __init__(self, words: int, dim: int = 32) -> None:
        super().__init__()
        self.dim = dim
        self.table = nn.Parameter(0.03 * torch.randn(words + 2, dim))

    def forward(self, x: Tensor) -> Tensor:
        rows = x[..., PIECES.start]
        if self.training:
            rows = torch.where(torch.rand(rows.shape, device=x.device) < WORD_DROPOUT, 1, rows)
        return functional.embedding(rows, self.table) * (x[..., UNIT, None] > 0)


class FrozenTable(nn.Module):
    """Pretrained vectors, centred and scaled. A model's networks share one, and a loaded model never fetches it."""

    def __init__(self, rows: int, dim: int, source: Callable[[], Tensor]) -> None:
        super().__init__()
        self.source = source
        self.table = nn.Parameter(torch.zeros(rows + 1, dim, dtype=torch.float16), requires_grad=False)

    @torch.no_grad()
    def fetch(self) -> None:
        if not self.table.any():
            vectors = self.source().float()
            vectors = vectors - vectors.mean(0)
            self.table[1:] = vectors / vectors.std().clamp_min(1e-9)

    def forward(self, x: Tensor) -> Tensor:
        """[B, W, dim] the mean of each word's pieces."""
        pieces = x[..., PIECES].flatten(0, 1)
        used, which = pieces[pieces > 0].unique(return_inverse=True)
        counts = (pieces > 0).sum(1)
        means = functional.embedding_bag(which, self.table[used].float(), counts.cumsum(0) - counts, mode="mean")
        return means.unflatten(0, x.shape[:2])


class PretrainedVectors(Vectors):
    def __init__(self, frozen: FrozenTable, dim: int) -> None:
        super().__init__()
        self.dim, self.frozen = dim, frozen
        self.project = nn.Linear(frozen.table.shape[1], dim, bias=False)
        nn.init.orthogonal_(self.project.weight, 0.4)

    def fetch(self) -> None:
        self.frozen.fetch()

    def forward(self, x: Tensor) -> Tensor:
        vectors = self.project(self.frozen(x))
        return functional.dropout(vectors, WORD_DROPOUT, self.training)


class Embedding(Network):
    """For methods that have their own encoder: [B, W, dim] each word's vector, and its lexicon statistics."""

    axes = 4

    def __init__(self, vectors: Vectors, lexicon: Facts) -> None:
        super().__init__()
        self.vectors, self.lexicon = vectors, lexicon
        self.dim = vectors.dim + 1 + 2 * self.axes

    def adapt(self, rows: Rows) -> None:
        self.vectors.fetch()
        self.lexicon.adapt(rows)

    def prepare(self, x: Tensor) -> Tensor:
        facts = first_axes(self.lexicon(x), self.axes)
        return torch.cat([self.vectors(x).float(), facts[..., :1], by_axis(facts)[..., :2].flatten(2)], -1)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.prepare(x) if mask is None else self.prepare(x) * mask[..., None]
