"""A trained translator: it translates, describes itself, and is saved and restored."""

from dataclasses import asdict, dataclass
from typing import Any, Self, Unpack

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import PathLike, warn
from tellwhy.data.tables import keys
from tellwhy.data.tables.cells import counted, objects
from tellwhy.fitted.base import container
from tellwhy.fitted.fingerprints import TrainingRecord, stored_record
from tellwhy.fitted.translation.decoder import Decoder
from tellwhy.fitted.translation.network import Shape, Transformer
from tellwhy.fitted.translation.operations import Translation
from tellwhy.fitted.translation.pieces import UNKNOWN, Pieces
from tellwhy.fitted.translation.reading import Reader
from tellwhy.fitted.translation.translations import Translations
from tellwhy.options import FileOptions, Settings, TranslationExplainOptions
from tellwhy.options.describing import shows_options
from tellwhy.options.keywords import TranslatorKeywords

_READING = {"text", "id", *FileOptions.model_fields}


@dataclass(repr=False, eq=False)
class TrainedTranslator:
    settings: Settings
    decoder: Decoder
    counts: dict[str, int]
    """The pairs in train, val and test."""
    fingerprints: TrainingRecord | None

    def __repr__(self) -> str:
        return f"<Translator: {self.info()['method']}, from {counted(self.counts['train'], 'pair')}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle says no more about the training rows than a model file does."""
        return vars(self) | {"fingerprints": self.fingerprints and stored_record(self.fingerprints.tensors())}

    @shows_options
    def predict(self, data: Any, **options: Unpack[TranslatorKeywords]) -> np.ndarray:
        """Return one translation for each row of a table, line of a file, or item of a list."""
        return objects([record["prediction"] for record in self.explain(data, **options)])

    @shows_options
    def explain(self, data: Any, **options: Unpack[TranslatorKeywords]) -> Translations:
        """Return one record for each sentence: its translation, its word links, and the operations that wrote it."""
        given = dict(options)
        reading = {name: value for name in _READING if (value := given.pop(name, None)) is not None}
        chosen, settings = TranslationExplainOptions.of(given), Settings.of(self.settings.given() | reading)
        layout = {name: getattr(settings, name) for name in reading if name in FileOptions.model_fields}
        pairs = Reader(settings.text, self.settings.for_another_file(layout)).sentences(data)
        named = settings.id is not None and (pairs.table.has(settings.id) or "id" in reading)
        ids = keys(pairs.table, settings.id).tolist() if settings.id and named else None
        skipped = pairs.faults(chosen.longest or settings.longest, "not translating")
        rows = [row for row in range(len(pairs)) if row not in skipped]
        sentences = [pairs.sources[row] for row in rows]
        encoded = self.decoder.pieces.split(sentences)
        if strange := [row for row, words in zip(rows, encoded, strict=True) if any(UNKNOWN in w for w in words)]:
            warn(f"The model never saw some characters of {counted(len(strange), 'row')}: {pairs.where(strange)}.")
        by_row = dict(zip(rows, self.decoder.translate(sentences, chosen.beam, chosen.attention), strict=True))
        if short := [row for row in rows if by_row[row].cut_short]:
            warn(f"{counted(len(short), 'translation')} ran on and had to be cut short: {pairs.where(short)}.")
        every = [by_row.get(row) or Translation(words) for row, words in enumerate(pairs.sources)]
        return Translations(every, self.decoder.operations, ids, skipped)

    def info(self) -> dict[str, str]:
        decoder, shape, settings = self.decoder, self.decoder.network.shape, self.settings
        heads = "every head" if len(decoder.link_heads) > 1 else f"head {decoder.link_heads[0] + 1}"
        control = f"attention in layer {decoder.link_layer + 1}, {heads}, chosen on the validation pairs"
        return {
            "method": "osnmt" if decoder.operations else "plain-text control",
            "translates": f"{settings.text or 'lines'} to {settings.target[0]}",
            "links": "its own operations" if decoder.operations else control,
            "alignments": settings.alignments or "fast_align",
            "network": f"Transformer, width {shape.width}, {shape.encoder_layers} + {shape.decoder_layers} layers",
            "parameters": f"{sum(p.numel() for p in decoder.network.parameters()):,}",
            "pieces": f"{shape.pieces:,}",
            "pairs": "{train:,} train, {val:,} validation, {test:,} held out".format(**self.counts),
            "remembers rows": "no" if self.fingerprints is None else self.fingerprints.description,
        }

    def save(self, path: PathLike) -> None:
        decoder = self.decoder
        header = {
            "family": "translation",
            "settings": self.settings.given(),
            "counts": self.counts,
            "shape": asdict(decoder.network.shape),
            "pieces": decoder.pieces.state(),
            "decoder": {name: getattr(decoder, name) for name in ("growth", "link_layer", "link_heads")},
        }
        tensors = {f"network/{name}": tensor for name, tensor in decoder.network.state_dict().items()}
        container.write(path, header, tensors | (self.fingerprints.tensors() if self.fingerprints else {}))

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Self:
        """From what ``container.read`` returns."""
        with torch.random.fork_rng([]):
            network = Transformer(Shape(**header["shape"]))
        network.load_state_dict(container.under("network/", tensors))
        decoder = Decoder(network.to(device).eval(), Pieces(**header["pieces"]), **header["decoder"])
        return cls(Settings.of(header["settings"]), decoder, header["counts"], stored_record(tensors))
