"""Which steps may follow: in any translation, and in one that must spell a given reference.

Both admit only what ``to_program`` could have written: jumps keep their direction and lead to a marker or a word, and a
marker is followed by a word. So no program can jump for ever.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tellwhy.fitted.translation.machine import INSERT, Machine, Words
from tellwhy.fitted.translation.operations import Op
from tellwhy.fitted.translation.search import Hypothesis, Move

_JUMPS = Op.JMP_FWD, Op.JMP_BWD


class Free:
    """Any translation. After its budget of steps, a program finishes its word and pops the rest of the source."""

    def __init__(
        self, spellings: Sequence[str], operations: bool, lengths: Sequence[int], budgets: Sequence[int]
    ) -> None:
        """``spellings`` are the writable pieces. Those of white space alone are reserved, but for the lone space."""
        self.operations, self.lengths, self.budgets = operations, lengths, budgets
        self.space = spellings.index(" ") if " " in spellings else None
        self.sorts = torch.tensor([*Op, *(4 if s[0] == " " else 6 if s[0].isspace() else 5 for s in spellings)])

    def _legal(self, hypothesis: Hypothesis) -> tuple[bool, ...]:
        """For each of the four operations, then for a piece that begins a word, one that continues it, and the rest."""
        _, write, segments, previous = hypothesis.machine
        if previous == INSERT and hypothesis.steps[-1][1] == self.space:
            return False, False, False, False, False, True, False
        spent = len(hypothesis.steps) >= self.budgets[hypothesis.sentence]
        owed = previous == Op.SET_MARKER or previous in _JUMPS
        moving = self.operations and not spent and previous != Op.SET_MARKER
        forward = moving and previous != Op.JMP_BWD and write + 1 < len(segments)
        backward = moving and previous != Op.JMP_FWD and write > 0
        return not owed, moving, forward, backward, owed or not spent, previous == INSERT and not spent, False

    def moves(self, live: Sequence[Hypothesis], kinds: Tensor, pieces: Tensor, beam: int) -> list[list[Move]]:
        legal = torch.tensor([self._legal(hypothesis) for hypothesis in live])[:, self.sorts]
        scores = torch.cat([kinds, pieces], 1).masked_fill_(~legal, -math.inf)
        best = scores.topk(min(beam, scores.shape[1]))
        return [
            [
                Move(score, min(symbol, INSERT), max(symbol - INSERT, 0))
                for score, symbol in zip(*row, strict=True)
                if score > -math.inf
            ]
            for row in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    def merit(self, finished: Hypothesis) -> float:
        return finished.score / len(finished.steps)


class _Progress(NamedTuple):
    unwritten: tuple[range, ...]
    """The reference's positions that each segment has yet to get."""
    word: int = -1
    """The last one begun since the read head moved. One source word's targets are written from left to right."""
    written: int = 0
    """How many of its pieces are out."""


class Forced:
    """Only programs that spell the references: one for each way of giving every word a source.

    A beam would fill with programs that put off an unlikely word. So each piece is refunded the least that it cost in
    an earlier search with these rules. Every whole program gets the same refund, so their order is unchanged.
    """

    def __init__(self, references: Sequence[Words], lengths: Sequence[int]) -> None:
        self.references, self.lengths = references, lengths
        self.refunds: dict[tuple[int, int, int], float] = {}
        self._least: dict[tuple[int, int, int], float] = {}

    def settle(self) -> None:
        """Call between searches."""
        self.refunds = dict(self._least)

    def _options(self, sentence: int, machine: Machine, at: _Progress) -> Iterator[tuple[int, _Progress]]:
        read, write, _, previous = machine
        gaps = at.unwritten
        if at.word >= 0 and at.written < len(self.references[sentence][at.word]):
            yield INSERT, at._replace(written=at.written + 1)
            return
        last = read + 1 == self.lengths[sentence]
        ready = [range(max(gap.start, at.word + 1), gap.stop) for gap in gaps]
        if last:  # Whatever is left must be written now, so nothing may be passed over.
            first = next((s for s, gap in enumerate(gaps) if gap), None)
            ready = [gap[: s == first] for s, gap in enumerate(gaps)]
        if previous == Op.SET_MARKER:
            gap = gaps[write - 1]
            for word in ready[write - 1]:
                if word > gap.start:
                    halves = range(gap.start, word), range(word + 1, gap.stop)
                    yield INSERT, _Progress(gaps[: write - 1] + halves + gaps[write:], word, 1)
            return
        gap = gaps[write]
        if gap.start in ready[write]:
            yield INSERT, _Progress((*gaps[:write], gap[1:], *gaps[write + 1 :]), gap.start, 1)
        if ready[write] and ready[write][-1] > gap.start:
            yield Op.SET_MARKER, at
        if previous != Op.JMP_BWD and any(ready[write + 1 :]):
            yield Op.JMP_FWD, at
        if previous != Op.JMP_FWD and any(ready[:write]):
            yield Op.JMP_BWD, at
        if previous not in _JUMPS and not (last and any(gaps)):
            yield Op.POP_SRC, _Progress(gaps)

    def moves(self, live: Sequence[Hypothesis], kinds: Tensor, pieces: Tensor, beam: int) -> list[list[Move]]:
        of_kind, of_piece, offered = kinds.tolist(), pieces.numpy(), []
        for row, (sentence, _, machine, _, memo) in enumerate(live):
            reference, moves = self.references[sentence], []
            for kind, at in self._options(sentence, machine, memo or _Progress((range(len(reference)),))):
                if kind != INSERT:
                    moves.append(Move(of_kind[row][kind], int(kind), 0, at))
                    continue
                piece, key = reference[at.word][at.written - 1], (sentence, at.word, at.written)
                # A piece that the network cannot write costs what its padding does, which training made unlikely.
                cost = -float(of_piece[row, piece if piece < of_piece.shape[1] else 0])
                self._least[key] = min(cost, self._least.get(key, math.inf))
                moves.append(Move(self.refunds.get(key, 0.0) - cost, INSERT, piece, at))
            offered.append(moves)
        return offered

    def merit(self, finished: Hypothesis) -> float:
        return finished.score
