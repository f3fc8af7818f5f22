"""Ways to hold a selection's size down during training."""

import torch
from torch import Tensor, nn

from tellwhy.core import Amount
from tellwhy.fitted.base import top
from tellwhy.fitted.base.gates import Gate, anchor
from tellwhy.fitted.base.units import ceilings
from tellwhy.fitted.training.devices import widest


class Size(nn.Module):
    """Each way overrides the hooks that it needs."""

    ranks = False
    """Whether it trains a ranking, which a ceiling cuts. Otherwise units are kept above a threshold."""
    amount: Amount | None = None

    def constrain(self, gate: Gate, heads: Tensor, present: Tensor) -> Tensor:
        """Change the selector's output before the gate draws from it."""
        return heads

    def counts(self, present: Tensor) -> Tensor:
        """[B] how many units each row keeps, for a gate that draws an exact number."""
        assert self.amount is not None
        return ceilings(self.amount, present)

    def most(self, units: int) -> int:
        """The most that ``counts`` gives a row of so many units."""
        return (self.amount or Amount(1, True)).ceiling(units)

    def sampled_cost(self, masks: Tensor, present: Tensor) -> Tensor | float:
        """A cost of [M, B, U] sampled masks, which goes through the gradient estimator."""
        return 0.0

    def expected_cost(self, probability: Tensor, present: Tensor) -> Tensor | float:
        """A scalar cost in closed form, from each unit's probability of being kept."""
        return 0.0

    def decide(self, gate: Gate, heads: Tensor, present: Tensor) -> tuple[Tensor, Tensor | float]:
        """For validation: the test-time mask, and the price of its size."""
        mask = (gate.score(heads, present) > 0) * present
        return mask, self.expected_cost(mask, present)


class Penalty(Size):
    """λ times the share of units kept. The paper's equation counts units, but its λ values are for the share."""

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def expected_cost(self, probability: Tensor, present: Tensor) -> Tensor:
        return self.weight * (probability.sum(-1) / present.sum(-1).clamp_min(1)).mean()


class EachRow(Size):
    """Every row keeps ``amount``. With none, each row's size is drawn anew, so that one ranking serves all sizes."""

    ranks = True

    def __init__(self, amount: Amount | None) -> None:
        super().__init__()
        self.amount = amount

    def counts(self, present: Tensor) -> Tensor:
        if self.amount is not None:
            return super().counts(present)
        units = present.sum(-1)
        least = (units / 50).clamp_min(1)
        return (least * (0.6 * units / least).clamp_min(1) ** torch.rand_like(units)).round()

    def constrain(self, gate: Gate, heads: Tensor, present: Tensor) -> Tensor:
        return anchor(heads[..., 0], present, self.counts(present))[..., None]

    def decide(self, gate: Gate, heads: Tensor, present: Tensor) -> tuple[Tensor, float]:
        return top(gate.score(heads, present), self.counts(present), present), 0.0


class OnAverage(Size):
    """The rows of a batch keep ``amount`` on average, and share it out as they like."""

    amount: Amount

    def __init__(self, amount: Amount) -> None:
        super().__init__()
        self.amount = amount

    def constrain(self, gate: Gate, heads: Tensor, present: Tensor) -> Tensor:
        weight, total = self.accounts(present)
        return anchor(heads.view(1, -1), weight.view(1, -1), total.view(1)).view_as(heads)

    def accounts(self, present: Tensor) -> tuple[Tensor, Tensor]:
        """What keeping each unit costs, and what the batch may spend. A share is the mean of the rows' own shares."""
        units = present.sum(-1, keepdim=True)
        weight = present / units.clamp_min(1) if self.amount.is_share else present
        return weight, self.amount.value * (units > 0).sum()

    def threshold(self, scores: Tensor, present: Tensor, allowed: Tensor) -> float:
        """The score above which ``allowed`` units fill the budget, once every row has its best unit."""
        weight, total = self.accounts(present)
        first = top(scores, 1, present)
        rest = (allowed > 0) & (first == 0)
        ranked, order = scores[rest].sort(descending=True)
        spent = (weight * first).sum() + widest(weight[rest][order]).cumsum(0)
        fitting = int((spent <= total + 1e-6).sum())
        if fitting == len(ranked):
            return -1e30
        return float(ranked[max(fitting - 1, 0) : fitting + 1].mean()) if fitting else float(ranked[0])

    def decide(self, gate: Gate, heads: Tensor, present: Tensor) -> tuple[Tensor, float]:
        scores = gate.score(heads, present)
        above = (scores > self.threshold(scores, present, present)) * present
        return torch.maximum(above, top(scores, 1, present)), 0.0
