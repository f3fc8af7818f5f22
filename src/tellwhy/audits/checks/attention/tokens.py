"""Texts in another model's own tokens."""

from dataclasses import dataclass

import numpy as np

from tellwhy.core import Inputs, digests
from tellwhy.modalities.text.units import KEY, QUERY, UNIT


@dataclass(eq=False, repr=False)
class TokenInputs(Inputs):
    """A batch has the first three fields of ``modalities.text.units``, with a token's id as its key.

    A token with no characters, such as [CLS], is a boundary, and is marked as a query's word is.
    """

    texts: list[str]
    tokens: list[np.ndarray]
    """For each text, [T, 3] a token's id, and its start and end in characters."""
    read_rows = 128

    def __post_init__(self) -> None:
        self.lengths = np.array([len(tokens) for tokens in self.tokens], np.int64)

    def __len__(self) -> int:
        return len(self.texts)

    def read(self, rows: np.ndarray) -> np.ndarray:
        chosen = [self.tokens[row] for row in rows]
        x = np.zeros((len(rows), max([1, *map(len, chosen)]), KEY + 1), np.int64)
        for fields, tokens in zip(x, chosen, strict=True):
            fields[: len(tokens), [UNIT, QUERY, KEY]] = np.c_[
                1 : len(tokens) + 1, tokens[:, 1] == tokens[:, 2], tokens[:, 0]
            ]
        return x

    def fingerprints(self) -> np.ndarray:
        return digests(tokens.tobytes() for tokens in self.tokens)

    def spell(self, row: int) -> list[str]:
        return [self.texts[row][start:end] for _, start, end in self.tokens[row]]

    def pool(self, row: int, weights: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """[T] weights of tokens to [U] weights of the units at these spans, shared by the characters in common."""
        text = self.texts[row]
        covered = np.zeros(len(text) + 1)
        for start, end in spans:
            covered[start:end] = 1
        density = np.zeros(len(text) + 1)
        for weight, (_, start, end) in zip(weights, self.tokens[row], strict=False):
            density[start:end] += weight * covered[start:end] / max(1.0, covered[start:end].sum())
        total = np.concatenate([[0], density.cumsum()])
        return total[spans[:, 1]] - total[spans[:, 0]]
