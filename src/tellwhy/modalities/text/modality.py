"""What text gives to every method and command."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from tellwhy.core import InputError, Inputs, MaskSet, Network, PathLike, Resampler, Rows, Schedule, Task, cut, notice
from tellwhy.data.dataset import Dataset, cell_codes, row_hashes
from tellwhy.data.huggingface import location
from tellwhy.data.readers import implied_options, is_path, stream_source, with_column
from tellwhy.data.source import Source
from tellwhy.data.tables.decoding import read_lines
from tellwhy.modalities.annotations import read_spans
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Agreement, Modality, Networks
from tellwhy.modalities.fill_ins import FillIns
from tellwhy.modalities.text import pretrained, vector_files
from tellwhy.modalities.text.annotations import span_agreement
from tellwhy.modalities.text.attributions import read_attributions
from tellwhy.modalities.text.encoder import Pretrained, TextEncoder, count_words, strings
from tellwhy.modalities.text.fill_ins import TextFillIns
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.networks.contexts import Context, Convolution, Recurrence
from tellwhy.modalities.text.networks.embedding import Embedding, FrozenTable, LearntVectors, PretrainedVectors, Vectors
from tellwhy.modalities.text.networks.lexicon import MOST_AXES, Lexicon
from tellwhy.modalities.text.networks.readers import TextPredictor, TextSelector
from tellwhy.modalities.text.networks.transformer import Transformer
from tellwhy.modalities.text.patterns import TextFinder
from tellwhy.modalities.text.retrieval import BiEncoder, Rarity, Retrieval
from tellwhy.modalities.text.units import Sentences, Words
from tellwhy.options import DirectOptions, FindingOptions, Settings, TextOptions
from tellwhy.options.commands import ExplainOptions
from tellwhy.teachers.base import Teacher
from tellwhy.training.plan import Plan, epochs_for

NETWORKS = ("conv", "lstm", "rcnn", "transformer")
_VOCABULARY = 10_000
_LEAST_TEXTS = 5


class TextModality(Modality):
    kind, plural, default_method, encoder_type = "text", "text", "realx", TextEncoder
    options = (*TextOptions.model_fields, "spans")
    finder = TextFinder

    encoder: TextEncoder
    units: Words

    def __init__(self, encoder: TextEncoder, settings: Settings, networks: Networks) -> None:
        if role := next((role for role in ("predictor", "selector") if role in networks), None):
            raise InputError(
                f"networks[{role!r}] does not apply to text. Start from your own encoder with pretrained=FOLDER, "
                "or explain your own model with teacher=."
            )
        super().__init__(encoder, settings, networks)
        self.units = Sentences() if encoder.unit == "sentences" else Words()
        self.network = _network(settings)
        self.ranks = encoder.query is not None

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return bool(settings.text)

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        assert settings.text is not None
        _network(settings)
        if (settings.query is None) == (settings.task == "retrieval") or settings.query == settings.text:
            raise InputError("Retrieval needs --task retrieval, and two columns: --query, and --text for candidates.")
        encoder = TextEncoder(column=settings.text, query=settings.query, unit=settings.unit)
        counts = count_words(source, rows, encoder.columns)
        if not counts:
            raise InputError(f"{settings.text!r} is empty in every training row of {source.name}. Check --text.")
        return cls(encoder.model_copy(update=_vocabulary(counts, settings)), settings, {})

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

    def task(self, outputs: int) -> Task:
        if self.ranks and outputs != 2:
            raise InputError("Retrieval needs a target of two classes. Name the relevant one with --positive.")
        return Retrieval(outputs) if self.ranks else Task(outputs)

    def embedding(self) -> Embedding:
        """Static word vectors, for methods that bring their own reader."""
        return Embedding(self._vectors(), Rarity() if self.ranks else Lexicon(Embedding.axes))

    def predictor(self, outputs: int) -> Network:
        if self.ranks:
            dense = 0.02 if self.encoder.pretrained is None else 0.8 if self.network == "transformer" else 0.3
            return BiEncoder(self.units, self._context(), outputs, dense)
        return TextPredictor(self.units, self._context(), Lexicon(min(outputs, MOST_AXES)), outputs)

    def selector(self, heads: int) -> Network:
        return TextSelector(self.units, self._context(), Rarity() if self.ranks else Lexicon(), heads)

    def _context(self) -> Context:
        given = self.encoder.pretrained
        if given is not None and given.marks is not None:
            weights = partial(pretrained.encoder_weights, given.name)
            return Transformer(pretrained.empty_encoder(given), given.marks, weights)
        if self.network == "conv":
            return Convolution(self._vectors())
        return Recurrence(self._vectors(), self.network)

    def _vectors(self) -> Vectors:
        if self.encoder.pretrained is None:
            return LearntVectors(len(self.encoder.vocabulary))
        return PretrainedVectors(self._table, 192 if self.ranks else 64)

    @cached_property
    def _table(self) -> FrozenTable:
        given = self.encoder.pretrained
        assert given is not None
        source = partial(pretrained.embedding_table, given.name)
        if given.tokenizer is None:
            source = partial(vector_files.read_vectors, given.name, self.encoder.vocabulary, given.dim)
        return FrozenTable(given.rows, given.dim, source)

    def plan(self, train: Rows) -> Plan:
        assert isinstance(train.inputs, TextInputs)
        words = train.inputs.word_counts[train.index].mean()
        large = self.network == "transformer"
        batch = int(np.clip((2048 if large else 8192) / max(1.0, words), 4, 32 if large else 64))

        def schedule(steps: int, lr: float) -> Schedule:
            epochs = epochs_for(
                steps // 2 if self.ranks else steps, len(train), batch, 1 if large else 2, 4 if large else 20
            )
            return Schedule(epochs, batch, lr, 0.01, patience=3, bf16=large, whole_groups=self.ranks)

        if large:
            return Plan(schedule(400, 4e-3), schedule(400, 3e-3), schedule(250, 3e-3), schedule(400, 2e-3), "score")
        return Plan(schedule(250, 3e-3), schedule(400, 3e-3), schedule(400, 5e-3), schedule(800, 3e-3), "score")

    def teacher_batches(self, teacher: Teacher, data: Dataset, inputs: Inputs) -> Iterator[object]:
        for rows in cut(np.arange(len(data)), min(256, inputs.read_rows), None):
            yield [inputs.original(row) for row in rows.tolist()]

    @classmethod
    def fill_ins(
        cls, teacher: Teacher, background: Dataset, settings: Settings, options: DirectOptions, like: Self | None = None
    ) -> Callable[[Dataset], FillIns]:
        encoder = TextEncoder(column=str(settings.text), query=settings.query, unit=settings.unit)
        units = Sentences() if encoder.unit == "sentences" else Words()
        others = strings(background.source, encoder.column)
        return lambda data: TextFillIns(encoder.encode(data.source), units, others)

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return read_attributions(held, label, given, masks)

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        if options.spans is None:
            return None
        inputs, rows = held.inputs, held.positions
        assert isinstance(inputs, TextInputs)
        lengths = (len(inputs.original(row)) for row in rows)
        units, marked = list(map(inputs.spans, rows)), read_spans(held.data.source.take(rows), options.spans, lengths)

        def agreement(evidence: MaskSet, resampler: Resampler) -> tuple[int, dict[str, Any]]:
            figures = span_agreement(*evidence, units, marked, resampler)
            return figures["rows"], figures

        return agreement


def _lines_or_table(path: PathLike, column: str, encoding: str | None) -> PathLike | list[str]:
    """A file's lines as texts, unless it begins with a header that has ``column``."""
    lines = read_lines(path, encoding)
    if column.casefold() in (name.strip(' "\r') for name in re.split(r"[,;|\t]", ",".join(lines[:20]).casefold())):
        return path
    notice(f"{path} has no column {column!r}, so each of its lines is taken as a text.")
    return [line.removesuffix("\r") for line in lines]


