"""Concepts that are learnt from text."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import Inputs
from tellwhy.fitted.base import Rows, Schedule
from tellwhy.fitted.methods.senn.concepts import LearntConcepts
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.text.embedding import Embedding
from tellwhy.fitted.networks.text.factory import TextFactory
from tellwhy.fitted.training.plan import epochs_for
from tellwhy.modalities.text.units import KEY, UNIT

_PASSAGE_WORDS = 50
_PASSAGE_CHARACTERS = 400
_BUCKETS = 2048


_TOPICS = 32


class TextConcepts(LearntConcepts):
    """Word vectors, summed, and pooled after a convolution.

    A few concepts cannot give back the words. What is rebuilt is the text's gist: the leading principal components of
    its hashed tf-idf bag of words. The concept encoder reads the gist too; the relevance network does not.
    """

    robustness = 3e-2

    rarity: Tensor
    centre: Tensor
    topics: Tensor

    def __init__(self, embedding: Embedding, count: int, logits: int) -> None:
        super().__init__(embedding.dim + 2 * 48, count, logits, _TOPICS)
        self.embedding = embedding
        self.window = nn.Linear(3 * embedding.dim, 48)
        self.from_gist = nn.Linear(_TOPICS, count, bias=False)
        self.register_buffer("rarity", torch.ones(_BUCKETS))
        self.register_buffer("centre", torch.zeros(_BUCKETS))
        self.register_buffer("topics", torch.zeros(_BUCKETS, _TOPICS))

    @classmethod
    def of(cls, factory: NetworkFactory, count: int, logits: int) -> Self:
        assert isinstance(factory, TextFactory)
        return cls(factory.embedding(), count, logits)

    def schedule(self, full: Schedule, rows: int) -> Schedule:
        batch = min(full.batch, max(8, rows // 32))
        return replace(full, epochs=epochs_for(800, rows, batch, 3, 30), batch=batch, patience=None)

    def prototype(self, inputs: Inputs, row: int, concept: int) -> dict[str, str]:
        """Of a long text, the run of words that activates the concept most by itself."""
        text, words = inputs.original(row), torch.from_numpy(inputs.read(np.array([row]))[0]).to(self.rarity.device)
        start, end = 0, len(text)
        if len(words) > _PASSAGE_WORDS:
            runs = torch.cat([words.unfold(0, _PASSAGE_WORDS, _PASSAGE_WORDS // 2).mT, words[None, -_PASSAGE_WORDS:]])
            best = runs[self.split(self.lift(runs), runs)[0][:, concept].argmax()]
            (start, _), (_, end) = inputs.describe(np.full(2, row), best[[0, -1], UNIT].cpu().numpy() - 1)[
                "span"
            ].tolist()
        end = min(end, start + _PASSAGE_CHARACTERS)
        return {"text": "… " * (start > 0) + text[start:end] + " …" * (end < len(text))}

    def adapt(self, rows: Rows) -> None:
        counts = torch.cat([self._counts(batch.x) for batch in rows.sample(4000).batches()])
        self.rarity.copy_(((2 + len(counts)) / (1 + (counts > 0).sum(0))).log())
        self.centre.copy_(self._bag(counts).mean(0))
        _, sizes, axes = torch.svd_lowrank(self._bag(counts), min(_TOPICS, len(counts)), niter=4)
        self.topics[:, : len(sizes)] = axes / (sizes.square().sum() / (_TOPICS * len(counts))).sqrt().clamp_min(1e-4)

    def _bag(self, counts: Tensor) -> Tensor:
        return functional.normalize(counts.log1p() * self.rarity) - self.centre

    def _counts(self, x: Tensor) -> Tensor:
        empty = torch.zeros(len(x), _BUCKETS, device=x.device)
        return empty.scatter_add(1, x[..., KEY] % _BUCKETS, (x[..., UNIT] > 0).float())

    def lift(self, x: Tensor) -> Tensor:
        return self.embedding(x)

    def movable(self, lifted: Tensor) -> Tensor:
        return torch.zeros_like(lifted, dtype=torch.bool)

    def features(self, lifted: Tensor, x: Tensor) -> Tensor:
        real = x[..., UNIT, None] > 0
        words, size = lifted * real, 1 + real.sum(1)
        padded = functional.pad(words, (0, 0, 1, 1))
        states = self.window(torch.cat([padded[:, :-2], words, padded[:, 2:]], -1)).relu() * real
        pooled = torch.cat([states.sum(1) / size, states.max(1).values], -1)
        return torch.cat([words.sum(1) * size.rsqrt(), functional.dropout(pooled, 0.3, self.training)], -1)

    def encode(self, features: Tensor, x: Tensor) -> Tensor:
        return self.encoder(features) + self.from_gist(self.content(x))

    def content(self, x: Tensor) -> Tensor:
        return self._bag(self._counts(x)) @ self.topics
