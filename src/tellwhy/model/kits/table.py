"""The kit for tables."""

from typing import Any

import torch

from tellwhy.core.errors import InputError
from tellwhy.core.network import Network
from tellwhy.core.objective import Schedule
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.core.units import Columns
from tellwhy.data.tables import TableEncoder
from tellwhy.methods.plan import Plan, epochs_for
from tellwhy.model.options import Settings
from tellwhy.nets.own import own_body
from tellwhy.nets.table import ColumnEmbedding, TableNetwork


class TableKit:
    def __init__(self, encoder: TableEncoder, settings: Settings, modules: dict[str, Any]) -> None:
        if settings.network or settings.pretrained:
            raise InputError("--network and --pretrained apply only to images and text. Leave them out for a table.")
        self.encoder, self.modules = encoder, modules
        self.units = Columns(len(encoder.names))

    def task(self, outputs: int) -> Task:
        return Task(outputs)

    def _network(self, role: str, outputs: int) -> Network:
        per_unit, body = role == "selector", None
        if role in self.modules:
            example = torch.zeros(2, self.units.count * ColumnEmbedding.width)
            body = own_body(self.modules[role], role, example, outputs * (self.units.count if per_unit else 1))
        return TableNetwork(self.encoder.levels, outputs, per_unit=per_unit, body=body)

    def predictor(self, outputs: int) -> Network:
        return self._network("predictor", outputs)

    def selector(self, heads: int) -> Network:
        return self._network("selector", heads)

    def plan(self, train: Rows) -> Plan:
        rows = len(train)
        batch = min(256, max(32, rows // 16))
        scale = min(1.0, max(0.2, rows / 5000))

        def schedule(steps: int, rate: float, **more: Any) -> Schedule:
            return Schedule(epochs_for(int(steps * scale), rows, batch, 2, 150), batch, rate, 0.01, clip=None, **more)

        return Plan(
            full=schedule(1200, 8e-3, average=0.97, patience=12),
            masked=schedule(2000, 6e-3),
            selector=schedule(700, 5e-3),
            joint=schedule(1500, 3e-3),
            estimator="score",
            distil=0.9,
            rounds=12,
            cheap=True,
        )
