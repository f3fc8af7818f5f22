"""Attention classifiers, for text."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tellwhy.core.errors import InputError
from tellwhy.core.network import adapt_networks
from tellwhy.core.tasks import Task
from tellwhy.methods.attention import Attending, Attention, schedule_for
from tellwhy.nets.attention import AttentionNetwork
from tellwhy.options import Settings
from tellwhy.options.group import flag
from tellwhy.training.plan import TrainingContext

if TYPE_CHECKING:
    from tellwhy.audits.context import AuditContext, Findings
    from tellwhy.data.text import TextInputs
    from tellwhy.model.kits.text import TextKit

_REMEDIES = {
    "pretrained": "Use --vectors for pretrained word vectors, or audit a fine-tuned classifier with --attention.",
    "network": "Choose the reader with --encoder.",
}
_ENCODERS = {"bilstm": "a BiLSTM", "conv": "a convolutional encoder", "tokenwise": "a token-wise encoder"}


def build(kit: TextKit, task: Task, settings: Settings, modules: dict[str, Any]) -> Attention:
    for name, remedy in _REMEDIES.items():
        if getattr(settings, name) is not None:
            raise InputError(f"{flag(name)} does not apply to --method attention. {remedy}")
    embedding = kit.embedding()
    network = AttentionNetwork(
        embedding,
        embedding.dim,
        task.outputs,
        encoder=settings.encoder,
        scoring=settings.scoring,
        size=settings.state_size,
        queried=settings.query is not None,
    )
    return Attention(kit.units, task, network, settings.budget().keep)


def train(explainer: Attention, kit: TextKit, settings: Settings, training: TrainingContext) -> None:
    objective = Attending(explainer.network, explainer.task)
    training.loop("attention model", objective, training.train, training.val, schedule_for(training))


def findings(model: Any, context: AuditContext, options: Any) -> Findings:
    from tellwhy.audits.checks.attention import Subject, examine

    settings, task = model.settings, model.explainer.task

    def fresh() -> Any:
        network = build(model.kit, task, settings, {}).network
        adapt_networks(network, context.training.train)
        return network

    scoring = "Additive" if settings.scoring == "additive" else "Dot-product"
    subject = Subject(
        network=model.explainer.network,
        task=task,
        about=f"{scoring} attention over {_ENCODERS[settings.encoder]}.",
        held=context.held,
        labels=list(model.target.labels),
        spell=partial(_words, context.held.inputs),  # type: ignore[arg-type]
        training=context.training,
        fresh=fresh,
        schedule=replace(schedule_for(context.training), **settings.overrides()),
    )
    return examine(subject, context.resampler, options)


def _words(inputs: TextInputs, row: int) -> list[str]:
    texts = [column[row] for column in inputs.texts.values()]
    words = inputs.words[inputs.offsets[row] : inputs.offsets[row + 1]].tolist()
    return [texts[0 if in_query else -1][start:end] for _, in_query, _, start, end in words]
