"""Self-explaining networks (Alvarez-Melis and Jaakkola 2018).

    f(x) = b + g(θ_1(x) h_1(x), ..., θ_k(x) h_k(x))

h are the concepts' activations, θ their relevances, and g is addition unless the user gives another. The intercept b
is a constant: a constant concept would have a relevance of its own, which could predict with no other concept.

Two classes have one logit, the positive class's log-odds. More have one each, and θ sums to zero over the classes,
since a softmax ignores what they share.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tellwhy.core import Amount, Prototypes
from tellwhy.fitted.base import Batch, Evidence, EvidenceNetwork, Objective, Rows, Task, weighted_mean
from tellwhy.fitted.base.units import TensorUnits
from tellwhy.fitted.methods.selection.model import under_ceiling
from tellwhy.fitted.methods.senn.aggregation import Addition
from tellwhy.fitted.methods.senn.concepts import Concepts
from tellwhy.fitted.training.plan import over

EACH = 9
_SEARCHED = 20_000


DEAD_SPREAD = 0.02
"""A learnt concept is dead where its activation's standard deviation is below this. Relevances are bounded, so it then
moves no logit."""


class Parts(NamedTuple):
    activation: Tensor
    """[B, k] h"""
    relevance: Tensor
    """[B, k, logits] θ"""


def logits_of(task: Task) -> int:
    return 1 if task.outputs == 2 else task.outputs


def centred(values: Tensor) -> Tensor:
    """Without what the classes, on the last axis, share."""
    return values if values.shape[-1] == 1 else values - values.mean(-1, keepdim=True)


class Senn(EvidenceNetwork):
    claim = "additive"

    def __init__(
        self, units: TensorUnits, task: Task, network: Concepts, aggregate: Addition, keep: Amount | None
    ) -> None:
        super().__init__(units, task)
        self.network, self.aggregate, self.keep = network, aggregate, keep
        self.intercept = nn.Parameter(torch.zeros(logits_of(task)))

    @torch.no_grad()
    def start_at(self, output: Tensor) -> None:
        """Make [K] ``output`` the prediction with no concept."""
        self.intercept.copy_(output.diff() if self.task.outputs == 2 else output)

    def parts(self, x: Tensor, lifted: Tensor | None = None) -> Parts:
        activation, relevance = self.network.split(self.network.lift(x) if lifted is None else lifted, x)
        return Parts(activation, centred(relevance))

    def terms(self, parts: Parts) -> Tensor:
        """[B, logits, k] θ_i h_i."""
        return parts.relevance.mT * parts.activation[:, None]

    def logits(self, parts: Parts) -> Tensor:
        return centred(self.intercept) + self.aggregate(self.terms(parts))

    def output(self, logits: Tensor) -> Tensor:
        """[..., logits] to the task's [..., K]."""
        return torch.cat([torch.zeros_like(logits), logits], -1) if self.task.outputs == 2 else logits

    def full(self, x: Tensor) -> Tensor:
        return self.output(self.logits(self.parts(x)))

    def forward(self, x: Tensor, keep: Amount | None = None) -> Evidence:
        """A ceiling shortens the list and changes no prediction: ``base`` takes in the concepts that are left off."""
        parts = self.parts(x)
        logits = self.logits(parts)
        rows, explained = torch.arange(x.shape[0], device=x.device), logits.argmax(1)
        relevance = parts.relevance[rows, :, explained]
        contribution, rest = self.aggregate.isolate(relevance * parts.activation)
        mask = under_ceiling(contribution.abs(), torch.ones_like(contribution), keep or self.keep)
        base = centred(self.intercept)[explained] + rest + (contribution * (1 - mask)).sum(1)
        details = {"activation": parts.activation, "relevance": relevance, "contribution": contribution}
        return Evidence(self.output(logits), mask, contribution.abs(), details, base)

    def most(self) -> int:
        return self.network.count if self.keep is None else self.keep.ceiling(self.network.count)

    def concepts(self) -> list[str] | None:
        return [f"concept {i + 1}" for i in range(self.network.count)] if self.network.learnt else None


