"""Stepwise selection, for tables and images."""

from typing import Any

from tellwhy.core.network import Network, adapt_networks
from tellwhy.core.tasks import Task
from tellwhy.methods.stepwise import Stepwise
from tellwhy.methods.stepwise_stages import fit_stepwise
from tellwhy.model.kits import Kit
from tellwhy.options import Settings
from tellwhy.training.plan import TrainingContext


def build(kit: Kit, task: Task, settings: Settings, modules: dict[str, Any]) -> Stepwise:
    return Stepwise(kit.units, task, kit.predictor(task.outputs), kit.selector(1))


def train(explainer: Stepwise, kit: Kit, settings: Settings, training: TrainingContext) -> None:
    def new_selector() -> Network:
        selector = training.loop.seeded("teacher", lambda: kit.selector(1))
        adapt_networks(selector, training.train)
        return selector

    fit_stepwise(explainer, settings.budget(), training, new_selector)
