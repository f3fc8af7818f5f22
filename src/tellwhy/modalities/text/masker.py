"""Fill-ins for text: hidden units are deleted."""

from collections.abc import Iterator
from unicodedata import east_asian_width

import numpy as np

from tellwhy.core import Amount, InputError, Option, cut
from tellwhy.modalities.masker import Effort, Masker
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.units import Words

_AT_ONCE = 256
_SAMPLED = 32
_MOST_BLOCKS = 48


def keeping(text: str, spans: np.ndarray, kept: np.ndarray) -> str:
    """Kept neighbours stay as they were written. Where units go, a space is left, unless the script uses none."""
    if kept.all():
        return text
    parts, before = [], -1
    for at in np.flatnonzero(kept).tolist():
        if before >= 0:
            gap = text[spans[before, 1] : spans[at, 0]]
            joins_words = "W" not in map(east_asian_width, (text[spans[before, 1] - 1], text[spans[at, 0]]))
            parts.append(gap if at == before + 1 else " " * (joins_words or any(map(str.isspace, gap))))
        parts.append(text[spans[at, 0] : spans[at, 1]])
        before = at
    return "".join(parts)


class TextMasker(Masker):
    hiding = "deleted"
    effort = Effort(calls=600, search=1, check=1, effects=64, together=1, audited=300, flips_within=Amount(0.2, True))

    inputs: TextInputs

    def __init__(self, inputs: TextInputs, units: Words, others: list[str]) -> None:
        if len(inputs.texts) > 1:
            raise InputError(
                f"A teacher's words are hidden in one column of text, so this does not go with {Option('query')}."
            )
        self.inputs, self.units, self.others = inputs, units, others
        (self.texts,) = inputs.texts.values()

    def count(self, row: int) -> int:
        return len(self.inputs.spans(row))

    def batches(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Iterator[list[str]]:
        for run in cut(np.arange(len(rows)), _AT_ONCE, None):
            pairs = zip(rows[run].tolist(), masks[run], strict=True)
            yield [keeping(self.texts[row], self.inputs.spans(row), mask[: self.count(row)]) for row, mask in pairs]

    def sample(self) -> list[list[str]]:
        return [self.others[:_SAMPLED]]

    def blocks(self, row: int) -> list[np.ndarray]:
        places, blocks = np.arange(self.count(row)), []
        while places.max(initial=0) >= _MOST_BLOCKS:
            blocks.append(places := places // 4)
        return blocks[::-1]
