"""Perturbed inputs for text: hidden units are deleted."""

from collections.abc import Iterator
from dataclasses import replace
from unicodedata import east_asian_width

import numpy as np

from tellwhy.adapters.masker import Background, Effort, Masker
from tellwhy.core import Amount, InputError, Option, cut, notice
from tellwhy.data.dataset import Dataset
from tellwhy.modalities.text.encoder import TextEncoder
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.units import Sentences, Words
from tellwhy.options import Settings

_AT_ONCE = 256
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

    def __init__(self, data: Dataset, settings: Settings, blank: str) -> None:
        """``blank`` is what the model gets in place of a text with nothing kept."""
        if settings.query is not None:
            raise InputError(
                f"Words are hidden from your model in one column of text, so this does not go with {Option('query')}."
            )
        self.data, self.blank, self.units = data, blank, Sentences() if settings.unit == "sentences" else Words()
        self.inputs = TextEncoder(column=str(settings.text), unit=settings.unit).encode(data.source)
        (self.texts,) = self.inputs.texts.values()

    def whole(self, rows: np.ndarray) -> Iterator[list[str]]:
        return ([self.texts[row] for row in run.tolist()] for run in cut(rows, _AT_ONCE, None))

    def describe_input(self, mask: np.ndarray) -> str:
        return super().describe_input(mask) + ", which leaves an empty text" * (not mask.any())

    def count(self, row: int) -> int:
        return len(self.inputs.spans(row))

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[list[str]]:
        for run in cut(np.arange(len(rows)), _AT_ONCE, None):
            pairs = zip(rows[run].tolist(), masks[run], strict=True)
            yield [
                keeping(self.texts[row], self.inputs.spans(row), mask[: self.count(row)]) or self.blank
                for row, mask in pairs
            ]

    def blocks(self, row: int) -> list[np.ndarray]:
        places, blocks = np.arange(self.count(row)), []
        while places.max(initial=0) >= _MOST_BLOCKS:
            blocks.append(places := places // 4)
        return blocks[::-1]


class TextBackground(Background):
    """Hidden words are deleted, so these texts only show what the model's outputs are like."""

    def __init__(self, rows: Dataset, settings: Settings) -> None:
        self.rows, self.settings, self.blank = replace(rows, source=rows.source.unreported()), settings, ""

    def masker(self, data: Dataset, settings: Settings) -> TextMasker:
        return TextMasker(data, settings, self.blank)

    def own_masker(self) -> TextMasker:
        return self.masker(self.rows, self.settings)

    def try_another_way(self) -> bool:
        notice("The model may have no answer for an empty text, so a text with no word kept is sent as a full stop.")
        self.blank = "."
        return True
