"""What signals give to every method and command."""

import copy
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from torch import nn

from tellwhy.core import InputError, Inputs, Network, Rows, Schedule, at_least, warn
from tellwhy.core.network import Branch
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import stream_source, with_column
from tellwhy.data.signals import read_signals
from tellwhy.data.source import Source
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Agreement, Modality, Networks, OnnxInput
from tellwhy.modalities.fill_ins import FillIns
from tellwhy.modalities.signal import marks
from tellwhy.modalities.signal.encoder import SignalEncoder, SignalInputs, prints_of, records_of
from tellwhy.modalities.signal.fill_ins import SignalFillIns
from tellwhy.modalities.signal.networks import SignalPredictor, SignalSelector, WindowEncoder
from tellwhy.modalities.signal.patterns import SignalFinder
from tellwhy.modalities.signal.units import Windows
from tellwhy.options import DirectOptions, FindingOptions, Settings
from tellwhy.options.commands import ExplainOptions
from tellwhy.teachers.base import Teacher
from tellwhy.training.plan import Plan, epochs_for

_LEAST_BACKGROUND = 10
"""With fewer signals, hidden windows are only made flat."""
_COMPARED, _OTHER_UNIT = 200, 10


class SignalModality(Modality):
    kind, plural, default_method, encoder_type = "signal", "signals", "realx", SignalEncoder
    options = "window", "by_channel", "rate", "glance", "skip_unreadable", "augment", "spans", "preprocess"
    background_rows = 1, 256
    finder, shares_trunk = SignalFinder, True

    encoder: SignalEncoder
    units: Windows

    def __init__(self, encoder: SignalEncoder, settings: Settings, networks: Networks) -> None:
        super().__init__(encoder, settings, networks)
        if networks or settings.network or settings.pretrained:
            raise InputError("Signals have one kind of network. Leave out --network, --pretrained and networks=.")
        block = -(-encoder.longest // (settings.glance or 1))
        if settings.glance and block < 4:
            raise InputError(
                f"--glance {settings.glance} would hide almost nothing of {encoder.longest:,} samples. Give at most "
                f"{encoder.longest // 4}."
            )
        glance = {"glance": -(-encoder.longest // block), "block": block} if settings.glance else {}
        self.units = replace(encoder.units(), augment=settings.augment and settings.recipe is None, **glance)  # type: ignore[arg-type]

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return settings.signal is not None

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        return cls(SignalEncoder.fit(source, rows, settings), settings, {})

    @classmethod
    def faults(cls, source: Source, settings: Settings) -> dict[int, str]:
        return read_signals(source, str(settings.signal))[1]

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray:
        return prints_of(records_of(source, str(settings.signal)))

    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """One signal may be given by itself."""
        shape = tuple(getattr(data, "shape", ())) if not hasattr(data, "iloc") else ()
        numbers = getattr(data, "dtype", None) != np.dtype(object)
        if numbers and (len(shape) == 1 or (len(shape) == 2 and shape[0] == self.encoder.channels > 1)):
            data = [data]
        column, dialects = self.encoder.column, self.settings.for_another_file(options.layout())
        for source in stream_source(data, dialects, [options.column or column], rows, signals=True):
            yield with_column(source, column, source.column(options.column)) if options.column else source

    def inspect_new(self, model: nn.Module, source: Source, inputs: Inputs) -> None:
        encoder = next(part for part in model.modules() if isinstance(part, WindowEncoder))
        rows = np.arange(len(inputs))[:: max(1, len(inputs) // _COMPARED)]
        ratios = np.array([encoder.relative_size(inputs.read(row[None])) for row in rows])
        if (odd := (ratios > _OTHER_UNIT) | ((ratios > 0) & (ratios < 1 / _OTHER_UNIT))).any():
            warn(
                f"{odd.sum():,} of the {len(rows):,} signals compared are on another scale than the training signals "
                f"(first: {source.where(rows[odd][0])}, at {ratios[odd][0]:.2g} times their size). Check their unit: "
                "nothing is rescaled, and the predictions may mean nothing."
            )

    def describe(self) -> str:
        glance = f", after {self.units.a_glance}" if self.units.glance else ""
        return f"signals: {self.encoder.in_words()}{glance}"

    def predictor(self, outputs: int) -> Network:
        return SignalPredictor(self.units, outputs) if self.trunk is None else Branch(self.trunk, outputs)

    def selector(self, heads: int) -> Network:
        return SignalSelector(
            self.units, heads, self.trunk.encoder if isinstance(self.trunk, SignalPredictor) else None
        )

    def plan(self, train: Rows) -> Plan:
        rows = len(train)
        batch, scale = min(32, max(8, rows // 16)), min(1.0, max(0.3, rows / 3000))

        def schedule(steps: int, lr: float) -> Schedule:
            epochs = epochs_for(int(steps * scale), rows, batch, 2, 80)
            return Schedule(epochs, batch, lr, 0.05, patience=max(8, epochs // 2), average=0.99)

        return Plan(
            full=schedule(1200, 3e-3),
            masked=schedule(2400, 3e-3),
            selector=schedule(800, 2e-3),
            joint=schedule(1200, 1e-3),
            estimator="relaxed",
            distil=0.5,
            paths=schedule(1200, 2e-3),
            practice=schedule(500, 5e-4),
        )

    def further_sight(self) -> str | None:
        steps = min(2 * self.units.grid[0], self.encoder.longest // 8)
        return f"--glance {steps}" if steps > 1 and not self.units.glance else None

    def teacher_batches(self, teacher: Teacher, data: Dataset, inputs: Inputs) -> Iterator[object]:
        assert isinstance(inputs, SignalInputs)
        return SignalFillIns(data, inputs, None, teacher).whole(np.arange(len(inputs)))

    @classmethod
    def fill_ins(
        cls, teacher: Teacher, background: Dataset, settings: Settings, options: DirectOptions, like: Self | None = None
    ) -> Callable[[Dataset], FillIns]:
        with at_least(logging.ERROR):  # What an encoder says is about tellwhy's own networks, which take no part here.
            encoder = (like or cls.fit(background.source, np.arange(len(background)), settings)).encoder
            others = encoder.encode(background.source) if len(background) >= _LEAST_BACKGROUND else None

        def of(data: Dataset) -> FillIns:
            with at_least(logging.ERROR):
                inputs = encoder.encode(data.source)
            inputs.units = replace(inputs.units, longest=int(inputs.samples.max(initial=encoder.longest)))
            return SignalFillIns(data, inputs, others, teacher)

        return of

    def covering(self, *inputs: Inputs) -> Self:
        wider = copy.copy(self)
        longest = (int(some.samples.max(initial=0)) for some in inputs if isinstance(some, SignalInputs))
        wider.units = replace(self.units, longest=max([self.units.longest, *longest]))
        return wider

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return marks.read_attributions(held, self.units, label, held.by_class(given), masks)

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        if options.spans is None:
            return None
        return marks.read_annotations(options.spans, held, self.units, self.encoder.column)

    def onnx_input(self, examples: int) -> OnnxInput:
        """The examples are random walks and noise, of many sizes, and some end early."""
        encoder, rng = self.encoder, np.random.default_rng(0)
        noise = rng.normal(size=(2, examples, encoder.channels, encoder.longest))
        signals = (noise[0] + 0.3 * noise[1].cumsum(2)) * 10 ** rng.uniform(-3, 3, (examples, 1, 1))
        signals[::4, :, -(-encoder.longest // 2) :] = np.nan
        about = encoder.model_dump(mode="json", exclude={"column"})
        about |= {"glance": self.units.glance} if self.units.glance else {}
        return OnnxInput(nn.Identity(), about, signals.astype(np.float32))


MODALITY = SignalModality
