"""The audit of a self-explaining network: faithfulness, stability, and whether its concepts carry anything."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits import lipschitz as stability
from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.context import AuditContext
from tellwhy.audits.target import TargetAudit
from tellwhy.core import Figure, Prototypes, warn
from tellwhy.fitted.base import Batch
from tellwhy.fitted.methods.senn.model import Parts, Senn, dead_concepts, find_prototypes
from tellwhy.fitted.training.devices import widest

CONCEPTS_SHARE = 0.5
"""With every relevance held at its average, the model must keep this share of its gain over the base rate."""
_LEAST_GROUPS = 30
_SEARCHED_VALUES = 400_000
_NEIGHBOURHOOD = 2000


def audit_senn(senn: Senn, names: list[str], context: AuditContext, radius: float) -> Findings:
    """``names`` are the concepts'."""
    training, held = context.training, context.held
    activation = training.over(held, lambda batch: senn.parts(batch.x).activation)
    columns = training.over(held, partial(faithfulness, senn)).double().numpy().T
    correlations = dict(zip(("relevance", "contribution"), columns, strict=True))
    undefined = {key: int(np.isnan(r).sum()) for key, r in correlations.items()}
    alone, verdict, reason = _concepts_alone(senn, context)
    dead = dead_concepts(senn, activation)
    if dead:
        warn(f"On held-out rows these concepts hardly vary, and so explain nothing: {', '.join(dead)}.")
    figures = {
        "faithfulness": {key: context.resampler.mean(r) for key, r in correlations.items()} | {"undefined": undefined},
        "stability": training.loop.seeded("stability", lambda: _stability(senn, context, radius)),
        "concepts_alone": alone,
        "concepts_share": CONCEPTS_SHARE,
        "reconstruction": _reconstruction(senn, context) if senn.network.learnt else None,
        "dead": dead,
        "concepts": _each_concept(senn, names, activation, context),
    }
    return Findings({"senn": figures}, {"concepts": verdict}, {"concepts": reason})


def faithfulness(senn: Senn, batch: Batch) -> Tensor:
    """[B, 2] Pearson's r over a row's concepts, between what removing one costs and its relevance, then contribution.

    The cost is the fall in the predicted class's probability, or in the value. r is NaN where either side is constant.
    """
    parts = senn.parts(batch.x)
    terms, logits = senn.terms(parts), widest(senn.logits(parts))
    each = widest(senn.aggregate.isolate(terms.flatten(0, 1))[0].view_as(terms))
    output, without = senn.output(logits), senn.output(logits[:, None] - each.mT)
    rows, chosen = torch.arange(len(output), device=output.device), output.argmax(1)
    if not senn.task.regression:
        output, without = output.softmax(-1), without.softmax(-1)
    cost = output[rows, chosen, None] - without[rows, :, chosen]
    towards = 2 * chosen[:, None] - 1 if senn.task.outputs == 2 else 1
    explained = logits.argmax(1)
    scores = widest(parts.relevance[rows, :, explained]), each[rows, explained]
    return torch.stack([_pearson(cost, towards * score) for score in scores], 1)


def _pearson(first: Tensor, second: Tensor) -> Tensor:
    varies = (first.amax(1) > first.amin(1)) & (second.amax(1) > second.amin(1))
    first, second = (side - side.mean(1, keepdim=True) for side in (first, second))
    return torch.where(varies, (first * second).sum(1) / (first.norm(dim=1) * second.norm(dim=1)), torch.nan)


