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
from tellwhy.nets.own import own_body
from tellwhy.nets.table import TableNetwork
from tellwhy.options import Settings
from tellwhy.training.plan import Plan, epochs_for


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
            example = torch.zeros(2, self.units.count * TableNetwork.width)
            body = own_body(self.modules[role], role, example, outputs * (self.units.count if per_unit else 1))
        return TableNetwork(self.encoder.levels, outputs, per_unit=per_unit, body=body)

    def predictor(self, outputs: int) -> Network:
        return self._network("predictor", outputs)

    def selector(self, heads: int) -> Network:
        return self._network("selector", heads)

    def plan(self, train: Rows) -> Plan:
        """Updates grow with the root of the rows, and their size grows too once the rows are many."""
        rows = len(train)
        batch = min(max(256, min(1024, rows // 100)), max(32, rows // 8))
        scale = min(3.0, max(0.3, (rows / 9000) ** 0.5))

        def schedule(steps: int, lr: float, wait: int = 0, decay: float = 0.1, **more: Any) -> Schedule:
            """``wait`` is the updates without a better validation loss that end the stage."""
            epochs = epochs_for(int(steps * scale), rows, batch, 2, 150)
            patience = epochs_for(int(wait * scale), rows, batch, 1, 20) if wait else None
            return Schedule(epochs, batch, lr, decay, patience, clip=None, betas=(0.9, 0.99), **more)

        return Plan(
            full=schedule(800, 1e-2, 100, average=0.97),
            strict=schedule(300, 1e-2, decay=0.3),
            # Learning to read every column alone takes as many updates on few rows as on many.
            masked=schedule(int(max(600, 500 / scale)), 8e-3),
            selector=schedule(240, 1e-2),
            joint=schedule(1000, 3e-3),
            estimator="score",
            distil=0.9,
            rounds=12,
            lost_by_stopping=0.001,
            cheap=True,
        )
