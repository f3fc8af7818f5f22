"""Other people's evidence about texts: marked spans, and scores or masks from any explainer, laid onto our units."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice

if TYPE_CHECKING:
    from tellwhy.data.source import Source
    from tellwhy.modalities.text.inputs import TextInputs

SCORE_KEYS = ("effect", "score", "weight")
"""Where an entry of evidence may hold its score. The first of these in the first entry is used throughout."""


def read_spans(source: Source, column: str, texts: Sequence[str]) -> list[np.ndarray | None]:
    """Each row's [count, 2] half-open character spans, from a column of JSON lists. A blank cell gives None."""
    cells = source.column(column)
    found: list[np.ndarray | None] = []
    for row, (cell, blank, text) in enumerate(zip(cells, cells.isna(), texts, strict=True)):
        if blank or (isinstance(cell, str) and not cell.strip()):
            found.append(None)
            continue
        where = f"{source.where(row)}, column {column!r}"
        spans = _parsed(cell) if isinstance(cell, str) else cell
        if not _is_list(spans):
            raise InputError(f"{where} holds {_brief(cell)}. Give a list of [start, end] pairs, such as [[0, 4]].")
        found.append(np.array([_span(span, text, where) for span in spans], np.int64).reshape(-1, 2))
    return found


def read_word_scores(
    given: Any, inputs: TextInputs, held: np.ndarray, covers: Sequence[np.ndarray] = (), target: str | None = None
) -> np.ndarray:
    """[len(held), most units] scores for the rows of ``inputs`` at the positions ``held``.

    ``given`` is a .jsonl file as ``explain`` writes it, a list of such records, a list of arrays with one number for
    each unit, or a ``shap.Explanation`` of texts. It has every row of ``inputs``, or the rows ``held``, or the rows of
    one of ``covers``: larger sets that hold ``held``, such as the test split before some rows were left out,
    where -1 marks a row to pass over. ``target`` picks from records that nest several.

    A span's score is shared among the units that it overlaps, by characters. So the pieces of a word add up, and a
    row's total is kept. A unit that no span touches scores zero.
    """
    return _Reader(given, inputs, target, scored=True).read(held, covers)


def read_word_masks(
    given: Any, inputs: TextInputs, held: np.ndarray, covers: Sequence[np.ndarray] = (), target: str | None = None
) -> np.ndarray:
    """As ``read_word_scores``, in zeros and ones. Every unit that a listed span touches is kept, whatever its score."""
    return (_Reader(given, inputs, target, scored=False).read(held, covers) > 0).astype(np.float32)


