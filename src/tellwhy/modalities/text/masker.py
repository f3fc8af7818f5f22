"""Perturbed inputs for text. A search deletes hidden units, and a check replaces them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.adapters.base import Adapter, Tracer
from tellwhy.adapters.estimators import Estimator
from tellwhy.adapters.families import runs_locally
from tellwhy.adapters.masker import Background, Effort, Masker
from tellwhy.core import Amount, InputError, Option, cut, notice
from tellwhy.data.dataset import Dataset
from tellwhy.modalities.other_columns import OtherColumns
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.encoder import TextEncoder
from tellwhy.modalities.text.hiding import keeping, unrelated_words
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.units import Sentences, Words
from tellwhy.options import Settings

_AT_ONCE = 256
_SHORT = 60
"""A text of more words and signs than this is searched by sentence."""
LONGEST_BLOCK = 48
_PLAIN_MASK = "___"
_EFFORT = Effort(calls=600, search=1, check=1, effects=12, together=1, audited=300, flips_within=Amount(0.2, True))
_TOGETHER_FOR_AN_ESTIMATOR = 128


class TextMasker(Masker):
    hiding = "deleted"
    fills: tuple[str, ...] = "deleted", "a mask token", "unrelated words"
    for_checks = fills[1:]

    inputs: TextInputs

    def __init__(self, data: Dataset, settings: Settings, background: "TextBackground") -> None:
        if settings.query is not None:
            raise InputError(
                f"{Option('query')} is for fitted models. To give your own model a query, name its column with "
                f"{Option('other_columns')}."
            )
        self.data, self.units = data, Sentences() if settings.unit == "sentences" else Words()
        self.adapter, self.blank, self.beside = background.adapter, background.blank, background.others.of(data)
        self.inputs = TextEncoder(column=str(settings.text), unit=settings.unit).encode(data.source)
        (self.texts,) = self.inputs.texts.values()

    @cached_property
    def effort(self) -> Effort:  # type: ignore[override]
        """A pipeline such as TF-IDF and a linear model pads nothing, and much of its time goes to starting a call."""
        is_estimator = isinstance(self.adapter, Estimator) and runs_locally(self.adapter)
        return replace(_EFFORT, together=_TOGETHER_FOR_AN_ESTIMATOR) if is_estimator else _EFFORT

    def made_of(self, texts: list[str], rows: np.ndarray) -> Iterator[Any]:
        """The model's inputs, with each text in the place of its row's own."""
        for run in cut(np.arange(len(rows)), _AT_ONCE, None):
            yield self.beside([texts[at] for at in run.tolist()], rows[run])

    def whole(self, rows: np.ndarray) -> Iterator[Any]:
        return self.made_of([self.texts[row] for row in rows.tolist()], rows)

    def describe_input(self, mask: np.ndarray) -> str:
        return super().describe_input(mask) + ", which leaves an empty text" * (not mask.any())

    def other_columns(self) -> dict[str, np.ndarray]:
        return self.beside.columns()

    def count(self, row: int) -> int:
        return len(self.inputs.spans(row))

    @cached_property
    def _mask_token(self) -> str:
        return self.adapter.mask_token() or _PLAIN_MASK

    def text(self, row: int, mask: np.ndarray, fill: int = -1) -> str:
        text, name = self.texts[row], self.fill_name(fill)
        words = (
            [self._mask_token] if name == "a mask token" else unrelated_words(text) if name in self.for_checks else []
        )
        return keeping(text, self.inputs.spans(row), mask[: self.count(row)], words) or self.blank

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[Any]:
        return self.made_of(list(map(self.text, rows.tolist(), masks, background_rows.tolist())), rows)

    def blocks(self, row: int) -> list[np.ndarray]:
        """A long text's sentences, of which the longest are cut into equal parts."""
        if isinstance(self.units, Sentences) or self.count(row) <= _SHORT:
            return []
        sentences = np.array(segment.sentences(self.texts[row], self.inputs.spans(row).tolist()))
        lengths, places = np.bincount(sentences), np.arange(len(sentences)) - np.searchsorted(sentences, sentences)
        parts = -(-lengths // LONGEST_BLOCK)
        return [(parts.cumsum() - parts)[sentences] + places * parts[sentences] // lengths[sentences]]

    def tracer(self) -> Tracer | None:
        return self.adapter.tracer("text")

    def by_unit(self, row: int, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
        made, sums, end = self.text(row, mask), np.zeros(len(mask)), 0
        for unit in np.flatnonzero(mask).tolist():
            written = self.texts[row][slice(*self.inputs.spans(row)[unit])]
            end = made.index(written, end) + len(written)
            sums[unit] = values[end - len(written) : end].sum()
        return sums


class TextBackground(Background):
    """Hidden words are deleted, so these texts only show what the model's outputs are like."""

    def __init__(self, adapter: Adapter, rows: Dataset, settings: Settings, others: OtherColumns) -> None:
        self.adapter, self.settings, self.others = adapter, settings, others
        self.rows, self.blank = replace(rows, source=rows.source.unreported()), ""
        """What the model gets in place of a text with nothing kept."""

    def masker(self, data: Dataset, settings: Settings) -> TextMasker:
        return TextMasker(data, settings, self)

    def own_masker(self) -> TextMasker:
        return self.masker(self.rows, self.settings)

    def try_another_way(self) -> bool:
        notice("The model may have no answer for an empty text, so a text with no word kept is sent as a full stop.")
        self.blank = "."
        return True
