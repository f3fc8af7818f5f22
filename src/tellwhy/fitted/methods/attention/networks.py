"""Jain and Wallace's classifier: h = Enc(x), α = softmax(φ(h, q)), ŷ = U Σ α_t h_t + b."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.methods.attention.attender import Attender, attendable, softmax_over, uniform
from tellwhy.fitted.networks.text.units import pack, unpack
from tellwhy.modalities.text.units import QUERY, UNIT

_WIDTHS = (1, 3, 5, 7)
_DROPOUT = 0.3


class BiLSTM(nn.Module):
    """Like the other encoders, it takes [B, T, D] with zeros where ``real`` is false, and returns [B, T, size].

    Two plain LSTMs are several times faster on a CPU than one over packed sequences.
    """

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.onward, self.backward = (nn.LSTM(inputs, size // 2, batch_first=True) for _ in range(2))

    def forward(self, words: Tensor, real: Tensor) -> Tensor:
        width = words.shape[1]
        # Each text reversed, with its padding still behind it. Doing this twice undoes it.
        order = ((real.sum(1, keepdim=True) - 1 - torch.arange(width, device=words.device)) % width)[..., None]
        behind = self.backward(words.take_along_dim(order, 1))[0].take_along_dim(order, 1)
        return torch.cat([self.onward(words)[0], behind], -1)


class Convolutions(nn.Module):
    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.windows = nn.ModuleList(nn.Conv1d(inputs, size // len(_WIDTHS), w, padding=w // 2) for w in _WIDTHS)

    def forward(self, words: Tensor, real: Tensor) -> Tensor:
        return torch.cat([window(words.mT) for window in self.windows], 1).mT.relu()


class Tokenwise(nn.Linear):
    """h_t = tanh(W e_t + b): no word sees another."""

    def forward(self, words: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(words).tanh()


class Additive(nn.Module):
    """vᵀ tanh(W h_t + W₂ q + b)"""

    def __init__(self, size: int, queried: bool) -> None:
        super().__init__()
        self.of_state = nn.Linear(size, size // 2)
        self.of_query = nn.Linear(size, size // 2, bias=False) if queried else None
        self.direction = nn.Linear(size // 2, 1, bias=False)

    def forward(self, hidden: Tensor, query: Tensor | None) -> Tensor:
        steer = 0.0 if self.of_query is None else self.of_query(query)[:, None]
        return self.direction((self.of_state(hidden) + steer).tanh())[..., 0]


class Dot(nn.Module):
    """vᵀ h_t / √size, with the query as v where there is one."""

    def __init__(self, size: int, queried: bool) -> None:
        super().__init__()
        self.direction = None if queried else nn.Parameter(torch.randn(size))

    def forward(self, hidden: Tensor, query: Tensor | None) -> Tensor:
        direction = self.direction if query is None else query
        assert direction is not None
        return (hidden @ direction[..., None])[..., 0] * hidden.shape[-1] ** -0.5


ENCODERS = {"bilstm": BiLSTM, "conv": Convolutions, "tokenwise": Tokenwise}
SCORERS = {"additive": Additive, "dot": Dot}


class States(NamedTuple):
    hidden: Tensor
    """[B, T, size]"""
    votes: Tensor
    """[B, T, K] U h_t. The decoder is linear, so a test of many attentions need only mix these."""
    query: Tensor | None
    """[B, size]"""
    allowed: Tensor


class AttentionNetwork(Attender):
    """``embedding`` takes a batch to [B, T, inputs]. A query has an encoder of its own, and q is its mean state."""

    def __init__(
        self, embedding: nn.Module, inputs: int, outputs: int, *, encoder: str, scoring: str, size: int, queried: bool
    ) -> None:
        super().__init__()
        self.embedding, self.queried = embedding, queried
        self.encoder = ENCODERS[encoder](inputs, size)
        self.query_encoder = ENCODERS[encoder](inputs, size) if queried else None
        self.scorer = SCORERS[scoring](size, queried)
        self.decoder = nn.Linear(size, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def embed(self, x: Tensor) -> Tensor:
        return self.embedding(x)

    def encode(self, embedded: Tensor, x: Tensor) -> States:
        allowed, query = attendable(x), None
        if self.query_encoder is None:
            real = x[..., UNIT] > 0
            hidden = self.encoder(embedded * real[..., None], real)
        else:
            asked = x[..., QUERY] > 0
            hidden = _apart(self.encoder, embedded, allowed)
            query = (uniform(asked)[:, None] @ _apart(self.query_encoder, embedded, asked))[:, 0]
        return States(hidden, self.decoder(functional.dropout(hidden, _DROPOUT, self.training)), query, allowed)

    def attend(self, states: States) -> Tensor:
        return softmax_over(self.scorer(states.hidden, states.query), states.allowed)[:, None]

    def decode(self, states: States, attention: Tensor) -> Tensor:
        return attention[:, :, 0] @ states.votes + self.bias


def _apart(encoder: nn.Module, embedded: Tensor, chosen: Tensor) -> Tensor:
    return unpack(encoder(pack(embedded, chosen), pack(chosen[..., None], chosen)[..., 0]), chosen)
