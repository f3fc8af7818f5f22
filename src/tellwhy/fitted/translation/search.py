"""Beam search over programs. Rules decide which steps may follow, so whatever is found is a valid program."""

from collections.abc import Sequence
from heapq import nlargest
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from tellwhy.fitted.translation.machine import INSERT, Machine, Step
from tellwhy.fitted.translation.network import Transformer


class Hypothesis(NamedTuple):
    sentence: int
    score: float = 0.0
    machine: Machine = Machine()
    steps: tuple[Step, ...] = ()
    memo: Any = None
    """Whatever the rules need to remember."""


class Move(NamedTuple):
    score: float
    kind: int
    piece: int = 0
    memo: Any = None


class Rules(Protocol):
    lengths: Sequence[int]
    """The POP_SRCs that complete each sentence's program."""

    def moves(self, live: Sequence[Hypothesis], kinds: Tensor, pieces: Tensor, beam: int) -> list[list[Move]]:
        """At least one move for each hypothesis, from log p(kind), [N, 4], and log p(INSERT, piece), [N, V]."""

    def merit(self, finished: Hypothesis) -> float:
        """What the best of a sentence's finished programs has most of."""


@torch.no_grad()
def search(network: Transformer, source: Tensor, rules: Rules, beam: int) -> list[Hypothesis]:
    """The best program found for each of the [B, S, 2] sources. A beam of one is greedy decoding."""
    context = network.encode(source)
    live = [Hypothesis(sentence) for sentence in range(len(source))]
    finished: list[list[Hypothesis]] = [[] for _ in live]
    while live:
        views = torch.tensor([hypothesis.machine.view() for hypothesis in live], device=source.device)
        states = network.decode(views[:, None], context)[:, 0]
        kinds = network.kinds(states).log_softmax(-1)
        pieces = network.pieces(states).log_softmax(-1) + kinds[:, INSERT:]
        offers: dict[int, list[tuple[float, int, Move]]] = {}
        for parent, moves in enumerate(rules.moves(live, kinds[:, :INSERT].cpu(), pieces.cpu(), beam)):
            sentence, score = live[parent][:2]
            offers.setdefault(sentence, []).extend((score + move.score, parent, move) for move in moves)
        children, parents = [], []
        for sentence, offered in offers.items():
            room = beam - len(finished[sentence])
            for score, parent, (_, kind, piece, memo) in nlargest(room, offered, itemgetter(0)):
                old = live[parent]
                child = Hypothesis(sentence, score, old.machine.after(kind, piece), (*old.steps, (kind, piece)), memo)
                if child.machine.read == rules.lengths[sentence]:
                    finished[sentence].append(child)
                else:
                    children.append(child)
                    parents.append(parent)
        if children and parents != list(range(len(live))):
            context = context.take(torch.tensor(parents, device=source.device))
        live = children
    return [max(programs, key=rules.merit) for programs in finished]