class _Reader:
    def __init__(self, given: Any, inputs: TextInputs, target: str | None, scored: bool) -> None:
        self.inputs, self.target, self.scored = inputs, target, scored
        self.name = "the scores" if scored else "the masks"
        self.lines: list[int] | None = None
        self.key: str | None = None
        self.outside = 0
        self.from_shap = all(hasattr(given, part) for part in ("values", "base_values", "data"))
        if isinstance(given, str | os.PathLike):
            self.name = Path(given).name
            self.lines, self.rows = _json_lines(Path(given))
        elif self.from_shap:
            self.rows = self._shap_rows(given)
        elif isinstance(given, Mapping) or not hasattr(given, "__iter__"):
            raise InputError(f"Cannot read {self.name} from a {type(given).__name__}. Give a .jsonl file, or a list.")
        else:
            self.rows = list(given)

    def read(self, held: np.ndarray, covers: Sequence[np.ndarray]) -> np.ndarray:
        choices = [np.arange(len(self.inputs)), held, *covers]
        covered = next((rows for rows in choices if len(rows) == len(self.rows)), None)
        if covered is None:
            raise InputError(
                f"There are {len(self.rows):,} rows in {self.name}. Give one for each of the data's "
                f"{len(self.inputs):,} rows, or for each of its {len(choices[-1]):,} held-out rows, in order."
            )
        values = {int(row): self._row(place, int(row)) for place, row in enumerate(covered) if row >= 0}
        if self.outside:
            notice(
                f"{self.outside:,} pieces in {self.name} touch no word, such as spaces and end marks. They are unused."
            )
        table = np.zeros((len(held), max([1, *(len(values[row]) for row in held)])), np.float32)
        for place, row in enumerate(held):
            table[place, : len(values[row])] = values[row]
        return table

    def _row(self, place: int, row: int) -> np.ndarray:
        where = f"{self.name}, row {place}" if self.lines is None else f"{self.name}, line {self.lines[place]}"
        item, words, text = self.rows[place], self.inputs.spans(row), self.inputs.original(row)
        if not isinstance(text, str):
            raise InputError(f"Cannot lay {self.name} on pairs of texts. Leave them out, or leave out --query.")
        if self.from_shap:
            tokens, numbers = item
            values = self._pool(words, _locate(tokens, text, where), _numbers(numbers, len(tokens), "tokens", where))
        elif isinstance(item, Mapping):
            if item.get("row", place) not in (place, row):
                raise InputError(f"{where} is for row {_brief(item['row'])}, not row {row}. Keep the data's order.")
            values = self._pool(words, *self._entries(item, text, where))
        else:
            values = _numbers(item, len(words), "words", where)
            if not self.scored and not np.isin(values, (0, 1)).all():
                raise InputError(f"{where} has values other than 0 and 1. Give it as scores, not as masks.")
        if np.abs(values).max(initial=0) > np.finfo(np.float32).max:
            raise InputError(f"{where} has a score too large to use. Scale the scores down.")
        return values

    def _entries(self, record: Mapping[str, Any], text: str, where: str) -> tuple[list[tuple[int, int]], list[float]]:
        if isinstance(nested := record.get("targets"), Mapping):
            if not isinstance(nested.get(self.target), Mapping):
                raise InputError(f"{where} explains {_brief(list(nested))}. Name one of them with --target.")
            record = nested[self.target]
        evidence = record.get("evidence")
        if not isinstance(evidence, list | tuple) or not all(isinstance(e, Mapping) and "span" in e for e in evidence):
            raise InputError(f'{where} needs "evidence": a list of objects, each with a "span" of [start, end].')
        spans = [_span(entry["span"], text, where) for entry in evidence]
        for entry, (start, end) in zip(evidence, spans, strict=True):
            if "unit" in entry and str(entry["unit"]).strip() != text[start:end].strip():
                raise InputError(
                    f"{where} has {_brief(entry['unit'])} at [{start}, {end}], where the text has "
                    f"{_brief(text[start:end])}. Keep the data's order, and count spans in characters."
                )
        return spans, [self._score(entry, where) if self.scored else 1.0 for entry in evidence]

    def _score(self, entry: Mapping[str, Any], where: str) -> float:
        self.key = self.key or next((key for key in SCORE_KEYS if key in entry), None)
        if self.key is None:
            raise InputError(f'{where} has evidence with no "effect", "score" or "weight". Give the file to --masks.')
        value = entry.get(self.key)
        if isinstance(value, bool) or not isinstance(value, Real) or not -1e300 < value < 1e300:  # type: ignore[operator]
            raise InputError(f'{where} has {_brief(value)} as its "{self.key}". Give every entry a finite number.')
        return float(value)

    def _pool(
        self, words: np.ndarray, spans: list[tuple[int, int]], scores: Sequence[float] | np.ndarray
    ) -> np.ndarray:
        pooled = np.zeros(len(words))
        for (start, end), score in zip(spans, scores, strict=True):
            touched = slice(words[:, 1].searchsorted(start, "right"), words[:, 0].searchsorted(end))
            shared = np.minimum(words[touched, 1], end) - np.maximum(words[touched, 0], start)
            if shared.sum() > 0:
                pooled[touched] += score * shared / shared.sum()
            elif score:
                self.outside += 1
        return pooled

    def _shap_rows(self, given: Any) -> list[Any]:
        """Tokens and values. Of one column for each class, take the class that the explained model itself predicts."""
        if not self.scored:
            raise InputError("A shap.Explanation holds scores. Give it as scores, not as masks.")
        data: Any = given.data if _is_list(given.data) else [None]
        if not all(_is_list(tokens) and all(isinstance(token, str) for token in tokens) for tokens in data):
            raise InputError("The shap.Explanation is not of a list of texts. Make it with a shap.maskers.Text masker.")
        rows, by_class = [], False
        for row, tokens in enumerate(data):
            values = np.asarray(given.values[row], float)
            if values.ndim == 2 and values.shape[1] > 1:
                if given.base_values is None:
                    raise InputError("The shap.Explanation has several classes and no base values. Choose one class.")
                by_class = True
                values = values[:, (np.asarray(given.base_values[row], float) + values.sum(0)).argmax()]
            rows.append((tokens, values.ravel()))
        if by_class:
            notice("The SHAP values are by class. Each row's are those of the class that the explained model predicts.")
        return rows


