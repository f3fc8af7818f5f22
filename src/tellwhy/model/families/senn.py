"""Self-explaining networks, for any kind of data."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from tellwhy.core.errors import InputError, TrainingError
from tellwhy.core.notices import notice, warn
from tellwhy.core.objective import Schedule
from tellwhy.core.tasks import Task
from tellwhy.methods.senn import Concepts, Senn, SennObjective, dead_concepts, logits_of
from tellwhy.methods.senn_aggregation import Addition, OwnAggregator, probes
from tellwhy.methods.senn_prototypes import EACH, find_prototypes
from tellwhy.nets.concepts import ColumnConcepts, ImageConcepts, TextConcepts
from tellwhy.options import Settings
from tellwhy.options.group import flag
from tellwhy.training.plan import TrainingContext, epochs_for

if TYPE_CHECKING:
    from tellwhy.audits.context import AuditContext, Findings

CONCEPTS = 8
ROBUSTNESS = {"table": 1e-2, "image": 5e-2, "text": 3e-2}
RECONSTRUCTION = 1.0
SPARSITY = 4e-3


def build(kit: Any, task: Task, settings: Settings, modules: dict[str, Any]) -> Senn:
    _refuse_what_does_not_apply(kit.encoder.kind, settings, modules)
    network = _network(kit, settings.concepts or CONCEPTS, logits_of(task))
    aggregate = Addition()
    if "aggregator" in modules:
        aggregate = OwnAggregator(modules["aggregator"]).eval()
        if fault := aggregate.fault(probes(network.count)):
            raise InputError(f"Your aggregator {fault}. Give a sum of one odd, rising function of each term.")
    return Senn(kit.units, task, network, aggregate, settings.budget().keep)


def _refuse_what_does_not_apply(kind: str, settings: Settings, modules: dict[str, Any]) -> None:
    given = settings.given()
    if role := next((role for role in modules if role != "aggregator"), None):
        raise InputError(f"senn has no {role}. Of your own networks it takes only an aggregator.")
    if settings.task == "retrieval":
        raise InputError("senn does not apply to retrieval. Choose another --method.")
    if settings.pretrained or settings.network not in (None, "conv", "dense"):
        raise InputError(
            "senn has its own networks. Leave out --network and --pretrained; for text, --vectors applies."
        )
    learnt_only = "concepts", "reconstruction", "sparsity", "prototypes"
    if kind == "table" and (extra := next((name for name in learnt_only if name in given), None)):
        raise InputError(
            f"{flag(extra)} applies only to images and text: a table's concepts are its columns. Leave it out."
        )


def _network(kit: Any, count: int, logits: int) -> Concepts:
    if kit.encoder.kind == "table":
        return ColumnConcepts(kit.encoder.levels, logits)
    if kit.encoder.kind == "image":
        return ImageConcepts(kit.shape, count, logits)
    return TextConcepts(kit.embedding(), count, logits)


def _schedule(kind: str, training: TrainingContext) -> Schedule:
    """The kind's own schedule for a predictor, lengthened where concepts have to form first."""
    full, rows = training.plan.full, len(training.train)
    if kind == "image":
        batch = min(full.batch, 128)
        epochs = epochs_for(min(2500, max(800, rows // 4)), rows, batch, 3, 40)
        return replace(full, epochs=epochs, batch=batch, bf16=False, clip=5.0)
    if kind == "text":
        batch = min(full.batch, max(8, rows // 32))
        return replace(full, epochs=epochs_for(800, rows, batch, 3, 30), batch=batch, patience=None)
    return full


def train(explainer: Senn, kit: Any, settings: Settings, training: TrainingContext) -> None:
    kind = kit.encoder.kind
    explainer.start_at(explainer.task.base(training.train))
    chosen = settings.robustness, settings.reconstruction, settings.sparsity
    defaults = ROBUSTNESS[kind], RECONSTRUCTION, SPARSITY
    weights = [default if given is None else given for given, default in zip(chosen, defaults, strict=True)]
    objective = SennObjective(explainer, *weights)
    training.loop("self-explaining network", objective, training.train, training.val, _schedule(kind, training))
    _check_trained(explainer, training)
    if settings.prototypes:
        explainer.tuning["prototypes"] = find_prototypes(explainer, training.train)
        notice(f"The model holds up to {EACH} training rows for each concept. Share it only as you would share them.")


def _check_trained(senn: Senn, training: TrainingContext) -> None:
    val = training.val.sample(2000)
    if isinstance(senn.aggregate, OwnAggregator):
        met = training.over(val.sample(100), lambda batch: senn.terms(senn.parts(batch.x))[:, 0])
        if fault := senn.aggregate.fault(torch.cat([probes(senn.network.count), met]).to(training.loop.device)):
            raise TrainingError(f"After training, your aggregator {fault}. Constrain its parameters, or give another.")
    if dead := dead_concepts(senn, training.over(val, lambda batch: senn.parts(batch.x).activation)):
        warn(f"These concepts hardly vary, and so explain nothing: {', '.join(dead)}. Lower --concepts or --sparsity.")


def extras(explainer: Senn) -> dict[str, Any]:
    """``prototypes`` is None where the concepts are learnt and none were stored, and absent for a table."""
    return {"prototypes": explainer.tuning.get("prototypes")} if explainer.network.learnt else {}


def findings(model: Any, context: AuditContext, options: Any) -> Findings:
    from tellwhy.audits.checks.concepts import audit_senn

    names = model.explainer.concepts() or model.kit.encoder.names
    return audit_senn(model.explainer, names, context, options.stability_radius)
