"""A trained network and its pieces, as functions from words to words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import cut, progress
from tellwhy.fitted.translation.attention import attention_links, word_attention
from tellwhy.fitted.translation.learning import SLACK, Sentences
from tellwhy.fitted.translation.machine import SOURCE, Step, Words, from_steps, plain_steps, tabulate
from tellwhy.fitted.translation.network import Transformer
from tellwhy.fitted.translation.objective import PairInputs
from tellwhy.fitted.translation.operations import Link, Translation, interpret
from tellwhy.fitted.translation.pieces import Pieces
from tellwhy.fitted.translation.rules import Forced, Free
from tellwhy.fitted.translation.search import search

_HYPOTHESES = 256
_FORCED_BEAM = 8


@dataclass
class Decoder:
    network: Transformer
    pieces: Pieces
    growth: float
    """A program may take this many steps for each source piece, and for ``SLACK`` more."""
    link_layer: int = 0
    link_heads: Sequence[int] = (0,)
    """Whose attention gives a plain-text model its links."""

    @property
    def operations(self) -> bool:
        return self.network.shape.operations

    def _batches(self, label: str, sources: Sequence[Words], size: int) -> Iterator[list[int]]:
        lengths = np.array([sum(map(len, words)) for words in sources], int)
        with progress(label, len(sources)) as advance:
            for rows in cut(np.argsort(lengths, kind="stable"), max(size, 1), lengths * (_HYPOTHESES // max(size, 1))):
                yield rows.tolist()
                advance(len(rows))

    def _tables(self, sources: Sequence[Words], steps: Sequence[Sequence[Step]] | None = None) -> Tensor:
        tables = [tabulate(source, steps[i] if steps else ()) for i, source in enumerate(sources)]
        return torch.from_numpy(PairInputs(tables).read(np.arange(len(tables)))).to(self.network.piece_bias.device)

    def _attention(self, sources: Sequence[Words], steps: Sequence[Sequence[Step]]) -> list[np.ndarray]:
        begins_word = np.array([spelling[0] == " " for spelling in self.pieces.spellings])
        return word_attention(self.network, self._tables(sources, steps), begins_word)

    def translate(self, sentences: Sentences, beam: int = 1, attention: bool = False) -> list[Translation]:
        """Each sentence has at least one word."""
        encoded, done = self.pieces.split(sentences), {}
        writable = self.pieces.spellings[: self.pieces.writable]
        for rows in self._batches("translating", encoded, _HYPOTHESES // beam):
            sources = [encoded[row] for row in rows]
            lengths = [len(source) if self.operations else 1 for source in sources]
            budgets = [math.ceil(self.growth * (sum(map(len, source)) + SLACK)) for source in sources]
            rules = Free(writable, self.operations, lengths, budgets)
            steps = [best.steps for best in search(self.network, self._tables(sources)[..., SOURCE], rules, beam)]
            maps = self._attention(sources, steps) if attention or not self.operations else []
            for i, row in enumerate(rows):
                program = from_steps(steps[i], writable)
                words, links = interpret(program, lengths[i])
                if not self.operations:
                    program, links = [], attention_links(maps[i], self.link_layer, self.link_heads)
                cut_short = len(steps[i]) > budgets[i]
                done[row] = Translation(
                    sentences[row], words, links, program, cut_short, maps[i] if attention else None
                )
        return [done[row] for row in range(len(sentences))]

    def force(self, sentences: Sentences, references: Sentences) -> list[list[Link]]:
        """The links that the model gives when it must write each reference."""
        if not self.operations:
            maps = self._reference_attention(sentences, references)
            return [attention_links(weights, self.link_layer, self.link_heads) for weights in maps]
        encoded, wanted, links = self.pieces.split(sentences), self.pieces.split(references), {}
        for rows in self._batches("aligning", encoded, _HYPOTHESES // _FORCED_BEAM):
            source = self._tables([encoded[row] for row in rows])[..., SOURCE]
            rules = Forced([wanted[row] for row in rows], [len(encoded[row]) for row in rows])
            search(self.network, source, rules, _FORCED_BEAM // 2)
            rules.settle()
            for row, best in zip(rows, search(self.network, source, rules, _FORCED_BEAM), strict=True):
                links[row] = interpret(from_steps(best.steps, self.pieces.spellings), len(encoded[row]))[1]
        return [links[row] for row in range(len(sentences))]

    def _reference_attention(self, sentences: Sentences, references: Sentences) -> list[np.ndarray]:
        encoded, wanted = self.pieces.split(sentences), self.pieces.split(references)
        by_row: dict[int, np.ndarray] = {}
        for rows in self._batches("aligning", encoded, 64):
            maps = self._attention([encoded[row] for row in rows], [plain_steps(wanted[row]) for row in rows])
            by_row.update(zip(rows, maps, strict=True))
        return [by_row[row] for row in range(len(sentences))]

    def choose_link_heads(self, sentences: Sentences, references: Sentences, links: Sequence[set[Link]]) -> None:
        """For the control, choose among every layer's mean and every single head the closest to ``links``."""
        maps, shape = self._reference_attention(sentences, references), self.network.shape
        every = list(range(shape.heads))

        def hits(choice: tuple[int, list[int]]) -> int:
            return sum(len(own.intersection(attention_links(m, *choice))) for m, own in zip(maps, links, strict=True))

        choices = product(range(shape.decoder_layers), [every, *([head] for head in every)])
        self.link_layer, self.link_heads = max(choices, key=hits)
