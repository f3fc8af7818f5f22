"""Other people's evidence about texts: marked spans, and scores or masks from any explainer, laid onto our units."""

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option, notice
from tellwhy.data.tables.limits import parse_json
from tellwhy.modalities.annotations import brief, checked_span, is_list
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.text.inputs import TextInputs

SCORE_KEYS = ("effect", "score", "weight")
"""Where an entry of evidence may hold its score. The first of these in the first entry is used throughout."""


def read_attributions(held: HeldOut, label: str, given: Any, masks: bool) -> np.ndarray:
    """[held-out rows, most units]. As masks, every unit that a listed span touches is kept, whatever its score.

    ``given`` is a .jsonl file as ``explain`` writes it, a list of such records, a list of arrays with one number for
    each unit, or a ``shap.Explanation`` of texts.

    A span's score is shared among the units that it overlaps, by characters. So the pieces of a word add up, and a
    row's total is kept. A unit that no span touches scores zero.
    """
    assert isinstance(held.inputs, TextInputs)
    reader = _Reader(given, held.inputs, held.target.name, scored=not masks)
    rows = list(map(reader.row, held.rows(label, len(reader.rows)).tolist(), held.positions.tolist()))
    if reader.outside:
        notice(
            f"{reader.outside:,} pieces in {reader.name} touch no word, such as spaces and end marks. They are unused."
        )
    table = np.zeros((len(rows), max([1, *map(len, rows)])), np.float32)
    for line, values in zip(table, rows, strict=True):
        line[: len(values)] = values > 0 if masks else values
    return table


class _Reader:
    def __init__(self, given: Any, inputs: TextInputs, target: str, scored: bool) -> None:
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

    def row(self, place: int, row: int) -> np.ndarray:
        where = f"{self.name}, row {place}" if self.lines is None else f"{self.name}, line {self.lines[place]}"
        item, words, text = self.rows[place], self.inputs.spans(row), self.inputs.original(row)
        if not isinstance(text, str):
            raise InputError(
                f"Cannot lay {self.name} on pairs of texts. Leave them out, or leave out {Option('query')}."
            )
        if self.from_shap:
            tokens, numbers = item
            values = self._pool(words, _locate(tokens, text, where), _numbers(numbers, len(tokens), "tokens", where))
        elif isinstance(item, Mapping):
            if item.get("row", place) not in (place, row):
                raise InputError(f"{where} is for row {brief(item['row'])}, not row {row}. Keep the data's order.")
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
                raise InputError(f"{where} explains {brief(list(nested))}. Name one of them with {Option('target')}.")
            record = nested[self.target]
        evidence = record.get("evidence")
        if not isinstance(evidence, list | tuple) or not all(isinstance(e, Mapping) and "span" in e for e in evidence):
            raise InputError(f'{where} needs "evidence": a list of objects, each with a "span" of [start, end].')
        spans = [checked_span(entry["span"], len(text), where) for entry in evidence]
        for entry, (start, end) in zip(evidence, spans, strict=True):
            if "unit" in entry and str(entry["unit"]).strip() != text[start:end].strip():
                raise InputError(
                    f"{where} has {brief(entry['unit'])} at [{start}, {end}], where the text has "
                    f"{brief(text[start:end])}. Keep the data's order, and count spans in characters."
                )
        return spans, [self._score(entry, where) if self.scored else 1.0 for entry in evidence]

    def _score(self, entry: Mapping[str, Any], where: str) -> float:
        self.key = self.key or next((key for key in SCORE_KEYS if key in entry), None)
        if self.key is None:
            raise InputError(
                f"{where} has evidence with no effect, score or weight. Give the file to {Option('masks')}."
            )
        value = entry.get(self.key)
        if isinstance(value, bool) or not isinstance(value, Real) or not -1e300 < value < 1e300:  # type: ignore[operator]
            raise InputError(f'{where} has {brief(value)} as its "{self.key}". Give every entry a finite number.')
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
        data: Any = given.data if is_list(given.data) else [None]
        if not all(is_list(tokens) and all(isinstance(token, str) for token in tokens) for tokens in data):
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
            records = {
                number: parse_json(line, f"{path}, line {number}")
                for number, line in enumerate(file, 1)
                if line.strip()
            }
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
                f"{where} has the token {brief(token)} where the text goes on with {brief(text[last[1] :])}. "
                "Explain the same texts in the same order, with a tokeniser that gives offsets."
            )
    if _has_words(text[last[1] :]):
        raise InputError(f"{where} has no tokens for {brief(text[last[1] :])}. Explain each text whole.")
    return spans


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _numbers(item: Any, count: int, plural: str, where: str) -> np.ndarray:
    try:
        values = np.asarray(item, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{where} is {brief(item)}. Give a list of numbers, or a record with evidence.") from None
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