def _stability(senn: Senn, context: AuditContext, radius: float) -> dict[str, Any]:
    """Of all the relevances, against the concepts as in the paper, and against the input."""
    network, held, training = senn.network, context.held, context.training
    order = np.random.default_rng(training.loop.seed).permutation(len(held))
    with torch.no_grad():
        example = network.lift(held.batch(order[:16], training.loop.device).x)
    continuous = bool(network.movable(example).any())
    most = int(np.clip(_SEARCHED_VALUES // example[0].numel(), 50, 500)) if continuous else _NEIGHBOURHOOD
    positions = np.sort(order[:most])
    rows = held.take(positions)
    relevance = training.over(rows, lambda batch: senn.parts(batch.x).relevance)
    if continuous:
        estimates = training.over(rows, lambda batch: _ascend(senn, batch.x, radius)).T.unbind()
    else:
        content = training.over(rows, lambda batch: network.content(batch.x))
        activation = training.over(rows, lambda batch: senn.parts(batch.x).activation)
        estimates = tuple(stability.by_neighbours(relevance, basis, content) for basis in (activation, content))
    resampler = context.resampler.take(positions)
    by_concepts, by_input = (stability.summarise(one, relevance, resampler) for one in estimates)
    search = {"search": "ascent", "radius": radius} if continuous else {"search": "neighbours", "radius": None}
    return search | {"by_concepts": by_concepts, "by_input": by_input}


def _ascend(senn: Senn, x: Tensor, radius: float) -> Tensor:
    def look(points: Tensor, by_concepts: bool) -> tuple[Tensor, Tensor]:
        parts = senn.parts(x, points)
        return parts.relevance, parts.activation if by_concepts else points

    lifted = senn.network.lift(x)
    search = partial(stability.by_ascent, x=lifted, movable=senn.network.movable(lifted), radius=radius)
    by_input = search(partial(look, by_concepts=False))
    # A number's activation is the number itself, so for a table the two distances are one.
    return torch.stack([search(partial(look, by_concepts=True)) if senn.network.learnt else by_input, by_input], 1)


def _concepts_alone(senn: Senn, context: AuditContext) -> tuple[Figure, str, str]:
    """The relevance network can do all the predicting while the concepts mean nothing. This finds that out.

    The relevances are held at their training mean, and the intercept is moved so that the mean logit stays.
    """
    training, held, task = context.training, context.held, senn.task
    train = training.train.sample(5000)

    def mean_of(function: Callable[[Parts], Tensor]) -> Tensor:
        return training.over(train, lambda batch: function(senn.parts(batch.x))).mean(0).to(training.loop.device)

    average = mean_of(lambda parts: parts.relevance)

    def steady(parts: Parts) -> Tensor:
        return senn.logits(Parts(parts.activation, average.expand_as(parts.relevance)))

    shift = mean_of(lambda parts: senn.logits(parts) - steady(parts))

    def losses(batch: Batch) -> Tensor:
        parts = senn.parts(batch.x)
        return task.loss(senn.output(torch.stack([senn.logits(parts), steady(parts) + shift])), batch.y).T

    at_base = task.loss(task.base(training.train).expand_as(held.y), held.y)
    whole, alone = (at_base[:, None] - training.over(held, losses)).double().numpy().T
    gain, share = context.resampler.mean(whole), context.resampler.ratio(alone, whole)
    if context.resampler.groups < _LEAST_GROUPS:
        return None, "inconclusive", "There are too few held-out rows to tell whether the concepts do the predicting."
    if gain is None or share is None or gain["low"] <= 0:
        return None, "inconclusive", "The model is not shown to beat the base rate, so there is little to explain."
    told = f"With every relevance held at its average, the model keeps {max(0.0, share['value']):.0%} of its gain"
    if share["low"] >= CONCEPTS_SHARE:
        return share, "pass", f"{told}: the concepts do most of the predicting."
    if share["high"] < CONCEPTS_SHARE:
        return share, "fail", f"{told}: the relevances do most of the predicting, and nothing explains them."
    return share, "inconclusive", f"{told}, which these rows cannot tell from the {CONCEPTS_SHARE:.0%} required."


def _reconstruction(senn: Senn, context: AuditContext) -> dict[str, Any]:
    """``relative`` is over the error of giving every row the mean training row: at 1 the concepts hold nothing."""
    network, training = senn.network, context.training
    mean = (
        training.over(training.train.sample(2000), lambda batch: network.content(batch.x))
        .mean(0)
        .to(training.loop.device)
    )

    def errors(batch: Batch) -> Tensor:
        content, rebuilt = network.content(batch.x), network.decode(senn.parts(batch.x).activation)
        return torch.stack([(guess - content).square().mean(1) for guess in (rebuilt, mean)], 1)

    error, plain = training.over(context.held, errors).double().numpy().T
    return {"error": context.resampler.mean(error), "relative": context.resampler.ratio(error, plain)}


def _each_concept(senn: Senn, names: list[str], activation: Tensor, context: AuditContext) -> list[dict[str, Any]]:
    """``share`` is of all the contributions' sizes."""
    sizes = context.training.over(context.held, lambda batch: senn(batch.x).score).mean(0)
    columns = activation.mean(0), activation.std(0, correction=0), sizes / sizes.sum().clamp_min(1e-12)
    return [
        {"name": name, "mean": mean, "spread": spread, "share": share}
        for name, (mean, spread, share) in zip(names, torch.stack(columns, 1).tolist(), strict=True)
    ]


class ConceptTests(Check):
    key = "senn"
    conclusions = {
        ("concepts", "pass"): "The concepts do most of the predicting",
        ("concepts", "fail"): "The relevances, which nothing explains, do most of the predicting",
        ("concepts", "inconclusive"): "This audit cannot tell whether the concepts do the predicting",
    }

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self.prototypes: dict[str, Prototypes] = {}

    def examine(self, candidate: Candidate) -> Findings | None:
        if candidate.adapter is None or not isinstance(senn := candidate.adapter.model.explainer, Senn):
            return None
        context, count = self.audit.context_for(candidate.adapter), senn.network.count
        if (names := senn.concepts()) is None:
            names = context.held.inputs.describe(np.zeros(count, int), np.arange(count))["unit"].tolist()
        else:
            self.prototypes[candidate.name] = find_prototypes(senn, context.training.train)
        return audit_senn(senn, names, context, self.audit.options.stability_radius)
