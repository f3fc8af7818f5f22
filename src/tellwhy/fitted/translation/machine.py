"""A program piece by piece, and what the decoder is told about the two heads before each step.

Departures from the paper: the read head moves by whole words, and a word's pieces are written in one run, so each
word has one source. And the decoder is told the machine's state, where the paper leaves it to count its own operations.
Plain text is the special case of one source word and no markers: INSERTs, then a POP_SRC that ends the sentence.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tellwhy.fitted.translation.operations import Op, Program

INSERT, START = 4, 5
"""Kinds of step beside the four of ``Op``. START is what precedes the first."""

Step = tuple[int, int]
"""(kind, piece), where the piece is 0 unless the kind is INSERT."""

Words = Sequence[Sequence[int]]
"""The pieces of each word of a sentence."""


class Segment(NamedTuple):
    first: int = 0
    last: int = 0
    waiting: bool = False
    """A marker was set at its end, and nothing has been written there since."""


class Machine(NamedTuple):
    read: int = 0
    write: int = 0
    segments: tuple[Segment, ...] = (Segment(),)
    previous: int = START

    def after(self, kind: int, piece: int) -> "Machine":
        read, write, segments, _ = self
        if kind == Op.POP_SRC:
            return Machine(read + 1, write, segments, kind)
        if kind in (Op.JMP_FWD, Op.JMP_BWD):
            return Machine(read, write + (1 if kind == Op.JMP_FWD else -1), segments, kind)
        here = segments[write]
        new = (Segment(here.first or piece, piece),) if kind == INSERT else (here._replace(waiting=True), Segment())
        return Machine(read, write + len(new) - 1, segments[:write] + new + segments[write + 1 :], kind)

    def view(self) -> tuple[int, int, int, int, int]:
        """The last kind of step, the pieces left and right of the write head, the read head, and a code below 32.

        The code's bits say whether there are segments, and waiting ones, on either side, and whether this one waits.
        """
        before, here, beyond = self.segments[: self.write], self.segments[self.write], self.segments[self.write + 1 :]
        left = here.last or (before[-1].last if before else 0)
        if before and not left:
            left = next((segment.last for segment in reversed(before) if segment.last), 0)
        right = next((segment.first for segment in beyond if segment.first), 0) if beyond else 0
        code = int(here.waiting)
        for shift, side in ((1, before), (3, beyond)):
            if side:
                code |= (1 + 2 * any(segment.waiting for segment in side)) << shift
        return self.previous, left, right, self.read, code


def to_steps(program: Program, pieces: dict[str, Sequence[int]]) -> list[Step]:
    """Spell each word of a program in its ``pieces``."""
    steps: list[Step] = []
    for op in program:
        steps += [(INSERT, piece) for piece in pieces[op]] if isinstance(op, str) else [(int(op), 0)]
    return steps


def plain_steps(target: Words) -> list[Step]:
    return [*((INSERT, piece) for word in target for piece in word), (int(Op.POP_SRC), 0)]


def from_steps(steps: Iterable[Step], spellings: Sequence[str]) -> list[Op | str]:
    """Join pieces into words: one that starts with a space begins a word."""
    program: list[Op | str] = []
    for kind, piece in steps:
        if kind != INSERT:
            program.append(Op(kind))
        elif spellings[piece].startswith(" "):
            program.append(spellings[piece][1:])
        else:
            program[-1] = f"{program[-1]}{spellings[piece]}"
    return program


SOURCE, VIEW, KIND, PIECE = slice(0, 2), slice(2, 7), 7, 8
"""The channels of a table. SOURCE is (piece, word position); KIND is the step's kind plus one: 0 is padding."""


def tabulate(source: Words, steps: Sequence[Step] = ()) -> np.ndarray:
    """[length, 9] integers: all that the network reads and predicts for one pair."""
    read = [(piece, position) for position, word in enumerate(source) for piece in word]
    table = np.zeros((max(len(read), len(steps)), PIECE + 1), np.int32)
    table[: len(read), SOURCE] = read
    machine, rows = Machine(), []
    for kind, piece in steps:
        rows.append((*machine.view(), kind + 1, piece))
        machine = machine.after(kind, piece)
    if rows:
        table[: len(rows), VIEW.start :] = rows
    return table
