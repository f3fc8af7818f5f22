"""A pretrained contextual encoder, reading texts in which each hidden word has become one mask token."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tellwhy.fitted.networks.text.contexts import Context
from tellwhy.modalities.text.units import PIECES

WINDOW = 256
LR_SCALE = 0.02
"""The encoder's learning rate, as a share of that of the layers above it."""
_TOKENS_AT_ONCE = 4096


class Transformer(Context):
    """Words are hidden first, and the tokens that remain are then cut into windows.

    So no position and no window's border depends on a hidden word. Under a fractional mask each token is blended with
    the mask token, and a word that is more hidden than not is one token: the mean of its pieces.
    """

    def __init__(self, encoder: Any, marks: tuple[int, int, int], weights: Callable[[], dict[str, Tensor]]) -> None:
        super().__init__()
        self.encoder, self.marks, self.weights = encoder, marks, weights
        self.dim = encoder.config.hidden_size
        self.window = min(WINDOW, getattr(encoder.config, "max_position_embeddings", WINDOW + 2) - 2)
        # A few thousand rows would move only their own words' vectors, away from those of all the others.
        encoder.get_input_embeddings().requires_grad_(False)

    def fetch(self) -> None:
        self.encoder.load_state_dict(self.weights())

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr_scale": LR_SCALE}]

    def embed(self, x: Tensor) -> Tensor:
        return x[..., PIECES]

    def meaning(self, embedded: Tensor, states: Tensor) -> Tensor:
        return states

    def forward(self, embedded: Tensor, facts: Tensor, mask: Tensor, real: Tensor) -> Tensor:
        states = mask.new_zeros(*mask.shape, self.dim)
        if not real.any():
            return states
        tokens, word = self._tokens(embedded.detach()[real].long(), mask[real])
        read = self._read(tokens, real.nonzero()[word, 0])
        means = read.new_zeros(int(real.sum()), self.dim).index_add(0, word, read) / word.bincount()[:, None]
        return states.index_put((real,), means)

    def _tokens(self, pieces: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """[T, E] the input embeddings of [n] words, one after another, and [T] the word that each belongs to."""
        table = self.encoder.get_input_embeddings()
        word, place = (pieces > 0).nonzero(as_tuple=True)
        vectors, whole = table(pieces[word, place] - 1), mask > 0.5
        means = vectors.new_zeros(len(pieces), vectors.shape[1]).index_add(0, word, vectors) / word.bincount()[:, None]
        stays = whole[word] | (place == 0)
        word, vectors = word[stays], vectors[stays]
        vectors = torch.where(whole[word, None], vectors, means[word])
        return mask[word, None] * vectors + (1 - mask[word, None]) * table(word.new_tensor([self.marks[2]])), word

    def _read(self, tokens: Tensor, row: Tensor) -> Tensor:
        """[T, dim] each token's last state. ``row`` [T] does not fall. A row's windows are of nearly equal length."""
        total = row.bincount()
        size = -(-total // (-(-total // (self.window - 2))).clamp_min(1))
        place = (torch.arange(len(row), device=row.device) - (total.cumsum(0) - total)[row]) % size[row]
        starts = (place == 0).nonzero()[:, 0]
        lengths = starts.diff(append=starts.new_tensor([len(row)]))
        chunks = list(_chunks(lengths))
        where, parts = [], []
        for chunk in chunks:
            places = torch.arange(int(lengths[chunk].max()), device=row.device)
            inside = places < lengths[chunk, None]
            at = (starts[chunk, None] + places) * inside
            if len(chunks) > 1 and torch.is_grad_enabled() and (self.training or tokens.requires_grad):
                states = checkpoint(self._windows, tokens[at], inside, use_reentrant=False)
            else:
                states = self._windows(tokens[at], inside)
            where.append(at[inside])
            parts.append(states[inside])
        return torch.cat(parts)[torch.cat(where).argsort()]

    def _windows(self, tokens: Tensor, inside: Tensor) -> Tensor:
        opening, closing = self.encoder.get_input_embeddings()(torch.tensor(self.marks[:2], device=tokens.device))
        body = torch.where(functional.pad(inside, (0, 1))[..., None], functional.pad(tokens, (0, 0, 0, 1)), closing)
        inputs = torch.cat([opening.expand(len(body), 1, -1), body], 1)
        attended = functional.pad(inside.long(), (2, 0), value=1)
        return self.encoder(inputs_embeds=inputs, attention_mask=attended).last_hidden_state[:, 1:-1].float()


def _chunks(lengths: Tensor) -> Iterator[Tensor]:
    """Windows of like length, in groups of bounded size."""
    order = lengths.argsort(descending=True, stable=True)
    while len(order):
        count = max(1, _TOKENS_AT_ONCE // (int(lengths[order[0]]) + 2))
        yield order[:count]
        order = order[count:]
