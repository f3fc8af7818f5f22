"""Attention classifiers, for text."""

from tellwhy.core import InputError, Option
from tellwhy.fitted.base import Task
from tellwhy.fitted.methods.attention.model import Attending, Attention, schedule_for
from tellwhy.fitted.methods.attention.networks import AttentionNetwork
from tellwhy.fitted.networks.text.factory import TextFactory
from tellwhy.fitted.training.plan import TrainingContext


def build(factory: TextFactory, task: Task) -> Attention:
    settings = factory.settings
    if settings.pretrained is not None:
        raise InputError(
            f"{Option('pretrained')} does not apply to {Option('method', 'attention')}. Use {Option('vectors')} for "
            f"pretrained word vectors, or audit a fine-tuned classifier with {Option('attention')}."
        )
    if settings.network is not None:
        raise InputError(
            f"{Option('network')} does not apply to {Option('method', 'attention')}. Choose the architecture with "
            f"{Option('encoder')}."
        )
    embedding = factory.embedding()
    network = AttentionNetwork(
        embedding,
        embedding.dim,
        task.outputs,
        encoder=settings.encoder,
        scoring=settings.scoring,
        size=settings.state_size,
        queried=settings.query is not None,
    )
    return Attention(factory.units, task, network, settings.budget().keep)


def train(explainer: Attention, factory: TextFactory, training: TrainingContext) -> None:
    objective = Attending(explainer.network, explainer.task)
    training.loop("attention model", objective, training.train, training.val, schedule_for(training))
