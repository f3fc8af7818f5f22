"""Prompts for a language model, with some sentences of their context deleted. The rest of a prompt never changes."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tellwhy.adapters.base import Adapter, Continuation
from tellwhy.adapters.masker import Background, Effort, Masker
from tellwhy.core import InputError, Option, notice
from tellwhy.data.dataset import Dataset
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import listed, objects
from tellwhy.modalities.text.encoder import TextEncoder, strings
from tellwhy.modalities.text.hiding import keeping
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.units import Sentences
from tellwhy.options import DirectOptions, Settings

GENERATED, SCORED = -1, -2
"""As background rows: whether the model writes an answer, or gives the log-probability of the one it wrote."""
_BETWEEN_PASSAGES = "\n\n"
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}\s\"':][^{}\"':\n]*)\}")
"""A column's name in braces, or a doubled brace. JSON in a prompt is neither."""
_QUESTIONS = "question", "query"
_EFFORT = Effort(calls=24, search=1, check=1, effects=0, together=1, audited=0)
_CALLS_WITH_SCORES = 120


class Claim(NamedTuple):
    """A sentence of an answer."""

    row: int
    begun: str
    """All that comes before it."""
    text: str
    """With the space before it."""


def _passages(cell: Any) -> list[str] | None:
    """A file holds a list as JSON, or as pandas writes it."""
    for parse in json.loads, ast.literal_eval:
        if isinstance(cell, str) and cell.startswith("["):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(cell)
    is_list = isinstance(cell, list | tuple | np.ndarray) and all(isinstance(one, str) for one in cell)
    return list(cell) if is_list else None


class PromptMasker(Masker):
    """With ``claims``, each row stands for one of them, in their order."""

    hiding, units = "deleted", Sentences()
    fills = for_checks = ("deleted",)

    inputs: TextInputs

    def __init__(self, data: Dataset, prompts: "Prompts", claims: list[Claim] | None = None) -> None:
        self.data, self.prompts, self.claims, self.adapter = data, prompts, claims, prompts.adapter
        self.effort = replace(_EFFORT, calls=_CALLS_WITH_SCORES) if self.adapter.scores_answers else _EFFORT
        source, column = data.source, prompts.column
        self.passages = list(map(_passages, cells := source.column(column).tolist()))
        joined = [
            cell if some is None else _BETWEEN_PASSAGES.join(some)
            for cell, some in zip(cells, self.passages, strict=True)
        ]
        if wrong := [row for row, cell in enumerate(joined) if isinstance(cell, list | tuple | np.ndarray)]:
            raise InputError(
                f"{data.where(wrong[0])}: {column!r} is a list, and not of texts. Give each passage as a string."
            )
        source = replace(source, frame=source.frame.assign(**{column: objects(joined)}))
        self.inputs = TextEncoder(column=column, unit="sentences").encode(source)
        (self.texts,) = self.inputs.texts.values()
        self.cells = {name: strings(source, name) for name in prompts.others}

    def count(self, row: int) -> int:
        return len(self.inputs.spans(row))

    def is_whole(self, mask: np.ndarray, background_row: int) -> bool:
        return background_row != SCORED and bool(mask.all())

    def around(self, row: int) -> tuple[str, str]:
        """The prompt before the context, and after it."""

        def filled(field: re.Match[str]) -> str:
            return self.cells[field[1]][row] if field[1] else field[0][0]

        before, after = (_FIELD.sub(filled, part) for part in self.prompts.parts)
        return before, after

    def prompt(self, row: int, mask: np.ndarray | None = None) -> str:
        before, after = self.around(row)
        kept = np.ones(self.count(row), bool) if mask is None else mask[: self.count(row)]
        return before + keeping(self.texts[row], self.inputs.spans(row), kept) + after

    def passage_at(self, row: int, start: int) -> int | None:
        """Which of a list's passages has this character of the context."""
        if (passages := self.passages[row]) is None:
            return None
        return int(np.searchsorted(np.cumsum([len(one + _BETWEEN_PASSAGES) for one in passages]), start, "right"))

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[list[Any]]:
        prompts = list(map(self.prompt, rows.tolist(), masks))
        if not self.adapter.scores_answers:
            yield prompts
            return
        for prompt, row, way in zip(prompts, rows.tolist(), background_rows.tolist(), strict=True):
            claim = () if self.claims is None else self.claims[row][1:]
            yield [Continuation(prompt, *claim, is_scored=way == SCORED)]  # type: ignore[misc]


class Prompts(Background):
    """The template, which is settled once. Nothing is taken from other rows."""

    def __init__(self, adapter: Adapter, rows: Dataset, settings: Settings, options: DirectOptions) -> None:
        if settings.text is None:
            raise InputError(f"Name the column of contexts, whose sentences are the evidence, with {Option('text')}.")
        self.adapter, self.column, self.rows = adapter, settings.text, replace(rows, source=rows.source.unreported())
        template = options.prompt or self._usual(rows.source)
        template = template if "\n" in template else template.replace("\\n", "\n")  # As a shell passes it.
        fields = [field for field in _FIELD.finditer(template) if field[1]]
        own = {self.column, *["context"] * (not rows.source.has("context"))}
        if len(places := [field for field in fields if field[1] in own]) != 1:
            raise InputError(f"{Option('prompt')} must have {{{self.column}}} exactly once, where the context goes.")
        self.parts = template[: places[0].start()], template[places[0].end() :]
        self.others = list(dict.fromkeys(field[1] for field in fields if field[1] not in own))
        if missing := [name for name in self.others if not rows.source.has(name)]:
            raise InputError(
                f"{Option('prompt')} has {{{missing[0]}}}, and the columns are {listed(rows.source.names, 12)}. Name "
                "one of those, or double the braces to keep them as text."
            )
        used = {self.column, *self.others, options.answer, *settings.roles()}
        if options.prompt is None and (left := [name for name in rows.source.names if name not in used]):
            notice(f"The prompt does not have {listed(left, 8)}. To add a column, give {Option('prompt')}.")

    def _usual(self, source: Source) -> str:
        question = next((name for name in source.names if name.casefold() in _QUESTIONS and name != self.column), None)
        if question is not None:
            notice(f"The prompt is the context, and then {question!r}. Change it with {Option('prompt')}.")
        return f"{{{self.column}}}" + f"\n\n{{{question}}}" * (question is not None)

    def masker(self, data: Dataset, settings: Settings) -> PromptMasker:
        return PromptMasker(data, self)

    def own_masker(self) -> PromptMasker:
        return PromptMasker(self.rows, self)
