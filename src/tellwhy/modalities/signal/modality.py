"""Reading and hiding signals."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background
from tellwhy.core import Inputs
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import stream_source, with_column
from tellwhy.data.signals import read_signals
from tellwhy.data.source import Source
from tellwhy.modalities.annotations import Agreement
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Modality
from tellwhy.modalities.other_columns import OtherColumns
from tellwhy.modalities.signal import marks
from tellwhy.modalities.signal.encoder import SignalEncoder, SignalInputs, prints_of, records_of
from tellwhy.modalities.signal.masker import SignalBackground
from tellwhy.modalities.signal.patterns import SignalFinder
from tellwhy.modalities.signal.units import Windows
from tellwhy.options import DirectOptions, FindingOptions, Settings
from tellwhy.options.commands import ExplainOptions


class SignalModality(Modality):
    kind, plural, encoder_type = "signal", "signals", SignalEncoder
    options = (
        "window",
        "by_channel",
        "channels_last",
        "rate",
        "glance",
        "skip_unreadable",
        "augment",
        "spans",
        "preprocess",
    )
    background_limits = 1, 256
    finder = SignalFinder

    encoder: SignalEncoder
    units: Windows

    def __init__(self, encoder: SignalEncoder, settings: Settings) -> None:
        super().__init__(encoder, settings)
        block = -(-encoder.longest // settings.glance) if settings.glance else 1
        self.units = replace(encoder.units(), glance=settings.glance and -(-encoder.longest // block), block=block)

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return settings.signal is not None

    @classmethod
    def faults(cls, source: Source, settings: Settings) -> dict[int, str]:
        return read_signals(source, str(settings.signal), settings.channels_last)[1]

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray:
        return prints_of(records_of(source, str(settings.signal), settings.channels_last))

    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """One signal may be given by itself."""
        shape = tuple(getattr(data, "shape", ())) if not hasattr(data, "iloc") else ()
        numbers = getattr(data, "dtype", None) != np.dtype(object)
        if numbers and (
            len(shape) == 1 or (len(shape) == 2 and shape[-self.encoder.channels_last] == self.encoder.channels > 1)
        ):
            data = [data]
        column, dialects = self.encoder.column, self.settings.for_another_file(options.layout())
        for source in stream_source(data, dialects, [options.column or column], rows, signals=True):
            yield with_column(source, column, source.column(options.column)) if options.column else source

    def describe(self) -> str:
        glance = f", after {self.units.a_glance}" if self.units.glance else ""
        return f"signals: {self.encoder.in_words()}{glance}"

    def covering(self, *inputs: Inputs) -> Self:
        wider = copy.copy(self)
        longest = (int(some.samples.max(initial=0)) for some in inputs if isinstance(some, SignalInputs))
        wider.units = replace(self.units, longest=max([self.units.longest, *longest]))
        return wider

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
        encoder = like.encoder if like else SignalEncoder.fit(rows.source.unreported(), np.arange(len(rows)), settings)
        others = OtherColumns(settings.signal, rows.source, settings, options, adapter)
        return SignalBackground(adapter, rows, encoder, others)

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return marks.read_attributions(held, self.units, label, held.by_class(given), masks)

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        if options.spans is None:
            return None
        return marks.read_annotations(options.spans, held, self.units, self.encoder.column)


MODALITY = SignalModality
