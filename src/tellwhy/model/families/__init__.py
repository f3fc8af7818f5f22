"""A family is a module that builds and trains some of the methods. To add a method, add its family to ``family_of``."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from tellwhy.core.explainer import Explainer
    from tellwhy.core.tasks import Task
    from tellwhy.model.kits import Kit
    from tellwhy.options import Settings
    from tellwhy.training.plan import TrainingContext


class Family(Protocol):
    def build(self, kit: Kit, task: Task, settings: Settings, modules: dict[str, Any]) -> Explainer:
        """The untrained explainer. ``load`` calls this too, and then restores its weights and tuning."""

    def train(self, explainer: Any, kit: Kit, settings: Settings, training: TrainingContext) -> None:
        """Run the stages. The explainer is on the loop's device, and its networks have been adapted."""


def family_of(method: str) -> Family:
    own_family = {"stepwise", "senn", "attention"}
    name = method if method in own_family else "rationales" if method in ("rationale", "hardkuma") else "selection"
    return cast(Family, importlib.import_module(f"tellwhy.model.families.{name}"))
