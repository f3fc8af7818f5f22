"""Words, or sentences, as units.

A batch of texts is one int64 array, [B, W, fields], with a row of fields for each word. It is padded with zeros to the
batch's longest text, and is at least one word wide. A query's words come before its candidate's.
"""

from dataclasses import dataclass

from tellwhy.core import Units

UNIT = 0
"""The unit that the word belongs to, from 1. Zero marks padding."""
QUERY = 1
"""One in a query, and zero elsewhere."""
KEY = 2
"""A hash of the word, whatever its case. It is never zero."""
GRAMS = slice(3, 15)
"""Hashes of some of its character n-grams, then zeros."""
PIECES = slice(15, None)
"""Its rows in a table of vectors, each plus one, then zeros. There are as many fields as the batch's words need."""


@dataclass(frozen=True)
class Words(Units):
    """Each word is a unit, so that unit u is word u."""

    noun = "word"
    plural = "words"

    @property
    def count(self) -> None:
        return None


@dataclass(frozen=True)
class Sentences(Words):
    noun = "sentence"
    plural = "sentences"
