"""The choice, on validation rows, between ``network="mil"`` and a kind of data's usual design.

Scoring each patch or window finds something that can lie anywhere, and cannot read a shape such as the heart's width.
It is quick, so it is trained first. The usual design is trained in full only where the scores leave a doubt.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tellwhy.core import Option, PathLike, notice
from tellwhy.data.splits import TRAIN, VAL
from tellwhy.fitted.base import EvidenceNetwork, Rows, adapt_networks
from tellwhy.fitted.base.rows import rows_of
from tellwhy.fitted.base.units import sameness
from tellwhy.fitted.methods.auroc import Auroc
from tellwhy.fitted.methods.mil import with_finding
from tellwhy.fitted.methods.surrogate import train_whole
from tellwhy.fitted.model import Model, train_explainer
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.pipeline import TrainingData, assemble, shared_stages, training_contexts, whole_input_model
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.options import Settings

_TIE, _SMALL, _LARGE = 0.01, 0.02, 0.05
"""Differences in AUROC."""
_IN_ONE_PLACE = 0.75
"""Where this share of the evidence is in one set of units, little is gained by looking before choosing."""
_MOST_ROWS, _ROWS_FOR_SAMENESS = 2000, 128


def alternative(asked: Settings, prepared: TrainingData) -> NetworkFactory | None:
    """The factory of ``mil`` networks, where the user has left the design open and the data allows them."""
    is_open = asked.method in (None, "realx") and not (asked.network or asked.recipe or asked.glance)
    if not is_open or asked.penalty is not None or [target.task for target in prepared.targets] != ["classification"]:
        return None
    factory = prepared.factory.as_mil(prepared.data.source.unreported(), np.flatnonzero(prepared.parts == TRAIN))
    data, labels = prepared.data, prepared.training_targets[0]
    val = rows_of(data, prepared.inputs, labels, prepared.parts == VAL, data.groups())
    if factory is not None and (not len(val) or Auroc.of(val.y, val).chance >= 1):
        method = prepared.factory.settings.method
        notice(
            f"There are too few validation rows of each class to choose a design, so {method} has its usual "
            f"networks. If the task is to find something anywhere, give {Option('network', 'mil')}."
        )
        return None
    return factory


@dataclass(frozen=True)
class _Design:
    factory: NetworkFactory
    training: TrainingContext

    @cached_property
    def explainer(self) -> EvidenceNetwork:
        return train_explainer(self.factory, self.training.train.y.shape[1], self.training)

    @cached_property
    def val(self) -> Rows:
        return self.training.val.sample(_MOST_ROWS)

    @cached_property
    def evidence(self) -> Auroc:
        return Auroc.of(self.training.over(self.val, lambda batch: self.explainer(batch.x).output), self.val)

    @property
    def size(self) -> float:
        return float(self.training.over(self.val, lambda batch: self.explainer(batch.x).mask.sum(1)).mean())

    def whole(self, explainer: EvidenceNetwork) -> Auroc:
        return Auroc.of(self.training.over(self.val, lambda batch: explainer.full(batch.x)), self.val)

    def same_units(self) -> float:
        """Of the evidence for rows that have the finding, the share that lies in one set of units."""
        rows = with_finding(self.training.train, self.explainer.finding)
        masks = self.training.over(rows.sample(_ROWS_FOR_SAMENESS), lambda batch: self.explainer(batch.x).mask)
        return sameness(masks)["same_units"]


def fit_better_design(prepared: TrainingData, factory: NetworkFactory, checkpoints: PathLike | None) -> Model:
    """``factory`` is the ``alternative``."""
    encoder, source = factory.modality.encoder, prepared.data.source.unreported()
    inputs = prepared.inputs if encoder == prepared.factory.modality.encoder else encoder.encode_own(source)
    with shared_stages(checkpoints) as folder:
        (training,) = training_contexts(prepared, prepared.factory, folder)
        train, val = (replace(rows, inputs=inputs) for rows in (training.train, training.val))
        usual = _Design(prepared.factory, training)
        mil = _Design(factory, TrainingContext(train, val, training.loop, factory.plan(train)))
        notice(f"Trying whether a few {factory.units.plural} decide the class, wherever they lie.")
        chosen, reason = _choose(mil, usual)
        _announce(chosen is mil, reason, factory, prepared.factory)
        return assemble(prepared, chosen.factory, [(chosen.explainer, chosen.training)])


def _choose(mil: _Design, usual: _Design) -> tuple[_Design, str]:
    """The design, and the figures that decided it."""
    plural = mil.factory.units.plural
    if not mil.evidence.beats_chance:
        return usual, f"the best-scoring {plural} predict no better than a guess (AUROC {mil.evidence})"
    figures = f"the best-scoring {plural} have an AUROC of {mil.evidence}"
    if not (moves := mil.same_units() < _IN_ONE_PLACE):
        figures += f", but they are much the same {plural} in every row"
    if moves:
        scored = mil.whole(mil.explainer)
        if scored.value >= 1 - _SMALL and mil.evidence.value >= 1 - _LARGE:
            return mil, figures
        whole = _whole_input(mil, usual)
        if not (whole.leads(scored, _SMALL, 1) or whole.leads(mil.evidence, _LARGE, 2)):
            return mil, f"{figures}. A network that reads the whole input at once has {whole}"
    method = usual.factory.settings.method
    notice(f"That leaves a doubt, so {method} is trained with its usual networks too.")
    is_better = mil.evidence.leads(usual.evidence, _TIE if moves else _LARGE)
    return mil if is_better else usual, (
        f"{figures}. The evidence of {method}'s usual networks has {usual.evidence}, from {usual.size:.3g} {plural} a "
        f"row against {mil.size:.3g}"
    )


def _whole_input(mil: _Design, usual: _Design) -> Auroc:
    """The usual design's first stage, which its evidence is not expected to beat."""
    outputs, loop = usual.val.y.shape[1], usual.training.loop
    if (head := loop.seeded("model", lambda: mil.factory.whole_input_head(outputs))) is None:
        return usual.whole(whole_input_model(usual.factory, outputs, usual.training))
    units, training = usual.factory.units, usual.training
    loop.seeded("model", lambda: adapt_networks(head, training.train))
    train_whole(head, units, usual.factory.task(outputs), training)
    return Auroc.of(training.over(usual.val, lambda batch: head(batch.x, units.present(batch.x))), usual.val)


def _announce(is_mil: bool, reason: str, mil: NetworkFactory, usual: NetworkFactory) -> None:
    noun, option = mil.units.noun, Option("network", "mil")
    if not is_mil:
        method = usual.settings.method
        notice(f"Chose {method} with its usual networks, and not {option}. On validation rows, {reason}.")
        return
    notice(
        f"Chose realx with {option}, which scores each {noun} and keeps the best. The input is "
        f"{mil.modality.describe()}. On validation rows, {reason}. The model looks at everything before it chooses, "
        f"so audit it. For evidence that cannot leak, give {Option('method', 'stepwise')}."
    )
