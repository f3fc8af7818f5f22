"""The networks and training schedules for text."""

from collections import Counter
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from tellwhy.core import InputError, Option, notice
from tellwhy.data.huggingface import location
from tellwhy.data.source import Source
from tellwhy.fitted.base import Network, Rows, Schedule, Task
from tellwhy.fitted.networks.factory import NetworkFactory, Networks
from tellwhy.fitted.networks.text import pretrained, vector_files
from tellwhy.fitted.networks.text.contexts import Context, Convolution, Recurrence
from tellwhy.fitted.networks.text.embedding import Embedding, FrozenTable, LearntVectors, PretrainedVectors, Vectors
from tellwhy.fitted.networks.text.lexicon import MOST_AXES, Lexicon
from tellwhy.fitted.networks.text.readers import TextPredictor, TextSelector
from tellwhy.fitted.networks.text.retrieval import BiEncoder, Rarity, Retrieval
from tellwhy.fitted.networks.text.transformer import Transformer
from tellwhy.fitted.networks.text.units import TensorSentences, TensorWords
from tellwhy.fitted.training.plan import Plan, epochs_for
from tellwhy.modalities.text.encoder import Pretrained, TextEncoder, count_words
from tellwhy.modalities.text.inputs import TextInputs
from tellwhy.modalities.text.modality import TextModality
from tellwhy.options import Settings

NETWORKS = ("conv", "lstm", "rcnn", "transformer")
_VOCABULARY = 10_000
_LEAST_TEXTS = 5


class TextFactory(NetworkFactory):
    default_method = "realx"

    modality: TextModality
    units: TensorWords

    def __init__(self, modality: TextModality, networks: Networks) -> None:
        encoder, settings = modality.encoder, modality.settings
        if role := next((role for role in ("predictor", "selector") if role in networks), None):
            raise InputError(
                f"networks[{role!r}] does not apply to text. Start from your own encoder with {Option('pretrained')}, "
                f"or explain your own model with {Option('teacher')}."
            )
        super().__init__(modality, networks)
        self.units = TensorSentences() if encoder.unit == "sentences" else TensorWords()
        self.network = _network(settings)
        self.ranks = encoder.query is not None

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        assert settings.text is not None
        _network(settings)
        if (settings.query is None) == (settings.task == "retrieval") or settings.query == settings.text:
            raise InputError(
                f"Retrieval needs {Option('task', 'retrieval')}, and two columns: {Option('query')}, and "
                f"{Option('text')} for candidates."
            )
        encoder = TextEncoder(column=settings.text, query=settings.query, unit=settings.unit)
        counts = count_words(source, rows, encoder.columns)
        if not counts:
            raise InputError(
                f"{settings.text!r} is empty in every training row of {source.name}. Check {Option('text')}."
            )
        return cls(TextModality(encoder.model_copy(update=_vocabulary(counts, settings)), settings), {})

    def task(self, outputs: int) -> Task:
        if self.ranks and outputs != 2:
            raise InputError(
                f"Retrieval needs a target of two classes. Name the relevant one with {Option('positive')}."
            )
        return Retrieval(outputs) if self.ranks else Task(outputs)

    def embedding(self) -> Embedding:
        """Static word vectors, for methods that have their own encoder."""
        return Embedding(self._vectors(), Rarity() if self.ranks else Lexicon(Embedding.axes))

    def predictor(self, outputs: int) -> Network:
        if self.ranks:
            dense = 0.02 if self.modality.encoder.pretrained is None else 0.8 if self.network == "transformer" else 0.3
            return BiEncoder(self.units, self._context(), outputs, dense)
        return TextPredictor(self.units, self._context(), Lexicon(min(outputs, MOST_AXES)), outputs)

    def selector(self, heads: int) -> Network:
        return TextSelector(self.units, self._context(), Rarity() if self.ranks else Lexicon(), heads)

    def _context(self) -> Context:
        given = self.modality.encoder.pretrained
        if given is not None and given.marks is not None:
            weights = partial(pretrained.encoder_weights, given.name)
            return Transformer(pretrained.empty_encoder(given), given.marks, weights)
        if self.network == "conv":
            return Convolution(self._vectors())
        return Recurrence(self._vectors(), self.network)

    def _vectors(self) -> Vectors:
        if self.modality.encoder.pretrained is None:
            return LearntVectors(len(self.modality.encoder.vocabulary))
        return PretrainedVectors(self._table, 192 if self.ranks else 64)

    @cached_property
    def _table(self) -> FrozenTable:
        given = self.modality.encoder.pretrained
        assert given is not None
        source = partial(pretrained.embedding_table, given.name)
        if given.tokenizer is None:
            source = partial(vector_files.read_vectors, given.name, self.modality.encoder.vocabulary, given.dim)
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


def _network(settings: Settings) -> str:
    network = settings.network or ("transformer" if settings.pretrained else "conv")
    if network not in NETWORKS:
        raise InputError(f"{Option('network')} is {network!r}. For text, give one of {', '.join(NETWORKS)}.")
    if settings.pretrained and settings.vectors:
        raise InputError(
            f"{Option('pretrained')} and {Option('vectors')} both say where words' vectors come from. Give only one "
            "of them."
        )
    if network == "transformer" and not settings.pretrained:
        raise InputError(
            f"{Option('network', 'transformer')} needs {Option('pretrained')}, such as "
            "sentence-transformers/all-MiniLM-L6-v2."
        )
    if network != "transformer" and settings.pretrained:
        raise InputError(
            f"{Option('pretrained')} is for a transformer. To give {network} pretrained vectors, use "
            f"{Option('vectors')}."
        )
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


FACTORY = TextFactory
