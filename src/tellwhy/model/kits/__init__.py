"""A kit is what one kind of data gives to every method: its units, its networks and its training plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from tellwhy.core.network import Network
from tellwhy.core.tasks import Task
from tellwhy.core.units import Units
from tellwhy.training.plan import Plan

if TYPE_CHECKING:
    from tellwhy.core.rows import Rows
    from tellwhy.options import Settings


class Kit(Protocol):
    """Building a network reads no data and downloads nothing, since ``load`` builds too. ``Network.adapt`` may."""

    encoder: Any

    @property
    def units(self) -> Units: ...

    def task(self, outputs: int) -> Task: ...

    def predictor(self, outputs: int) -> Network: ...

    def selector(self, heads: int) -> Network: ...

    def plan(self, train: Rows) -> Plan: ...


def kit_for(encoder: Any, settings: Settings, modules: dict[str, Any] | None = None) -> Kit:
    """``modules`` are the user's own networks: ``predictor`` and ``selector``."""
    if encoder.kind == "table":
        from tellwhy.model.kits.table import TableKit

        return TableKit(encoder, settings, modules or {})
    if encoder.kind == "image":
        from tellwhy.model.kits.image import ImageKit

        return ImageKit(encoder, settings, modules or {})
    from tellwhy.model.kits.text import TextKit

    return TextKit(encoder, settings, modules or {})
