"""Word alignments in a Pharaoh file: a line for each pair, of ``source-target`` positions counted from 0."""

import re
from typing import NamedTuple

import numpy as np

from tellwhy.core import InputError, PathLike, warn
from tellwhy.data.tables.cells import counted, quoted
from tellwhy.data.tables.decoding import read_lines
from tellwhy.fitted.translation.operations import Link
from tellwhy.fitted.translation.pairs import Pairs

ENOUGH_PAIRS = 2000
"""With fewer, the user is warned that the links are rough."""

_LINK = re.compile(r"([0-9]{1,9})([-?p])([0-9]{1,9})")
_ODD_SPACE = re.compile(r"[^\S \t\r\n]")


class Links(NamedTuple):
    sure: set[Link]
    possible: set[Link]
    """Written ``i?j`` or ``ipj``. They include the sure ones."""


def read_links(path: PathLike, pairs: Pairs, some: np.ndarray | None = None) -> dict[int, Links]:
    """Each row's links. The file covers every pair, or else exactly the rows ``some``."""
    lines, rows = read_lines(path, None), np.arange(len(pairs))
    if some is not None and len(lines) == len(some):
        pairs, rows = pairs.take(some), some
    if len(lines) != len(pairs):
        raise InputError(
            f"{path} has {counted(len(lines), 'line')} for the {counted(len(pairs), 'pair')} of {pairs.table.name}, so "
            f"line {min(len(lines), len(pairs)) + 1} is unmatched. Give one line of links for each pair."
        )
    by_row = []
    for number, (line, source, target) in enumerate(zip(lines, pairs.sources, pairs.targets, strict=True), 1):
        links = Links(set(), set())
        for entry in line.split():
            if not (match := _LINK.fullmatch(entry)):
                raise InputError(f"{path}, line {number}: {quoted(entry)} is not a link. Write 3-4 (sure) or 3?4.")
            link = int(match[1]), int(match[3])
            if link[0] >= len(source) or link[1] >= len(target):
                raise InputError(
                    f"{path}, line {number}: the link {entry} is out of range for {len(source)} source and "
                    f"{len(target)} target words. Count from 0, and put the source first."
                )
            links.possible.add(link)
            if match[2] == "-":
                links.sure.add(link)
        by_row.append(links)
    if odd := [row for row, texts in enumerate(pairs.texts()) if _ODD_SPACE.search(" ".join(texts))]:
        warn(f"Special spaces, such as no-break ones, divide words here; check that {path} agrees: {pairs.where(odd)}.")
    return dict(zip(rows.tolist(), by_row, strict=True))