def _json_lines(path: Path) -> tuple[list[int], list[Any]]:
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"{path} is not a .jsonl file. For text, give JSON Lines as `tellwhy explain` writes them.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            records = {number: _parsed(line) for number, line in enumerate(file, 1) if line.strip()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for number, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{path.name}, line {number} is not a JSON object. Give one object on each line.")
    return list(records), list(records.values())


def _locate(tokens: Sequence[str], text: str, where: str) -> list[tuple[int, int]]:
    """Find tokens in order. A tokeniser may drop spaces and punctuation, or repeat a character cut into bytes."""
    spans, last = [], (0, 0)
    for token in (token.strip() for token in tokens):
        start = text.find(token, last[1])
        if start >= 0 and not _has_words(text[last[1] : start]):
            last = start, start + len(token)
            spans.append(last)
        elif last[1] and text.startswith(token, last[1] - 1):
            last = last[1] - 1, last[1] - 1 + len(token)
            spans.append(last)
        else:
            raise InputError(
                f"{where} has the token {_brief(token)} where the text goes on with {_brief(text[last[1] :])}. "
                "Explain the same texts in the same order, with a tokeniser that gives offsets."
            )
    if _has_words(text[last[1] :]):
        raise InputError(f"{where} has no tokens for {_brief(text[last[1] :])}. Explain each text whole.")
    return spans


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _numbers(item: Any, count: int, plural: str, where: str) -> np.ndarray:
    try:
        values = np.asarray(item, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{where} is {_brief(item)}. Give a list of numbers, or a record with evidence.") from None
    if values.ndim == 2:
        raise InputError(
            f"{where} has {values.shape[1]} columns. Give your model's predicted class, never the true one."
        )
    if values.shape != (count,):
        raise InputError(
            f"{where} has {values.size} numbers for {count} {plural}. "
            'For another tokenisation, give records whose "evidence" has a "span" and a "score" for each token.'
        )
    if not np.isfinite(values).all():
        raise InputError(f"{where} has a NaN or an infinite value. Give finite numbers.")
    return values


def _span(given: Any, text: str, where: str) -> tuple[int, int]:
    if not (
        _is_list(given) and len(given) == 2 and all(isinstance(n, Integral) and type(n) is not bool for n in given)
    ):
        raise InputError(f"{where} has the span {_brief(given)}. A span is two whole numbers, [start, end].")
    start, end = map(int, given)
    if not 0 <= start < end <= len(text):
        raise InputError(
            f"{where} has the span {_brief([start, end])}, in a text of {len(text)} characters. "
            "Count characters from 0, with the end after the start and not included."
        )
    return start, end


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _brief(value: Any) -> str:
    shown = " ".join(repr(value).split())
    return shown if len(shown) <= 50 else shown[:47] + "..."
