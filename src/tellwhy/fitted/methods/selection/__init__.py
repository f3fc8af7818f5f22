"""REAL-X, L2X, INVASE and BASE-X, for any kind of data."""

from dataclasses import replace

from tellwhy.core import InputError, Option
from tellwhy.fitted.base import Schedule, Task
from tellwhy.fitted.methods.selection.model import PAPER_REALX, PRESETS, Selection
from tellwhy.fitted.methods.selection.size_control import Penalty
from tellwhy.fitted.methods.selection.stages import fit_selection
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.training.plan import TrainingContext


def build(factory: NetworkFactory, task: Task) -> Selection:
    gate = PRESETS[str(factory.settings.method)].gate()
    return Selection(factory.units, task, factory.predictor(task.outputs), factory.selector(gate.heads), gate)


def train(explainer: Selection, factory: NetworkFactory, training: TrainingContext) -> None:
    settings = factory.settings
    preset, budget = PRESETS[str(settings.method)], settings.budget()
    if settings.recipe == "paper":
        if settings.penalty is None and budget.amount is None:
            raise InputError(
                f"{Option('recipe', 'paper')} needs the amount of evidence to be given: {Option('penalty')} for λ, or "
                f"{Option('keep')}. To tune it, use compare."
            )
        preset = PAPER_REALX if settings.method == "realx" else preset
        schedule = Schedule(
            50, min(128, training.plan.joint.batch), 1e-4, anneal=False, clip=None, bf16=training.plan.joint.bf16
        )
        training = replace(training, plan=replace(training.plan, joint=schedule, warm_start=False))
    fit_selection(explainer, preset, budget, training, None if settings.penalty is None else Penalty(settings.penalty))
