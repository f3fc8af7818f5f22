"""Lei's rationales and HardKuma, for text."""

from typing import Any

from torch import Tensor

from tellwhy.audits.context import AuditContext, Findings
from tellwhy.core.budget import Amount
from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice, warn
from tellwhy.core.rows import Rows
from tellwhy.core.tasks import Task
from tellwhy.methods.rationale_sizes import Lagrangian, Penalties
from tellwhy.methods.rationales import FEATURES, MEMORY, PRESETS, Dependent, rates
from tellwhy.methods.selection import Selection
from tellwhy.methods.selection_stages import fit_selection
from tellwhy.methods.size_control import EachRow, OnAverage, Size
from tellwhy.model.kits import Kit
from tellwhy.nets.rcnn import RCNNCell
from tellwhy.options import Settings
from tellwhy.training.plan import TrainingContext

COHERENCE = 0.5
UNSIZED = Amount(0.3, True)
"""With no size given, the gates learn at this rate. The ceiling is then chosen on validation rows."""
RATES = ("expected", "rule", "shown")


def build(kit: Kit, task: Task, settings: Settings, modules: dict[str, Any]) -> Selection:
    if settings.method == "hardkuma" and settings.coherence is not None:
        raise InputError("--coherence applies only to rationale. For hardkuma, give --transitions, such as 10%.")
    if settings.method == "rationale" and settings.transitions is not None:
        raise InputError("--transitions applies only to hardkuma. For rationale, give --coherence, such as 2.")
    gate = PRESETS[str(settings.method)].gate()
    if settings.generator == "dependent":
        gate = Dependent(gate, RCNNCell(FEATURES + 1, MEMORY))
    return Selection(kit.units, task, kit.predictor(task.outputs), kit.selector(gate.heads), gate)


def train(explainer: Selection, kit: Kit, settings: Settings, training: TrainingContext) -> None:
    fit_selection(explainer, PRESETS[str(settings.method)], settings.budget(), training, _size(settings))
    expected, rule, shown = _rates(explainer, training.val.sample(5000), training).nanmean(0).nan_to_num().tolist()
    explainer.tuning["rates"] = dict(zip(RATES, (round(rate, 4) for rate in (expected, rule, shown)), strict=True))
    notice(
        f"On validation rows the gates' expected rate is {expected:.1%}, and the paper's test-time rule would keep "
        f"{rule:.1%}. The model keeps {shown:.1%} of the {explainer.units.plural}."
    )
    if shown < 0.5 and not shown / 10 < expected < 0.95:
        warn("The gates collapsed in training, so the evidence means little. Lower --learning-rate, or change --seed.")


def findings(model: Any, context: AuditContext, options: Any) -> Findings:
    """The three rates on held-out rows."""
    columns = _rates(model.explainer, context.held, context.training).numpy().T
    return Findings({"rates": dict(zip(RATES, map(context.resampler.mean, columns), strict=True))})


def _size(settings: Settings) -> Size:
    budget = settings.budget()
    default = COHERENCE if settings.method == "rationale" else 0.0
    coherence = default if settings.coherence is None else settings.coherence
    if settings.penalty is not None:
        return Penalties(settings.penalty, coherence)
    transitions = None if settings.transitions is None else Amount.parse(settings.transitions).value
    return Lagrangian(
        OnAverage(budget.mean) if budget.mean else EachRow(budget.keep or UNSIZED), coherence, transitions
    )


def _rates(explainer: Selection, rows: Rows, training: TrainingContext) -> Tensor:
    return training.loop.seeded("rates", lambda: training.over(rows, lambda batch: rates(explainer, batch.x)))
