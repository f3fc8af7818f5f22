"""What a model remembers of how to read text. It is all JSON, so that loading needs no network and runs no code."""

import unicodedata
import zlib
from collections import Counter
from hashlib import blake2b
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from tellwhy.core import InputError, Option, require, warn
from tellwhy.data.source import Source
from tellwhy.modalities.base import Encoder
from tellwhy.modalities.text import segment
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.units import GRAMS

MOST_WORDS = 50_000
"""In one row. Memory grows with the longest row, and this bounds it."""
MOST_PIECES = 32
"""Of one word, for a pretrained tokenizer. Only addresses and the like have more."""
_GRAMS = GRAMS.stop - GRAMS.start
_APOSTROPHES = str.maketrans("’`", "''")


class Pretrained(BaseModel):
    """The shape of pretrained vectors, or of a pretrained encoder. The weights are with the networks."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    rows: int
    dim: int
    tokenizer: str | None = None
    """A Hugging Face tokenizer's JSON. Without one, row i + 1 is the vector of the vocabulary's word i."""
    config: dict[str, Any] | None = None
    """A contextual encoder's configuration."""
    marks: tuple[int, int, int] | None = None
    """The tokens with which it opens a window, closes one, and hides a word."""


class TextEncoder(Encoder):
    kind: Literal["text"] = "text"
    column: str
    query: str | None = None
    unit: Literal["words", "sentences"] = "words"
    vocabulary: tuple[str, ...] = ()
    """The words that have a vector of their own, in their normal form. The others share row 0."""
    pretrained: Pretrained | None = None

    @property
    def columns(self) -> list[str]:
        return [self.column] if self.query is None else [self.query, self.column]

    def encode(self, source: Source) -> TextInputs:
        texts = {column: strings(source, column) for column in self.columns}
        forms: dict[str, int] = {}
        rows = [self._words(parts, forms) for parts in zip(*texts.values(), strict=True)]
        counts = np.array([len(row) for row in rows], np.int64)
        if counts.max(initial=0) > MOST_WORDS:
            row = int(counts.argmax())
            raise InputError(
                f"{source.where(row)} has {counts[row]:,} words, and a row may have {MOST_WORDS:,}. Split it into "
                f"several rows, and keep them together with {Option('group')}."
            )
        words = np.concatenate([np.zeros((0, 5), np.int32), *rows])
        for column in self.columns:
            empty = [row for row, text in enumerate(texts[column]) if segment.is_empty(text)]
            if empty:
                source.warn(
                    f"{column!r} is empty in {len(empty):,} of {len(source):,} rows (the first is "
                    f"{source.where(empty[0])}). Those rows are kept, and have no evidence there."
                )
        return TextInputs(texts, np.concatenate([[0], counts.cumsum()]), words, self._fields(list(forms)))

    def _words(self, parts: tuple[str, ...], forms: dict[str, int]) -> np.ndarray:
        """One row of ``TextInputs.words``. New words are added to ``forms``."""
        tables, units = [], 0
        for part, text in enumerate(parts):
            spans = segment.words(text)
            table = np.zeros((len(spans), 5), np.int32)
            if spans:
                table[:, 0] = segment.sentences(text, spans) if self.unit == "sentences" else np.arange(len(spans))
                table[:, 0] += units + 1
                table[:, 1] = part < len(parts) - 1
                table[:, 2] = [forms.setdefault(text[start:end], len(forms) + 1) for start, end in spans]
                table[:, 3:] = spans
                units = table[-1, 0]
            tables.append(table)
        return np.concatenate(tables)

    def _fields(self, forms: list[str]) -> np.ndarray:
        """``TextInputs.forms``."""
        forms = [form.encode(errors="replace").decode() for form in forms]
        normals = [normal(form) for form in forms]
        pieces = self._pieces(forms, normals)
        fields = np.zeros((len(forms) + 1, 1 + _GRAMS + max(map(len, pieces), default=1)), np.int64)
        for row, word, own in zip(fields[1:], normals, pieces, strict=True):
            grams = [zlib.crc32(gram.encode()) + 1 for gram in _grams(word)]
            row[0] = int.from_bytes(blake2b(word.encode(), digest_size=7).digest(), "big") + 1
            row[1 : 1 + len(grams)] = grams
            row[1 + _GRAMS : 1 + _GRAMS + len(own)] = [piece + 1 for piece in own]
        return fields

    def _pieces(self, forms: list[str], normals: list[str]) -> list[list[int]]:
        if self.pretrained is None or self.pretrained.tokenizer is None:
            rows = {word: row for row, word in enumerate(self.vocabulary, 1)}
            return [[rows.get(word, 0)] for word in normals]
        tokenizer = require("tokenizers", "text").Tokenizer.from_str(self.pretrained.tokenizer)
        # Each word is split alone, so that its pieces say nothing of its neighbours, which may be hidden.
        pieces = [
            split.ids for split in tokenizer.encode_batch([" " + form for form in forms], add_special_tokens=False)
        ]
        if long := [form for form, own in zip(forms, pieces, strict=True) if len(own) > MOST_PIECES]:
            warn(
                f"{len(long):,} distinct words, such as {long[0][:40]!r}, have more than {MOST_PIECES} pieces. "
                f"{self.pretrained.name} reads the first {MOST_PIECES} of each."
            )
        unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>") or 0
        return [own[:MOST_PIECES] or [unknown] for own in pieces]


def strings(source: Source, column: str) -> list[str]:
    """A column as text. A missing cell is an empty text."""
    cells = source.column(column).tolist()
    for row, cell in enumerate(cells):
        if isinstance(cell, bytes) or not pd.api.types.is_scalar(cell):
            raise InputError(
                f"{source.where(row)}: {column!r} holds a {type(cell).__name__}, not text. Give each row a string."
            )
    return [cell if isinstance(cell, str) else "" if pd.isna(cell) else str(cell) for cell in cells]


def normal(word: str) -> str:
    """The form under which a word is looked up: one case, one way to write an accent, one apostrophe."""
    return unicodedata.normalize("NFKC", word).casefold().translate(_APOSTROPHES)


def count_words(source: Source, rows: np.ndarray, columns: list[str]) -> Counter[str]:
    """How many of the distinct texts in these rows have each word."""
    counts: Counter[str] = Counter()
    for column in columns:
        texts = strings(source, column)
        for text in dict.fromkeys(texts[row] for row in rows):
            counts.update({text[start:end] for start, end in segment.words(text)})
    merged: Counter[str] = Counter()
    for form, count in sorted(counts.items()):
        merged[normal(form.encode(errors="replace").decode())] += count
    return merged


def _grams(word: str) -> list[str]:
    """Some of a word's beginnings and its runs of four characters, which it shares with its inflections and typos."""
    marked = f"<{word[:40]}>"
    beginnings = [marked[:size] for size in (5, 6, 7) if size < len(marked)]
    runs = [marked[start : start + 4] for start in range(len(marked) - 3)] if len(word) > 2 else []
    return list(dict.fromkeys(beginnings + runs))[:_GRAMS]
