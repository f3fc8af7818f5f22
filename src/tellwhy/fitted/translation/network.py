"""A small pre-norm Transformer for translation, with one embedding table for both languages and the output."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

KeysValues = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Shape:
    pieces: int
    writable: int
    """The first so many pieces can be written."""
    operations: bool
    """Whether the decoder is told about the read and write heads. Plain text has neither."""
    width: int
    encoder_layers: int
    decoder_layers: int
    heads: int = 4
    dropout: float = 0.1


@dataclass
class Context:
    """What decoding keeps: the encoded sources, and each layer's keys and values for the steps so far."""

    padding: Tensor
    """[B, 1, 1, S], −∞ at padding."""
    at_word: Tensor | None
    """[B, I, D], added to the decoder's input while the read head is on that word."""
    source: list[KeysValues]
    past: list[KeysValues]

    def take(self, rows: Tensor) -> "Context":
        source, past = ([(k[rows], v[rows]) for k, v in layers] for layers in (self.source, self.past))
        return Context(self.padding[rows], None if self.at_word is None else self.at_word[rows], source, past)


class Dropout(nn.Module):
    """Dropout from eight bits for each element. On a CPU, ``nn.Dropout`` costs as much as the matrices around it."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = round(rate * 256)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return x
        bits = torch.empty(x.numel() // 8, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        kept = bits.view(torch.uint8).view(x.shape).clamp_(self.dropped - 1, self.dropped).sub_(self.dropped - 1)
        return x * kept.to(x.dtype).mul_(256 / (256 - self.dropped))


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width, bias=False)
        self.key_value = nn.Linear(shape.width, 2 * shape.width, bias=False)
        self.out = nn.Linear(shape.width, shape.width, bias=False)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2).float()

    def keys_values(self, x: Tensor) -> KeysValues:
        keys, values = self.key_value(x).chunk(2, -1)
        return self._by_head(keys), self._by_head(values)

    def forward(self, x: Tensor, over: KeysValues, bias: Tensor, record: list[Tensor] | None = None) -> Tensor:
        queries, (keys, values) = self._by_head(self.query(x)), over
        with torch.autocast(x.device.type, enabled=False):  # Matrices this small are slower in bfloat16.
            mixed = F.scaled_dot_product_attention(queries, keys, values, bias)
        if record is not None:
            record.append((queries @ keys.mT / math.sqrt(keys.shape[-1]) + bias).softmax(-1))
        return self.out(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, shape: Shape, decoder: bool) -> None:
        super().__init__()
        self.own = Attention(shape)
        self.source = Attention(shape) if decoder else None
        wide = 2 * shape.width
        self.feed = nn.Sequential(
            nn.Linear(shape.width, wide, bias=False), nn.ReLU(), nn.Linear(wide, shape.width, bias=False)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(shape.width) for _ in range(2 + decoder))
        self.drop = Dropout(shape.dropout)

    def attend(self, x: Tensor, bias: Tensor, past: KeysValues | None = None) -> tuple[Tensor, KeysValues]:
        normed = self.norms[0](x)
        keys, values = self.own.keys_values(normed)
        if past is not None:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        return x + self.drop(self.own(normed, (keys, values), bias)), (keys, values)

    def transform(self, x: Tensor) -> Tensor:
        return x + self.drop(self.feed(self.norms[-1](x)))


def _positions(at: Tensor, width: int) -> Tensor:
    angles = at[..., None] * torch.logspace(0, -3, width // 2, device=at.device)
    return torch.cat([angles.sin(), angles.cos()], -1)


def _nearness(queries: Tensor, keys: Tensor, heads: int) -> Tensor:
    """[1, H, T, S] penalties on distance (ALiBi), so that self-attention looks nearby from the start."""
    slopes = 0.25 ** torch.arange(heads, device=keys.device)
    return (-slopes[:, None, None] * (queries[:, None] - keys).abs())[None]


class Transformer(nn.Module):
    """The encoder-decoder. Attention over the source is given no hint of the read head."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.embedding = nn.Embedding(shape.pieces, width)
        nn.init.normal_(self.embedding.weight, std=0.5 / math.sqrt(width))
        self.encoder: Any = nn.ModuleList(Layer(shape, decoder=False) for _ in range(shape.encoder_layers))
        self.decoder: Any = nn.ModuleList(Layer(shape, decoder=True) for _ in range(shape.decoder_layers))
        self.encoded, self.decoded = nn.LayerNorm(width), nn.LayerNorm(width)
        self.kinds = nn.Linear(width, 5)
        self.piece_bias = nn.Parameter(torch.zeros(shape.writable))
        self.drop = Dropout(shape.dropout)
        if shape.operations:
            self.read = nn.Linear(2 * width, width, bias=False)
            self.right = nn.Linear(width, width, bias=False)
            self.previous, self.layout = nn.Embedding(6, width), nn.Embedding(32, width)
            for table in (self.previous, self.layout):
                nn.init.normal_(table.weight, std=0.5 / math.sqrt(width))

    def encode(self, source: Tensor) -> Context:
        pieces, words = source.unbind(-1)
        at, width = torch.arange(pieces.shape[1], device=source.device), self.shape.width
        padding = torch.where(pieces > 0, 0.0, -math.inf)[:, None, None]
        x = self.drop(self.embedding(pieces) * math.sqrt(width) + 0.5 * _positions(at, width))
        bias = padding + _nearness(at, at, self.shape.heads)
        for layer in self.encoder:
            x = layer.transform(layer.attend(x, bias)[0])
        x, at_word = self.encoded(x), None
        if self.shape.operations:
            # The mean state of the word under the read head, beside that of the next word, or zeros at the end.
            member = (F.one_hot(words, int(words.max()) + 2) * (pieces > 0)[..., None]).mT.float()
            with torch.autocast(x.device.type, enabled=False):
                means = member / member.sum(-1, keepdim=True).clamp(min=1) @ x
            at_word = self.read(torch.cat([means[:, :-1], means[:, 1:]], -1))
        return Context(padding, at_word, [layer.source.keys_values(x) for layer in self.decoder], [])

    def decode(self, views: Tensor, context: Context, attention: list[Tensor] | None = None) -> Tensor:
        previous, left, right, read, layout = views.unbind(-1)
        done, width = context.past[0][0].shape[2] if context.past else 0, self.shape.width
        every = torch.arange(done + views.shape[1], device=views.device)
        at = every[done:]
        if context.at_word is None:
            x = self.embedding(left) * math.sqrt(width) + 0.5 * _positions(at, width)
        else:
            on_left, on_right = self.embedding(torch.stack([left, right]))
            x = (on_left + self.right(on_right) + self.previous(previous) + self.layout(layout)) * math.sqrt(width)
            x = x + context.at_word.gather(1, read[..., None].expand(-1, -1, width))
            x = x + 0.5 * _positions(torch.arange(context.at_word.shape[1], device=x.device), width)[read]
        bias = _nearness(at, every, self.shape.heads).masked_fill(every > at[:, None], -math.inf)
        x, past = self.drop(x), []
        for depth, layer in enumerate(self.decoder):
            x, seen = layer.attend(x, bias, context.past[depth] if done else None)
            x = x + layer.drop(layer.source(layer.norms[1](x), context.source[depth], context.padding, attention))
            x = layer.transform(x)
            past.append(seen)
        context.past = past
        return self.decoded(x)

    def pieces(self, states: Tensor) -> Tensor:
        return F.linear(states, self.embedding.weight[: self.shape.writable], self.piece_bias)
