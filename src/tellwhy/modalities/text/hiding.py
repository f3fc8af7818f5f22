"""A text with some of its units deleted, or replaced by other words."""

import re
from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np

from tellwhy.modalities.text import segment

_MOST_REPLACED = 8
"""A longer run of hidden words gets only this many in its place, so that they do not outweigh what is kept."""
_PLAIN_WORDS = "on a mat by the cup of tea near one box and two pens".split()  # noqa: SIM905
_PLAIN_SIGN = "○"
_LINE_BREAKS = re.compile(r"\r?\n(?:\s*\n)?")


def unrelated_words(text: str) -> list[str]:
    """Words that say nothing, and are not in the text, so that none can stand in for a hidden one."""
    own = set(re.findall(r"\w+", text.casefold()))
    return [_PLAIN_SIGN] * segment.is_unspaced(text) or [w for w in _PLAIN_WORDS if w not in own] or [_PLAIN_SIGN]


def keeping(text: str, spans: np.ndarray, kept: np.ndarray, replacements: Sequence[str] = ()) -> str:
    """Kept neighbours stay as they were written. The hidden words are deleted, or give way to ``replacements``.

    Where they held a line or paragraph break, that stays. No space is added, unless two words would run together.
    """
    if kept.all():
        return text
    edges, made = [0, *((kept[1:] != kept[:-1]).nonzero()[0] + 1).tolist()], ""
    for first, end in zip(edges, [*edges[1:], len(kept)], strict=True):
        run = text[spans[first, 0] : spans[end - 1, 1]]
        gap = text[spans[first - 1, 1] : spans[first, 0]] if first else ""
        if not kept[first]:
            if not replacements:
                continue
            count, space = min(len(segment.words(run)), _MOST_REPLACED), " " * (not segment.is_unspaced(text))
            count = -(-count // 2) if len(replacements) > 1 else count  # Words may be several tokens each.
            run = space.join(islice(cycle(replacements), count))
        elif first and made:  # The gap stands for all that was hidden before it.
            before = edges[edges.index(first) - 1] - 1
            hidden = text[spans[before, 1] : spans[first, 0]] if before >= 0 else gap
            breaks = max(_LINE_BREAKS.findall(hidden), key=lambda some: some.count("\n"), default="")
            gap = gap if gap.count("\n") >= breaks.count("\n") else breaks
        made += (segment.joined(made, gap, run) if made else "") + run
    return made
