"""REAL-X, L2X, INVASE and BASE-X, for any kind of data."""

from dataclasses import replace
from typing import Any

from tellwhy.core.errors import InputError
from tellwhy.core.objective import Schedule
from tellwhy.core.tasks import Task
from tellwhy.methods.selection import PAPER_REALX, PRESETS, Selection
from tellwhy.methods.selection_stages import fit_selection
from tellwhy.methods.size_control import Penalty
from tellwhy.model.kits import Kit
from tellwhy.options import Settings
from tellwhy.training.plan import TrainingContext


def build(kit: Kit, task: Task, settings: Settings, modules: dict[str, Any]) -> Selection:
    gate = PRESETS[str(settings.method)].gate()
    return Selection(kit.units, task, kit.predictor(task.outputs), kit.selector(gate.heads), gate)


def train(explainer: Selection, kit: Kit, settings: Settings, training: TrainingContext) -> None:
    preset, budget = PRESETS[str(settings.method)], settings.budget()
    if settings.recipe == "paper":
        if settings.penalty is None and budget.amount is None:
            raise InputError("--recipe paper needs the size to be given: --penalty for λ, or --keep. compare tunes it.")
        preset = PAPER_REALX if settings.method == "realx" else preset
        schedule = Schedule(
            50, min(128, training.plan.joint.batch), 1e-4, anneal=False, clip=None, bf16=training.plan.joint.bf16
        )
        training = replace(training, plan=replace(training.plan, joint=schedule, warm_start=False))
    fit_selection(explainer, preset, budget, training, None if settings.penalty is None else Penalty(settings.penalty))
