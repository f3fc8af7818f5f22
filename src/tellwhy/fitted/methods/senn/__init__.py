"""Self-explaining networks."""

import torch

from tellwhy.core import InputError, Option, TrainingError, notice, warn
from tellwhy.fitted.base import Task
from tellwhy.fitted.methods.senn.aggregation import Addition, OwnAggregator, probes
from tellwhy.fitted.methods.senn.columns import ColumnConcepts
from tellwhy.fitted.methods.senn.concepts import Concepts
from tellwhy.fitted.methods.senn.images import ImageConcepts
from tellwhy.fitted.methods.senn.model import EACH, Senn, SennObjective, dead_concepts, find_prototypes, logits_of
from tellwhy.fitted.methods.senn.words import TextConcepts
from tellwhy.fitted.networks.factory import NetworkFactory, Networks
from tellwhy.fitted.training.plan import TrainingContext
from tellwhy.options import Settings

CONCEPTS = 8
NETWORKS: dict[str, type[Concepts]] = {"table": ColumnConcepts, "image": ImageConcepts, "text": TextConcepts}
RECONSTRUCTION = 1.0
SPARSITY = 4e-3
_DEFAULT_NETWORKS = None, "conv", "detail", "dense", "linear", "wide"
"""Those that a kind of data fills in by itself. They serve only an audit's evaluator here."""


def build(factory: NetworkFactory, task: Task) -> Senn:
    settings = factory.settings
    modules, design = factory.networks, NETWORKS[factory.modality.kind]
    _refuse_what_does_not_apply(design.learnt, settings, modules)
    network = design.of(factory, settings.concepts or CONCEPTS, logits_of(task))
    aggregate = Addition()
    if "aggregator" in modules:
        aggregate = OwnAggregator(modules["aggregator"]).eval()
        if fault := aggregate.fault(probes(network.count)):
            raise InputError(f"Your aggregator {fault}. Give a sum of one odd, rising function of each term.")
    return Senn(factory.units, task, network, aggregate, settings.budget().keep)


def _refuse_what_does_not_apply(learnt: bool, settings: Settings, modules: Networks) -> None:
    given = settings.given()
    if role := next((role for role in modules if role != "aggregator"), None):
        raise InputError(f"senn has no {role}. Of your own networks it takes only an aggregator.")
    if settings.task == "retrieval":
        raise InputError(f"senn does not apply to retrieval. Choose another {Option('method')}.")
    if settings.pretrained or settings.network not in _DEFAULT_NETWORKS:
        raise InputError(
            f"senn has its own networks. Leave out {Option('network')} and {Option('pretrained')}; for text, "
            f"{Option('vectors')} applies."
        )
    learnt_only = "concepts", "reconstruction", "sparsity", "prototypes"
    if not learnt and (extra := next((name for name in learnt_only if name in given), None)):
        raise InputError(
            f"{Option(extra)} applies only to images and text: a table's concepts are its columns. Leave it out."
        )


def train(explainer: Senn, factory: NetworkFactory, training: TrainingContext) -> None:
    settings = factory.settings
    explainer.start_at(explainer.task.base(training.train))
    chosen = settings.robustness, settings.reconstruction, settings.sparsity
    defaults = explainer.network.robustness, RECONSTRUCTION, SPARSITY
    weights = [default if given is None else given for given, default in zip(chosen, defaults, strict=True)]
    objective = SennObjective(explainer, *weights)
    schedule = explainer.network.schedule(training.plan.full, len(training.train))
    training.loop("self-explaining network", objective, training.train, training.val, schedule)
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
        warn(
            f"These concepts hardly vary, and so explain nothing: {', '.join(dead)}. Lower {Option('concepts')} or "
            f"{Option('sparsity')}."
        )
