"""Wiegreffe and Pinter's four tests. Each trains whole models, and compares them with the base on held-out rows."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.audits.checks.attention.algorithms import jsd, kl, tvd
from tellwhy.audits.checks.attention.answer import FAR
from tellwhy.audits.checks.attention.subject import Subject, token_counts
from tellwhy.core import Resampler
from tellwhy.fitted.base import Batch, Rows, Task, frozen, weighted_mean
from tellwhy.fitted.methods.attention.attender import Attender, attendable, uniform
from tellwhy.fitted.methods.attention.model import Attending
from tellwhy.fitted.methods.attention.networks import AttentionNetwork
from tellwhy.options import AttentionAuditOptions

_MLPS = 4
_ADVERSARY_EPOCHS = 2
"""Times the base model's."""


class Step(nn.Module):
    """A function of a batch as a module, which holds the network that the function uses."""

    def __init__(self, function: Callable[[Tensor], Tensor], network: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.network = function, network

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def evenly() -> Step:
    return Step(lambda x: uniform(attendable(x)))


def attention_of(network: Attender) -> Step:
    return Step(lambda x: network(x)[1], network)


class Adversary(Attending):
    """TVD(ŷ_a, ŷ_b) − λ KL(α_a ‖ α_b), as in Wiegreffe and Pinter (2019). It sees no label.

    Dropout is off, since the aim is to copy the base model's predictions as closely as can be.
    """

    def __init__(self, network: Attender, task: Task, base: Attender, weight: float) -> None:
        super().__init__(network, task)
        self.base, self.weight, self.frozen = base, weight, ("base",)

    def forward(self, batch: Batch) -> Tensor:
        with torch.backends.cudnn.flags(enabled=False):  # cuDNN has no backward pass in eval mode.
            output, attention = self.network.eval()(batch.x)
        base_output, base_attention = self.base(batch.x)
        moved = tvd(self.task.mean(output), self.task.mean(base_output))
        return weighted_mean(moved - self.weight * kl(attention, base_attention), batch)


class Outcome(NamedTuple):
    """One model on some rows, as [n] arrays. The distances are from the base model."""

    loss: np.ndarray
    accuracy: np.ndarray
    tvd: np.ndarray
    jsd: np.ndarray


def retrain(subject: Subject, resampler: Resampler, options: AttentionAuditOptions) -> dict[str, Any]:
    """The figures. A ``lead`` is how much lower the base's held-out loss is, in nats, row by row."""
    task, held, fresh = subject.task, subject.held, subject.fresh
    assert fresh is not None

    def summary(outcome: Outcome, base: Outcome | None = None) -> dict[str, Any]:
        figures = {name: resampler.mean(values) for name, values in outcome._asdict().items()}
        return figures | ({} if base is None else {"lead": resampler.mean(outcome.loss - base.loss)})

    def trained(stage: str, build: Callable[[], Attending], epochs: int = 1) -> Attending:
        training, schedule = subject.training, subject.schedule
        assert schedule is not None
        objective = training.loop.seeded(stage, build)
        training.loop(
            stage, objective, training.train, training.val, replace(schedule, epochs=epochs * schedule.epochs)
        )
        return objective

    def adversary(weight: float) -> Attending:
        stage = f"adversary at λ = {weight:g}"
        return trained(stage, lambda: Adversary(fresh(), task, subject.network, weight), _ADVERSARY_EPOCHS)

    def mlp(name: str, guide: Step | None) -> Outcome:
        model = trained(f"MLP with the {name} guide", lambda: Attending(_mlp(subject, fresh()), task, guide))
        return _score(subject, model, held)

    base = _score(subject, Attending(subject.network, task), held)
    even = _score(subject, trained("uniform baseline", lambda: Attending(fresh(), task, evenly())), held)
    seeds = [
        _score(subject, trained(f"model of seed {seed + 1}", lambda: Attending(fresh(), task)), held)
        for seed in range(options.retrain_seeds)
    ]
    adversaries = {weight: adversary(weight) for weight in _weights(options)}
    trials = {weight: _score(subject, model, subject.training.val) for weight, model in adversaries.items()}
    best = _best(trials, max(FAR, *(seed.jsd.mean() for seed in seeds)))
    guides = {"uniform": evenly(), "learnt": None, "adversary": attention_of(adversaries[best].network)}
    guided = mlp("base", attention_of(subject.network))
    return {
        "base": summary(base),
        "uniform": summary(even, base),
        "seeds": [summary(seed, base) for seed in seeds],
        "adversaries": [
            {"lambda": weight, "chosen": weight == best, **summary(_score(subject, model, held), base)}
            for weight, model in adversaries.items()
        ],
        "guides": {"base": summary(guided)} | {name: summary(mlp(name, g), guided) for name, g in guides.items()},
    }


def cost(subject: Subject, options: AttentionAuditOptions) -> tuple[int, float]:
    """How many models ``retrain`` trains, and about how many seconds that takes, from the time of a few updates."""
    assert subject.schedule is not None
    training, network = subject.training, subject.network
    counts = token_counts(training.train)
    typical = np.argsort(np.abs(counts - counts.mean()), kind="stable")[: subject.schedule.batch]
    x, seconds = training.train.batch(typical, training.loop.device).x, []
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        for _ in range(5):
            began = time.perf_counter()
            network(x)[0].sum().requires_grad_().backward()
            network.zero_grad()
            seconds.append(time.perf_counter() - began)
    plain, adversaries = 1 + options.retrain_seeds + _MLPS, len(_weights(options))
    updates = subject.schedule.epochs * len(counts) / len(typical) * (plain + 1.3 * _ADVERSARY_EPOCHS * adversaries)
    return plain + adversaries, 1.5 * updates * float(np.median(seconds))  # A third is optimiser and validation.


def _weights(options: AttentionAuditOptions) -> list[float]:
    """λ = 0 is a control: it shows how closely this training can copy the base model at all."""
    return sorted({0.0, *options.adversary_lambda})


def _best(outcomes: dict[float, Outcome], beyond: float) -> float:
    """Of the adversaries whose JSD is ``beyond`` this, the closest in prediction. Failing that, the furthest."""
    if far := [weight for weight, outcome in outcomes.items() if outcome.jsd.mean() > beyond]:
        return min(far, key=lambda weight: outcomes[weight].tvd.mean())
    return max(outcomes, key=lambda weight: outcomes[weight].jsd.mean())


def _mlp(subject: Subject, donor: Attender) -> Attender:
    """Dec(Σ g_t tanh(W e_t + b)), on the embedding of a fresh network."""
    with torch.no_grad():
        inputs = donor.embed(subject.training.train.batch(np.arange(1)).x).shape[-1]
    embedding, outputs = Step(donor.embed, donor), subject.task.outputs
    return AttentionNetwork(
        embedding, inputs, outputs, encoder="tokenwise", scoring="additive", size=128, queried=donor.queried
    )


def _score(subject: Subject, model: Attending, rows: Rows) -> Outcome:
    task = subject.task

    def observe(batch: Batch) -> Tensor:
        (output, attention), (base_output, base_attention) = model.predict(batch.x), subject.network(batch.x)
        right = (output.argmax(1) == batch.y.argmax(1)) * (torch.nan if task.regression else 1.0)
        moved = tvd(task.mean(output), task.mean(base_output))
        return torch.stack([task.loss(output, batch.y), right, moved, jsd(attention, base_attention)], 1)

    with frozen(model, subject.network):
        return Outcome(*subject.training.over(rows, observe).double().numpy().T)