def _network(settings: Settings) -> str:
    network = settings.network or ("transformer" if settings.pretrained else "conv")
    if network not in NETWORKS:
        raise InputError(f"--network is {network!r}. For text, give one of {', '.join(NETWORKS)}.")
    if settings.pretrained and settings.vectors:
        raise InputError("--pretrained and --vectors both say where words' vectors come from. Give only one of them.")
    if network == "transformer" and not settings.pretrained:
        raise InputError("--network transformer needs --pretrained, such as sentence-transformers/all-MiniLM-L6-v2.")
    if network != "transformer" and settings.pretrained:
        raise InputError(f"--pretrained is for a transformer. To give {network} pretrained vectors, use --vectors.")
    return network


def _vocabulary(counts: Counter[str], settings: Settings) -> dict[str, Any]:
    """The encoder's fields that say where each word's vector is."""
    if settings.pretrained:
        return {"pretrained": pretrained.describe_encoder(settings.pretrained)}
    if not settings.vectors:
        return {"vocabulary": tuple(word for word, count in counts.most_common(_VOCABULARY) if count >= _LEAST_TEXTS)}
    if not vector_files.is_vector_file(settings.vectors):
        return {"pretrained": pretrained.describe_table(settings.vectors)}
    words, dim = vector_files.choose_words(settings.vectors, counts)
    covered = sum(counts[word] for word in words) / counts.total()
    if not covered:
        raise InputError(f"{settings.vectors} has none of the training rows' words. Give vectors for their language.")
    notice(f"{settings.vectors} has vectors for {covered:.0%} of the training rows' words.")
    shape = Pretrained(name=location(settings.vectors), rows=len(words) + 1, dim=dim)
    return {"vocabulary": words, "pretrained": shape}


MODALITY = TextModality
