"""Encoded texts. Each distinct word is encoded once, and a text is a run of references to those."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tellwhy.core import Inputs, digests
from tellwhy.modalities.text.units import KEY, PIECES, QUERY, UNIT

_WORDS_PER_READ = 1 << 17


@dataclass(eq=False, repr=False)
class TextInputs(Inputs):
    texts: dict[str, list[str]]
    """The strings of each column: the query's first, where there is one."""
    offsets: np.ndarray
    """[N + 1] row i's words are entries ``offsets[i]`` to ``offsets[i + 1]`` of ``words``."""
    words: np.ndarray
    """[words, 5] a word's unit (from 1), whether it is in the query, its row of ``forms``, its start and end."""
    forms: np.ndarray
    """[1 + distinct words, fields] the fields of ``text.units`` from the key on. Row 0 is padding."""

    def __post_init__(self) -> None:
        self.word_counts = np.diff(self.offsets)
        self.lengths = np.zeros(len(self), np.int64)
        self.lengths[self.word_counts > 0] = self.words[self.offsets[1:][self.word_counts > 0] - 1, UNIT]
        self._pieces = (self.forms[:, PIECES.start - KEY :] > 0).sum(1)
        # Batches are cut by their units, which says too little about memory where a unit is a sentence.
        by_sentence = (self.lengths != self.word_counts).any()
        self.read_rows = int(np.clip(_WORDS_PER_READ // self.word_counts.max(), 1, 512)) if by_sentence else 512

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def read(self, rows: np.ndarray) -> np.ndarray:
        counts = self.word_counts[rows]
        places = np.arange(max(1, counts.max(initial=0)))
        real = places < counts[:, None]
        words = np.zeros((*real.shape, 3), np.int64)
        words[real] = self.words[(self.offsets[rows][:, None] + places)[real], :3]
        fields = PIECES.start - KEY + max(1, self._pieces[words[..., 2]].max(initial=0))
        return np.concatenate([words[..., :KEY], self.forms[words[..., 2], :fields]], -1)

    def fingerprints(self) -> np.ndarray:
        return self._fingerprints

    @cached_property
    def _fingerprints(self) -> np.ndarray:
        return digests("\0".join(row).encode(errors="surrogatepass") for row in zip(*self.texts.values(), strict=True))

    @cached_property
    def _units(self) -> np.ndarray:
        """[units of all rows, 3] start, end, and whether it is in the query."""
        opens = np.diff(self.words[:, UNIT], prepend=0) != 0
        opens[self.offsets[:-1][self.word_counts > 0]] = True
        first, last = self.words[opens], self.words[np.roll(opens, -1)]
        return np.stack([first[:, 3], last[:, 4], first[:, QUERY]], 1).astype(np.int64)

    @cached_property
    def _unit_offsets(self) -> np.ndarray:
        assert self.lengths is not None
        return np.concatenate([[0], self.lengths.cumsum()])

    def spans(self, row: int) -> np.ndarray:
        """[U, 2] each unit's characters in its own column's string."""
        return self._units[self._unit_offsets[row] : self._unit_offsets[row + 1], :2]

    def spell(self, row: int) -> list[str]:
        """A row's words as they are written, whatever its units."""
        texts = [column[row] for column in self.texts.values()]
        words = self.words[self.offsets[row] : self.offsets[row + 1]].tolist()
        return [texts[0 if in_query else -1][start:end] for _, in_query, _, start, end in words]

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        places = self._units[self._unit_offsets[rows] + units]
        names = list(self.texts)
        columns = [names[0] if in_query else names[-1] for in_query in places[:, 2].tolist()]
        entries = zip(columns, rows.tolist(), places.tolist(), strict=True)
        written = [self.texts[column][row][start:end] for column, row, (start, end, _) in entries]
        described = {"unit": np.array(written, object), "span": places[:, :2]}
        return described | ({"column": np.array(columns, object)} if len(names) > 1 else {})

    def original(self, row: int) -> str | dict[str, str]:
        cells = {column: texts[row] for column, texts in self.texts.items()}
        return cells if len(cells) > 1 else next(iter(cells.values()))
