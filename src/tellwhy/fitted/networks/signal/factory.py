"""The networks and training schedules for signals."""

from typing import Self

import numpy as np
import torch
from torch import nn

from tellwhy.core import InputError, Inputs, Option
from tellwhy.data.source import Source
from tellwhy.fitted.base import Network, Rows, Schedule
from tellwhy.fitted.base.network import Branch
from tellwhy.fitted.networks.factory import NetworkFactory, Networks, OnnxInput
from tellwhy.fitted.networks.mil import MIL, mil_plan
from tellwhy.fitted.networks.signal.mil import WindowScorer
from tellwhy.fitted.networks.signal.networks import ScaledWindows, SignalPredictor, SignalSelector
from tellwhy.fitted.networks.signal.units import TensorWindows
from tellwhy.fitted.training.plan import Plan, epochs_for
from tellwhy.modalities.signal.encoder import SignalEncoder
from tellwhy.modalities.signal.modality import SignalModality
from tellwhy.options import Settings

_COMPARED, _OTHER_UNIT = 200, 10


class SignalFactory(NetworkFactory):
    default_method, shares_trunk = "realx", True

    modality: SignalModality
    units: TensorWindows

    def __init__(self, modality: SignalModality, networks: Networks) -> None:
        encoder, settings = modality.encoder, modality.settings
        super().__init__(modality, networks)
        if networks or settings.network not in (None, "conv", MIL) or settings.pretrained:
            raise InputError(
                f"Signals have two kinds of network, conv and {MIL}. Name one with {Option('network')} or leave it "
                f"out, and leave out {Option('pretrained')} and `networks`."
            )
        if settings.glance and modality.units.block < 4:
            raise InputError(
                f"{Option('glance', settings.glance)} would hide almost nothing of {encoder.longest:,} samples. Give "
                f"at most {encoder.longest // 4}."
            )
        self.units = TensorWindows(**vars(modality.units), augment=settings.augment and settings.recipe is None)

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        return cls(SignalModality(SignalEncoder.fit(source, rows, settings), settings), {})

    def as_mil(self, source: Source, rows: np.ndarray) -> Self:
        return self.with_settings(self.settings.model_copy(update={"method": "realx", "network": MIL}), {})

    def inspect_new(self, model: nn.Module, source: Source, inputs: Inputs) -> None:
        encoder = next(part for part in model.modules() if isinstance(part, ScaledWindows))
        rows = np.arange(len(inputs))[:: max(1, len(inputs) // _COMPARED)]
        ratios = np.array([encoder.relative_size(torch.from_numpy(inputs.read(row[None]))) for row in rows])
        if (odd := (ratios > _OTHER_UNIT) | ((ratios > 0) & (ratios < 1 / _OTHER_UNIT))).any():
            source.warn(
                f"{odd.sum():,} of the {len(rows):,} signals compared are on another scale than the training signals "
                f"(first: {source.where(rows[odd][0])}, at {ratios[odd][0]:.2g} times their size). Check their unit: "
                "nothing is rescaled, and the predictions may mean nothing."
            )

    def predictor(self, outputs: int) -> Network:
        if self.settings.network == MIL:
            return WindowScorer(self.units, outputs)
        return SignalPredictor(self.units, outputs) if self.trunk is None else Branch(self.trunk, outputs)

    def selector(self, heads: int) -> Network:
        return SignalSelector(
            self.units, heads, self.trunk.encoder if isinstance(self.trunk, SignalPredictor) else None
        )

    def plan(self, train: Rows) -> Plan:
        rows = len(train)
        if self.settings.network == MIL:
            return mil_plan(rows, 1000, 24, 5e-3)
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
            fine_tuning=schedule(500, 5e-4),
        )

    def further_sight(self) -> str | None:
        steps = min(2 * self.units.grid[0], self.modality.encoder.longest // 8)
        return Option("glance", steps) if steps > 1 and not self.units.glance else None

    def onnx_input(self, examples: int) -> OnnxInput:
        """The examples are random walks and noise, of many sizes, and some end early."""
        encoder, rng = self.modality.encoder, np.random.default_rng(0)
        noise = rng.normal(size=(2, examples, encoder.channels, encoder.longest))
        signals = (noise[0] + 0.3 * noise[1].cumsum(2)) * 10 ** rng.uniform(-3, 3, (examples, 1, 1))
        signals[::4, :, -(-encoder.longest // 2) :] = np.nan
        about = encoder.model_dump(mode="json", exclude={"column"})
        about |= {"glance": self.units.glance} if self.units.glance else {}
        return OnnxInput(nn.Identity(), about, signals.astype(np.float32))


FACTORY = SignalFactory
