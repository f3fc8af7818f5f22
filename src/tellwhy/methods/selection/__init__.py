"""REAL-X, L2X, INVASE and BASE-X, for any kind of data."""

from dataclasses import replace

from tellwhy.core import InputError, Schedule, Task
from tellwhy.methods.selection.model import PAPER_REALX, PRESETS, Selection
from tellwhy.methods.selection.size_control import Penalty
from tellwhy.methods.selection.stages import fit_selection
from tellwhy.modalities.base import Modality
from tellwhy.training.plan import TrainingContext


def build(modality: Modality, task: Task) -> Selection:
    gate = PRESETS[str(modality.settings.method)].gate()
    return Selection(modality.units, task, modality.predictor(task.outputs), modality.selector(gate.heads), gate)


def train(explainer: Selection, modality: Modality, training: TrainingContext) -> None:
    settings = modality.settings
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
