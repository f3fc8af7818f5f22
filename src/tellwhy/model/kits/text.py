"""Text's units, networks and training plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.core.network import Network
from tellwhy.core.objective import Schedule
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.core.words import Sentences, Words
from tellwhy.data.source import Source
from tellwhy.data.text import TextEncoder
from tellwhy.data.text.encoder import count_words
from tellwhy.methods.plan import Plan, epochs_for
from tellwhy.nets.text.contexts import Context, Convolution, Recurrence
from tellwhy.nets.text.embedding import Embedding, LearntVectors, Vectors
from tellwhy.nets.text.lexicon import Lexicon
from tellwhy.nets.text.networks import TextPredictor, TextSelector

if TYPE_CHECKING:
    from tellwhy.model.options import Settings

NETWORKS = ("conv", "lstm", "rcnn", "transformer")
_VOCABULARY = 10_000
_LEAST_TEXTS = 5


class TextKit:
    def __init__(self, encoder: TextEncoder, settings: Settings, modules: dict[str, Any]) -> None:
        self.encoder, self.settings, self.modules = encoder, settings, modules
        self.units = Sentences() if encoder.unit == "sentences" else Words()
        self.network = settings.network or "conv"

    @staticmethod
    def fit_encoder(source: Source, rows: np.ndarray, settings: Settings) -> TextEncoder:
        assert settings.text is not None
        encoder = TextEncoder(column=settings.text, query=settings.query, unit=settings.unit)
        counts = count_words(source, rows, encoder.columns)
        if not counts:
            raise InputError(f"{settings.text!r} is empty in every training row of {source.name}. Check --text.")
        common = tuple(word for word, count in counts.most_common(_VOCABULARY) if count >= _LEAST_TEXTS)
        return encoder.model_copy(update={"vocabulary": common})

    def task(self, outputs: int) -> Task:
        return Task(outputs)

    def embedding(self) -> Embedding:
        """Static word vectors, for methods that bring their own reader."""
        return Embedding(self._vectors(), Lexicon(4))

    def predictor(self, outputs: int) -> Network:
        lexicon = Lexicon(min(outputs, 32))
        return TextPredictor(self.units, self._context(lexicon), lexicon, outputs)

    def selector(self, heads: int) -> Network:
        lexicon = Lexicon(4, cross_fit=self.settings.method not in (None, "realx"))
        return TextSelector(self.units, self._context(lexicon), lexicon, heads)

    def _vectors(self) -> Vectors:
        return LearntVectors(len(self.encoder.vocabulary))

    def _context(self, lexicon: Lexicon) -> Context:
        facts = lexicon.own + lexicon.paired
        if self.network == "conv":
            return Convolution(self._vectors(), facts)
        return Recurrence(self._vectors(), facts, self.network)

    def plan(self, train: Rows) -> Plan:
        words = train.inputs.word_counts[train.index]  # type: ignore[attr-defined]
        batch = int(np.clip(8192 / max(1.0, words.mean()), 8, 64))

        def schedule(steps: int, rate: float) -> Schedule:
            return Schedule(epochs_for(steps, len(train), batch, 2, 30), batch, rate, weight_decay=0.01, patience=3)

        return Plan(schedule(400, 3e-3), schedule(600, 3e-3), schedule(600, 5e-3), schedule(800, 3e-3), "score")
