"""Stepwise selection, for tables, images and signals."""

from tellwhy.fitted.base import Network, Task, adapt_networks
from tellwhy.fitted.methods.stepwise.model import Stepwise
from tellwhy.fitted.methods.stepwise.stages import fit_stepwise
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.training.plan import TrainingContext


def build(factory: NetworkFactory, task: Task) -> Stepwise:
    return Stepwise(factory.units, task, factory.predictor(task.outputs), factory.policy())


def train(explainer: Stepwise, factory: NetworkFactory, training: TrainingContext) -> None:
    def new_selector() -> Network:
        selector = training.loop.seeded("teacher", lambda: factory.selector(1))
        adapt_networks(selector, training.train)
        return selector

    fit_stepwise(explainer, factory.settings.budget(), training, new_selector)
