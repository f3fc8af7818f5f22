"""REAL-X, L2X, INVASE and BASE-X, for any kind of data."""

from dataclasses import replace

from tellwhy.core import InputError, Option
from tellwhy.fitted.base import Schedule, Task
from tellwhy.fitted.methods.selection.model import PAPER_REALX, PRESETS, Selection
from tellwhy.fitted.methods.selection.size_control import Penalty
from tellwhy.fitted.methods.selection.stages import fit_by_scores, fit_selection, rescue_predictions
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.mil import Ranker, UnitScorer
from tellwhy.fitted.training.plan import TrainingContext


def build(factory: NetworkFactory, task: Task) -> Selection:
    gate = PRESETS[str(factory.settings.method)].gate()
    predictor = factory.predictor(task.outputs)
    selector = Ranker(predictor) if isinstance(predictor, UnitScorer) else factory.selector(gate.heads)
    return Selection(factory.units, task, predictor, selector, gate)


def train(explainer: Selection, factory: NetworkFactory, training: TrainingContext) -> None:
    settings = factory.settings
    preset, budget = PRESETS[str(settings.method)], settings.budget()
    if isinstance(explainer.predictor, UnitScorer):
        fit_by_scores(explainer, explainer.predictor, budget, training)
        return
    if settings.recipe == "paper":
        if settings.penalty is None and budget.amount is None:
            raise InputError(
                f"{Option('recipe', 'paper')} needs the amount of evidence to be given: {Option('penalty')} for λ, or "
                f"{Option('keep')}. To find it by the paper's rule, give {Option('tolerance', '5%')}."
            )
        preset = PAPER_REALX if settings.method == "realx" else preset
        schedule = Schedule(
            50, min(128, training.plan.joint.batch), 1e-4, anneal=False, clip=None, bf16=training.plan.joint.bf16
        )
        training = replace(training, plan=replace(training.plan, joint=schedule, warm_start=False))
    fit_selection(explainer, preset, budget, training, None if settings.penalty is None else Penalty(settings.penalty))
    if not explainer.task.regression and settings.task != "retrieval":
        rescue_predictions(explainer, training, settings.threshold, strict=settings.recipe == "paper")
