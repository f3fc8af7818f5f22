"""What makes a rationale short and connected: Lei's penalties, and Bastings's Lagrangian."""

import torch
from torch import Tensor, nn

from tellwhy.fitted.base.gates import Gate
from tellwhy.fitted.methods.selection.size_control import EachRow, OnAverage, Size

DAMPING = 0.5
"""κ: nats for each squared unit of log(rate / target), halved."""


def share(gates: Tensor, present: Tensor) -> Tensor:
    """[..., B] the share of words that a mask keeps. For probabilities, it is the expected L0 over the length."""
    return gates.sum(-1) / present.sum(-1).clamp_min(1)


def switches(gates: Tensor, present: Tensor) -> Tensor:
    """[..., B] Σ |z_t − z_{t−1}| over the length. For independent probabilities, it is the expected fused lasso."""
    before, after = gates[..., :-1], gates[..., 1:]
    return share((before * (1 - after) + (1 - before) * after) * present[:, 1:], present)


class Penalties(Size):
    """Ω(z) = λ₁ Σ z_t + λ₂ Σ |z_t − z_{t−1}|, with λ₂ = ``coherence`` λ₁, as in Lei et al. (2016).

    Both sums are divided by the length, so that one λ₁ suits short and long texts.
    """

    def __init__(self, weight: float, coherence: float) -> None:
        super().__init__()
        self.weight, self.coherence = weight, coherence

    def sampled_cost(self, masks: Tensor, present: Tensor) -> Tensor:
        return self.weight * (share(masks, present) + self.coherence * switches(masks, present))

    def decide(self, gate: Gate, heads: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        mask, _ = super().decide(gate, heads, present)
        return mask, self.sampled_cost(mask, present).mean()


class Multiplier(nn.Module):
    """A Lagrange multiplier for the constraint c ≤ 0. It moves only in training, once for each call:

    m ← β m + (1 − β) c        λ ← clip(λ exp(η m), least, 5)
    """

    moving_buffers = True
    value: Tensor
    average: Tensor

    def __init__(self, start: float = 0.01, lr: float = 0.1, decay: float = 0.9, least: float = 1e-4) -> None:
        super().__init__()
        self.lr, self.decay, self.least = lr, decay, least
        self.register_buffer("value", torch.tensor(start))
        self.register_buffer("average", torch.tensor(0.0))

    def forward(self, excess: Tensor) -> Tensor:
        """λ c. One step's c moves λ as if it lay within ±1, or a distant start would drive λ to its limit."""
        if self.training:
            self.average.lerp_(excess.detach().clamp(-1, 1), 1 - self.decay)
            self.value.mul_((self.lr * self.average).exp()).clamp_(self.least, 5)
        return self.value.clone() * excess


class Lagrangian(Size):
    """Holds the expected rate R₀ at ``budget``, and the expected transitions R₁ under ``transitions``.

        cost = Σ_j λ_j (R_j / ρ_j − 1) + κ/2 log²(R_j / ρ_j)

    Three things depart from Bastings et al. Constraints are relative, so that one step size suits any target. The
    squared term, as in an augmented Lagrangian, damps the multipliers' swings. And since a positive λ gives only an
    upper bound, a second one bounds R₀ from below.

    With ``coherence``, sampled transitions cost that many times what a kept word does: Lei's Ω, with λ₁ found here.
    """

    def __init__(self, budget: EachRow | OnAverage, coherence: float = 0.0, transitions: float | None = None) -> None:
        super().__init__()
        self.budget, self.coherence, self.transitions, self.ranks = budget, coherence, transitions, budget.ranks
        self.on_length, self.on_shortfall, self.on_transitions = Multiplier(), Multiplier(), Multiplier()

    def targets(self, present: Tensor) -> Tensor:
        """[B] each row's ρ₀, as a share of its words."""
        words = present.sum(-1).clamp_min(1)
        if isinstance(self.budget, EachRow):
            return self.budget.counts(present) / words
        amount = self.budget.amount
        return torch.full_like(words, amount.value) if amount.is_share else (amount.value / words).clamp_max(1)

    def ratios(self, probability: Tensor, present: Tensor) -> tuple[Tensor, Tensor | None]:
        """R₀ / ρ₀, for each row under a ceiling and else for the batch; and R₁ / ρ₁. Empty rows do not count."""
        filled = present.sum(-1) > 0
        if not filled.any():
            return probability.new_ones(()), None
        length = (share(probability, present) / self.targets(present))[filled]
        fused = None if self.transitions is None else switches(probability, present)[filled].mean() / self.transitions
        return length if self.ranks else length.mean(), fused

    def damping(self, length: Tensor, fused: Tensor | None) -> Tensor:
        squares = (length + 1e-6).log().square().mean()
        return DAMPING / 2 * (squares if fused is None else squares + fused.clamp_min(1).log().square())

    def expected_cost(self, probability: Tensor, present: Tensor) -> Tensor:
        length, fused = self.ratios(probability, present)
        cost = self.damping(length, fused) + self.on_length(length.mean() - 1) + self.on_shortfall(1 - length.mean())
        cost = cost + self._barrier(probability, present)
        return cost if fused is None else cost + self.on_transitions(fused - 1)

    def _barrier(self, probability: Tensor, present: Tensor) -> Tensor:
        """Nothing until far too many gates are open. There R₀'s own gradient vanishes, and log(1 − R₀)'s does not."""
        closed, wanted = (present - probability).sum(), (present.sum(-1) * (1 - self.targets(present))).sum()
        return DAMPING * ((wanted / 4 + 1e-6) / (closed + 1e-6)).log().relu()

    def sampled_cost(self, masks: Tensor, present: Tensor) -> Tensor | float:
        if not self.coherence:
            return 0.0
        return self.coherence * self.on_length.value.clone() * switches(masks, present) / self.targets(present)

    def decide(self, gate: Gate, heads: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Hard masks of the asked-for size. An epoch whose gates are far from their targets pays for that."""
        mask, _ = self.budget.decide(gate, heads, present)
        return mask, self.damping(*self.ratios(gate.draw(heads, present).probability, present))
