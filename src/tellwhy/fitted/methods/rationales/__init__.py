"""Lei's rationales and HardKuma, for text."""

from torch import Tensor

from tellwhy.core import Amount, Option, notice, warn
from tellwhy.fitted.base import Rows, Task
from tellwhy.fitted.methods.rationales.generators import FEATURES, MEMORY, PRESETS, Dependent, rates
from tellwhy.fitted.methods.rationales.sizes import Lagrangian, Penalties
from tellwhy.fitted.methods.selection.model import Selection
from tellwhy.fitted.methods.selection.size_control import EachRow, OnAverage, Size
from tellwhy.fitted.methods.selection.stages import fit_selection
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.text.rcnn import RCNNCell
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.options import Settings

COHERENCE = {"rationale": 0.5, "hardkuma": 0.0}
UNSIZED = Amount(0.3, True)
"""With no size given, the gates learn at this rate. The ceiling is then chosen on validation rows."""
RATES = ("expected", "rule", "shown")


def build(factory: NetworkFactory, task: Task) -> Selection:
    settings = factory.settings
    gate = PRESETS[str(settings.method)].gate()
    if settings.generator == "dependent":
        gate = Dependent(gate, RCNNCell(FEATURES + 1, MEMORY))
    return Selection(factory.units, task, factory.predictor(task.outputs), factory.selector(gate.heads), gate)


def train(explainer: Selection, factory: NetworkFactory, training: TrainingContext) -> None:
    settings = factory.settings
    fit_selection(explainer, PRESETS[str(settings.method)], settings.budget(), training, _size(settings))
    expected, rule, shown = rates_on(explainer, training.val.sample(5000), training).nanmean(0).nan_to_num().tolist()
    explainer.tuning["rates"] = dict(zip(RATES, (round(rate, 4) for rate in (expected, rule, shown)), strict=True))
    notice(
        f"On validation rows the gates' expected rate is {expected:.1%}, and the paper's test-time rule would keep "
        f"{rule:.1%}. The model keeps {shown:.1%} of the {explainer.units.plural}."
    )
    if shown < 0.5 and not shown / 10 < expected < 0.95:
        warn(
            f"The gates collapsed in training, so the evidence means little. Lower {Option('learning_rate')}, or "
            f"change {Option('seed')}."
        )


def _size(settings: Settings) -> Size:
    budget = settings.budget()
    coherence = COHERENCE[str(settings.method)] if settings.coherence is None else settings.coherence
    if settings.penalty is not None:
        return Penalties(settings.penalty, coherence)
    transitions = None if settings.transitions is None else Amount.parse(settings.transitions).value
    return Lagrangian(
        OnAverage(budget.mean) if budget.mean else EachRow(budget.keep or UNSIZED), coherence, transitions
    )


def rates_on(explainer: Selection, rows: Rows, training: TrainingContext) -> Tensor:
    return training.loop.seeded("rates", lambda: training.over(rows, lambda batch: rates(explainer, batch.x)))
