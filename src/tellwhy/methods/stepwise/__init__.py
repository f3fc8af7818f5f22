"""Stepwise selection, for tables and images."""

from tellwhy.core import Network, Task, adapt_networks
from tellwhy.methods.stepwise.model import Stepwise
from tellwhy.methods.stepwise.stages import fit_stepwise
from tellwhy.modalities.base import Modality
from tellwhy.training.plan import TrainingContext


def build(modality: Modality, task: Task) -> Stepwise:
    return Stepwise(modality.units, task, modality.predictor(task.outputs), modality.policy())


def train(explainer: Stepwise, modality: Modality, training: TrainingContext) -> None:
    def new_selector() -> Network:
        selector = training.loop.seeded("teacher", lambda: modality.selector(1))
        adapt_networks(selector, training.train)
        return selector

    fit_stepwise(explainer, modality.settings.budget(), training, new_selector)
