"""The contract of a model whose attention can be tested.

A batch is [B, T, fields], as in ``modalities.text.units``. Tokens that are marked as the query's are read, but are
neither attended to nor tested. Another model's boundary tokens, such as [CLS], are marked in the same way.
"""

from typing import Any

from torch import Tensor, nn

from tellwhy.modalities.text.units import QUERY, UNIT


class Attender(nn.Module):
    """Embeds, encodes, attends and decodes, as four steps that a test can come between.

    Attention is [B, heads, T]. It is zero outside ``attendable``, and sums to one over heads and tokens together, so
    that the sum over heads is what a person is shown. A text with no tokens has zeros.
    """

    queried = False
    """Whether a query steers the attention."""
    swappable = True
    """Whether ``decode`` can be given another attention. If not, it returns the model's own output."""

    def embed(self, x: Tensor) -> Tensor:
        """[B, T, D]"""
        raise NotImplementedError

    def encode(self, embedded: Tensor, x: Tensor) -> Any:
        """The states: whatever ``attend`` and ``decode`` need."""
        raise NotImplementedError

    def attend(self, states: Any) -> Tensor:
        raise NotImplementedError

    def decode(self, states: Any, attention: Tensor) -> Tensor:
        """[B, M, K] outputs under M attentions for each text, [B, M, heads, T]."""
        raise NotImplementedError

    def forward(self, x: Tensor, guide: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The [B, K] output and the [B, T] attention. A [B, T] ``guide`` replaces a one-headed model's own."""
        states = self.encode(self.embed(x), x)
        attention = self.attend(states) if guide is None else guide[:, None]
        return self.decode(states, attention[:, None])[:, 0], attention.sum(1)


def attendable(x: Tensor) -> Tensor:
    """[B, T] false on padding and in a query."""
    return (x[..., UNIT] > 0) & (x[..., QUERY] == 0)


def uniform(allowed: Tensor) -> Tensor:
    return allowed / allowed.sum(-1, keepdim=True).clamp_min(1)


def softmax_over(scores: Tensor, allowed: Tensor) -> Tensor:
    return scores.float().masked_fill(~allowed, -1e30).softmax(-1) * allowed
