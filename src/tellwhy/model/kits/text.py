"""Text's units, networks and training plan."""

from __future__ import annotations

from collections import Counter
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.core.network import Network
from tellwhy.core.notices import notice
from tellwhy.core.objective import Schedule
from tellwhy.core.retrieval import Retrieval
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.core.words import Sentences, Words
from tellwhy.data.source import Source
from tellwhy.data.text import TextEncoder, pretrained, vector_files
from tellwhy.data.text.encoder import Pretrained, count_words
from tellwhy.nets.text.contexts import Context, Convolution, Recurrence
from tellwhy.nets.text.embedding import Embedding, FrozenTable, LearntVectors, PretrainedVectors, Vectors
from tellwhy.nets.text.lexicon import MOST_AXES, Lexicon
from tellwhy.nets.text.networks import TextPredictor, TextSelector
from tellwhy.nets.text.retrieval import BiEncoder, Rarity
from tellwhy.nets.text.transformer import Transformer
from tellwhy.training.plan import Plan, epochs_for

if TYPE_CHECKING:
    from tellwhy.options import Settings

NETWORKS = ("conv", "lstm", "rcnn", "transformer")
_VOCABULARY = 10_000
_LEAST_TEXTS = 5


class TextKit:
    def __init__(self, encoder: TextEncoder, settings: Settings, modules: dict[str, Any]) -> None:
        if role := next((role for role in ("predictor", "selector") if role in modules), None):
            raise InputError(
                f"networks[{role!r}] does not apply to text. Start from your own encoder with pretrained=FOLDER, "
                "or explain your own model with teacher=."
            )
        self.encoder, self.settings = encoder, settings
        self.units = Sentences() if encoder.unit == "sentences" else Words()
        self.network = _network(settings)
        self.ranks = encoder.query is not None

    @staticmethod
    def fit_encoder(source: Source, rows: np.ndarray, settings: Settings) -> TextEncoder:
        """``rows`` are the training rows."""
        assert settings.text is not None
        _network(settings)
        if (settings.query is None) == (settings.task == "retrieval") or settings.query == settings.text:
            raise InputError("Retrieval needs --task retrieval, and two columns: --query, and --text for candidates.")
        encoder = TextEncoder(column=settings.text, query=settings.query, unit=settings.unit)
        counts = count_words(source, rows, encoder.columns)
        if not counts:
            raise InputError(f"{settings.text!r} is empty in every training row of {source.name}. Check --text.")
        return encoder.model_copy(update=_vocabulary(counts, settings))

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
        words = train.inputs.word_counts[train.index].mean()  # type: ignore[attr-defined]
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
    shape = Pretrained(name=pretrained.location(settings.vectors), rows=len(words) + 1, dim=dim)
    return {"vocabulary": words, "pretrained": shape}
