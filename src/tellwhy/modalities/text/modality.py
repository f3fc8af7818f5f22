"""Reading and hiding text."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background
from tellwhy.core import InputError, PathLike, Resampler, notice
from tellwhy.data.dataset import Dataset, cell_codes, row_hashes
from tellwhy.data.readers import implied_options, is_path, stream_source, with_column
from tellwhy.data.source import Source
from tellwhy.data.tables.decoding import read_lines
from tellwhy.modalities.annotations import Agreement, read_spans
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Modality
from tellwhy.modalities.other_columns import OtherColumns
from tellwhy.modalities.text.annotations import span_agreement
from tellwhy.modalities.text.attributions import read_attributions
from tellwhy.modalities.text.encoder import TextEncoder
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.masker import TextBackground
from tellwhy.modalities.text.patterns import TextFinder
from tellwhy.modalities.text.units import Sentences, Words
from tellwhy.options import DirectOptions, FindingOptions, Settings, TextOptions
from tellwhy.options.commands import ExplainOptions


class TextModality(Modality):
    kind, plural, encoder_type = "text", "text", TextEncoder
    options = (*TextOptions.model_fields, "spans")
    finder = TextFinder

    encoder: TextEncoder
    units: Words

    def __init__(self, encoder: TextEncoder, settings: Settings) -> None:
        super().__init__(encoder, settings)
        self.units = Sentences() if encoder.unit == "sentences" else Words()

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return bool(settings.text)

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray:
        return row_hashes(cell_codes(source, filter(None, [settings.text, settings.query])))

    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        column, layout = self.encoder.column, self.settings.layout() | options.layout()
        if isinstance(data, str) and " " in data and not os.path.exists(data):
            raise InputError(f"There is no file at {data[:80]!r}. Check the path, or put a single text in a list.")
        headless = "names" in layout or "header" in layout or column.startswith("column")
        if is_path(data) and Path(data).suffix.lower() == ".txt" and not headless:
            data = _lines_or_table(data, options.column or column, options.encoding)
        for source in stream_source(
            data, self.settings.for_another_file(options.layout()), [options.column or column], rows
        ):
            named = options.column or implied_options(data, source).get("text")
            yield with_column(source, column, source.column(named)) if named else source

    def describe(self) -> str:
        return f"text in the column {self.encoder.column!r}, by {self.encoder.unit}"

    @classmethod
    def background(
        cls,
        adapter: Adapter,
        rows: Dataset,
        settings: Settings,
        options: DirectOptions,
        like: Self | None = None,
        example: Source | None = None,
    ) -> Background:
        if adapter.task == "generation":
            raise InputError("Generated text has no classes or values to work on. Only explain takes such a model.")
        return TextBackground(
            adapter, rows, settings, OtherColumns(settings.text, rows.source, settings, options, adapter)
        )

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return read_attributions(held, label, given, masks)

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        if options.spans is None:
            return None
        inputs, rows = held.inputs, held.positions
        assert isinstance(inputs, TextInputs)
        lengths = (len(inputs.original(row)) for row in rows)
        units, marked = list(map(inputs.spans, rows)), read_spans(held.data.source.take(rows), options.spans, lengths)

        def agreement(masks: np.ndarray, scores: np.ndarray | None, resampler: Resampler) -> tuple[int, dict[str, Any]]:
            figures = span_agreement(masks, scores, units, marked, resampler)
            return figures["rows"], figures

        return agreement


def _lines_or_table(path: PathLike, column: str, encoding: str | None) -> PathLike | list[str]:
    """A file's lines as texts, unless it begins with a header that has ``column``."""
    lines = read_lines(path, encoding)
    if column.casefold() in (name.strip(' "\r') for name in re.split(r"[,;|\t]", ",".join(lines[:20]).casefold())):
        return path
    notice(f"{path} has no column {column!r}, so each of its lines is taken as a text.")
    return [line.removesuffix("\r") for line in lines]


MODALITY = TextModality
