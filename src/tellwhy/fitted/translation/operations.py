"""The operation language of Stahlberg, Saunders and Byrne (2018): from alignments to programs, and back.

A read head walks over the source words. The target is a list of segments with markers between them, and the write head
stands at the end of one segment. In a program, an ``Op`` moves a head, and a string is INSERT of that word: so a word
that is spelt like an operation stays a word.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

Link = tuple[int, int]
"""(source, target) word positions, from 0."""


class Op(IntEnum):
    POP_SRC = 0
    SET_MARKER = 1
    JMP_FWD = 2
    JMP_BWD = 3


Program = Sequence[Op | str]


class Translation(NamedTuple):
    source: Sequence[str]
    words: Sequence[str] = ()
    links: Sequence[Link] = ()
    program: Program = ()
    """Empty for a plain-text model, whose links come from its attention."""
    cut_short: bool = False
    """The program ran out of steps, and was made to end."""
    attention: np.ndarray | None = None
    """[layers, heads, steps, source words]. A step is an operation; in plain text, a word or the end."""


def one_source_each(links: Iterable[Link], target_length: int) -> list[int]:
    """The source of each target word: the last one linked to it, else its left neighbour's, else the first there is."""
    linked = {target: source for source, target in sorted(links)}
    sources, source = [], linked[min(linked)] if linked else 0
    for target in range(target_length):
        source = linked.get(target, source)
        sources.append(source)
    return sources


def to_program(words: Sequence[str], sources: Sequence[int], source_length: int) -> list[Op | str]:
    """The program that writes each of ``words`` while the read head is on its source."""
    program: list[Op | str] = []
    unwritten, write, read = [range(len(words))], 0, 0
    for source, target in sorted((source, target) for target, source in enumerate(sources)):
        program += [Op.POP_SRC] * (source - read)
        segment = next(s for s, gap in enumerate(unwritten) if target in gap)
        program += [Op.JMP_FWD if segment > write else Op.JMP_BWD] * abs(segment - write)
        gap, write, read = unwritten[segment], segment, source
        if target > gap.start:
            program.append(Op.SET_MARKER)
            unwritten.insert(write, range(gap.start, target))
            write += 1
        program.append(words[target])
        unwritten[write] = range(target + 1, gap.stop)
    return program + [Op.POP_SRC] * (source_length - read)


def interpret(program: Program, source_length: int) -> tuple[list[str], list[Link]]:
    """Run a program: its words and their links. An illegal or unfinished program raises ValueError."""
    segments: list[list[tuple[str, int]]] = [[]]
    read = write = 0
    for step, op in enumerate(program):
        if read == source_length:
            raise ValueError(f"Operation {step} comes after the last source word.")
        if isinstance(op, str):
            segments[write].append((op, read))
        elif op is Op.POP_SRC:
            read += 1
        else:
            write += -1 if op is Op.JMP_BWD else 1
            if op is Op.SET_MARKER:
                segments.insert(write, [])
            elif not 0 <= write < len(segments):
                raise ValueError(f"Operation {step}, {op.name}, has no marker to jump to.")
    if read < source_length:
        raise ValueError(f"The program ends after {read} of {source_length} source words.")
    written = [entry for segment in segments for entry in segment]
    return [word for word, _ in written], [(source, target) for target, (_, source) in enumerate(written)]


def spell(program: Program) -> list[str]:
    """``["SET_MARKER", "INSERT(the)", "POP_SRC"]``."""
    return [f"INSERT({op})" if isinstance(op, str) else op.name for op in program]