def dead_concepts(senn: Senn, activation: Tensor) -> list[str]:
    """The learnt concepts that hardly vary over these [N, k] activations."""
    spreads = activation.std(0, correction=0).tolist()
    return [name for name, spread in zip(senn.concepts() or [], spreads, strict=False) if spread < DEAD_SPREAD]


def residual(logits: Tensor, relevance: Tensor, lifted: Tensor, direction: Tensor) -> Tensor:
    """[B, ...] vᵀR for a [B, logits] ``direction`` v, where R = J_x f − θᵀ J_x h is the paper's residual.

    By the product rule R is the part of f's gradient that runs through θ, so h's Jacobian is never formed. That part is
    also what is used under another aggregator, where R itself would not vanish for a constant θ. It is taken
    on logits; on log-probabilities, as in the published code, it does not vanish either.
    """
    (pull,) = torch.autograd.grad(logits, relevance, direction, create_graph=True)
    return torch.autograd.grad(relevance, lifted, pull, create_graph=True)[0]


class SennObjective(Objective):
    """loss(f, y) + λ‖R‖ + ξ·MSE(decoder(h), x) + γ‖h‖₁ for each row: the paper's loss, with a sparsity term.

    With more than two classes, each row draws one ±1 combination of them, whose square estimates ‖R‖² without bias.
    """

    def __init__(self, senn: Senn, robustness: float, reconstruction: float, sparsity: float) -> None:
        super().__init__()
        self.senn, self.robustness, self.reconstruction, self.sparsity = senn, robustness, reconstruction, sparsity

    def forward(self, batch: Batch) -> Tensor:
        return weighted_mean(self._losses(batch, self.senn.units.jitter(batch.x)), batch)

    def validate(self, batch: Batch) -> Tensor:
        with torch.enable_grad():
            return weighted_mean(self._losses(batch, batch.x), batch).detach()

    def parameter_groups(self) -> list[dict[str, Any]]:
        learning = list(self.parameters())
        return [
            {"params": [parameter for parameter in learning if parameter.dim() > 1]},
            {"params": [parameter for parameter in learning if parameter.dim() <= 1], "weight_decay": 0.0},
        ]

    def _losses(self, batch: Batch, x: Tensor) -> Tensor:
        senn, network = self.senn, self.senn.network
        lifted = network.lift(x)
        if self.robustness:
            lifted.requires_grad_()
        parts = senn.parts(x, lifted)
        logits = senn.logits(parts)
        loss = senn.task.loss(senn.output(logits), batch.y)
        if self.robustness:
            signs = torch.randint_like(logits, 2) * 2 - 1
            size = residual(logits, parts.relevance, lifted, signs).flatten(1).square().sum(1)
            loss = loss + self.robustness * ((size + 1e-12).sqrt() - 1e-6)
        if network.learnt:
            error = (network.decode(parts.activation) - network.content(x)).square().mean(1)
            loss = loss + self.reconstruction * error + self.sparsity * parts.activation.abs().sum(1)
        return loss


@torch.no_grad()
def find_prototypes(senn: Senn, train: Rows) -> Prototypes:
    """Among at most 20,000 distinct rows."""
    distinct = np.unique(train.inputs.fingerprints()[train.index], return_index=True)[1]
    rows = train.take(np.sort(distinct)).sample(_SEARCHED)
    activation = over(rows, lambda batch: senn.parts(batch.x).activation, senn.intercept.device)
    values, places = activation.T.topk(min(EACH, len(rows)))
    return {
        name: [
            {"activation": round(value, 4)} | senn.network.prototype(rows.inputs, int(rows.index[place]), concept)
            for value, place in zip(values[concept].tolist(), places[concept].tolist(), strict=True)
        ]
        for concept, name in enumerate(senn.concepts() or [])
    }
