"""The networks and training schedules for tables."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tellwhy.core import InputError, Option
from tellwhy.data.source import Source
from tellwhy.fitted.base import Network, Rows, Schedule
from tellwhy.fitted.networks.factory import NetworkFactory, Networks, OnnxInput
from tellwhy.fitted.networks.own import own_body
from tellwhy.fitted.networks.table.alternatives import other_columns
from tellwhy.fitted.networks.table.networks import GatedLayers, LinearFirst, TableNetwork
from tellwhy.fitted.networks.table.serving import served_cells
from tellwhy.fitted.networks.table.units import TensorColumns
from tellwhy.fitted.training.plan import Plan, epochs_for
from tellwhy.modalities.table.encoder import TableEncoder
from tellwhy.modalities.table.modality import TableModality, feature_names
from tellwhy.options import Settings

_NETWORKS = "linear", "narrow", "wide"
_FEW_ROWS, _MANY_ROWS = 1000, 3000
_LARGE_BATCH_ROWS = 14_000


class TableFactory(NetworkFactory):
    default_method = "stepwise"

    modality: TableModality
    units: TensorColumns

    def __init__(self, modality: TableModality, networks: Networks) -> None:
        encoder, settings = modality.encoder, modality.settings
        if settings.pretrained:
            raise InputError(f"{Option('pretrained')} applies only to images and text. Leave it out for a table.")
        if settings.network not in (None, *_NETWORKS):
            raise InputError(
                f"{Option('network')} is {settings.network!r}. For a table, choose from {', '.join(_NETWORKS)}."
            )
        super().__init__(modality, networks)
        self.units = TensorColumns(len(encoder.names))

    def device(self, named: str | None) -> str | None:
        """The default networks are so small that a GPU would spend its time starting kernels."""
        return named or (None if self.networks else "cpu")

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        for name in settings.ignore:
            source.column(name)
        columns, types = feature_names(source, settings), settings.column_types()
        encoder = TableEncoder.fit(source, columns, rows, types=types, dialect=settings.dialect())
        return cls(TableModality(encoder, settings), {})

    def sized(self, rows: int, outputs: Sequence[int]) -> Self:
        """No name means ``narrow``."""
        network = None
        if rows < _FEW_ROWS and self.modality.encoder.levels.count(0) >= 0.75 * self.units.count:
            network = "linear"
        elif rows >= _MANY_ROWS and set(outputs) != {2}:
            network = "wide"
        if self.settings.network or network is None:
            return self
        return self.with_settings(self.settings.model_copy(update={"network": network}), {})

    def alternatives(self, train: Rows, usage: Tensor) -> Iterator[str]:
        return other_columns(self.modality.encoder.names, self.units, train, usage)

    def _network(self, role: str, outputs: int) -> Network:
        per_unit, body = role == "selector", None
        if role in self.networks:
            example = torch.zeros(2, self.units.count * TableNetwork.width)
            body = own_body(self.networks[role], role, example, outputs * (self.units.count if per_unit else 1))
        elif self.settings.network == "linear" and not per_unit:
            return LinearFirst(self.modality.encoder.levels, outputs)
        elif self.settings.network == "wide" and not per_unit:
            body = GatedLayers(self.units.count * TableNetwork.width, 3, outputs, hidden=128)
        return TableNetwork(self.modality.encoder.levels, outputs, per_unit=per_unit, body=body)

    def predictor(self, outputs: int) -> Network:
        return self._network("predictor", outputs)

    def selector(self, heads: int) -> Network:
        return self._network("selector", heads)

    def plan(self, train: Rows) -> Plan:
        """Updates grow with the root of the rows, and their size grows too once the rows are many."""
        rows = len(train)
        batch = min(max(256, min(1024, rows // 100)), max(32, rows // 8))
        scale = min(3.0, max(0.3, (rows / 9000) ** 0.5))
        network = self.settings.network
        # A narrow network's step costs little more in a larger batch, so on many rows it takes fewer, longer steps.
        stride = 1.0 if network == "wide" or rows < _LARGE_BATCH_ROWS else min(1024, rows // 28) / batch
        # On many rows these stages would cost most of the time, and gain little from it.
        on_paths = (1.6 if network == "wide" else 0.6) / max(1, scale)

        def schedule(steps: int, lr: float, wait: int = 0, decay: float = 0.1, **more: Any) -> Schedule:
            """``wait`` is the updates without a better validation loss that end the stage."""
            epochs = epochs_for(int(steps * scale), rows, batch, 2, 150)
            patience = epochs_for(int(wait * scale), rows, batch, 1, 20) if wait else None
            size, lr = round(batch * stride), lr * stride**0.5
            return Schedule(epochs, size, lr, decay, patience, clip=None, betas=(0.9, 0.99), **more)

        return Plan(
            full=schedule(800, 1e-2, 100, average=0.97),
            strict=None if network in ("linear", "wide") else schedule(300, 1e-2, decay=0.3),
            # Learning to read every column alone takes as many updates on few rows as on many.
            masked=schedule(int(max(600, 500 / scale)), 8e-3),
            selector=schedule(240, 1e-2),
            joint=schedule(1000, 3e-3),
            estimator="score",
            distil=0.9,
            rounds=12,
            paths=schedule(int(480 * on_paths), 8e-3),
            fine_tuning=schedule(int(600 * on_paths), 8e-3),
            whole=1.5,
            steadiness=0.08 if network == "linear" else 0.0,
            tempered="predictor" not in self.networks,
            lost_by_stopping=0.001,
            cheap=True,
        )

    def for_stability(self, data: object, moved: Sequence[object]) -> Callable[[Any], object]:
        named = isinstance(data, pd.DataFrame)
        types: dict[object, str] = {
            column.name if named else place: column.type for place, column in enumerate(self.modality.encoder.columns)
        }
        for name in moved:
            if types.get(str(name) if named else name) != "number":
                raise InputError(
                    f"The model does not read column {name!r} as a number. Drop it from the data, or name the columns "
                    "to move with `columns`."
                )
        return lambda rows: rows

    def onnx_input(self, examples: int) -> OnnxInput:
        return served_cells(self.modality.encoder, examples)


FACTORY = TableFactory
