"""Gates: distributions over masks. All their arithmetic is in float32."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Draw(NamedTuple):
    mask: Tensor
    """[B, U] zeros and ones, or fractions that carry a gradient where the gate is reparameterised."""
    log_prob: Tensor
    """[B] the mask's log-probability. Zero where the gate is reparameterised."""
    probability: Tensor
    """[B, U] each unit's probability of being kept, with a gradient; zero on padding."""


class Gate(nn.Module):
    """Turns a selector's [B, U, heads] output into masks."""

    heads = 1

    def draw(self, heads: Tensor, present: Tensor) -> Draw:
        raise NotImplementedError

    def score(self, heads: Tensor, present: Tensor, threshold: float = 0.0) -> Tensor:
        """[B, U] the test-time rule: a unit is kept where its score exceeds ``threshold``.

        Only a gate that feeds its decisions back needs to look at ``threshold`` itself.
        """
        return heads[..., 0].float()


class Bernoulli(Gate):
    """Each unit is kept independently, with the selector's output as its logit."""

    def draw(self, heads: Tensor, present: Tensor) -> Draw:
        logits = self.score(heads, present)
        mask = (logits + logistic_noise(logits) > 0).float() * present
        return Draw(mask, bernoulli_log_prob(logits, mask, present), logits.sigmoid() * present)


class Concrete(Gate):
    """L2X's gate: the elementwise maximum of ``k`` Concrete samples over the units."""

    def draw(
        self, heads: Tensor, present: Tensor, k: Tensor | None = None, most: int = 1, temperature: float = 0.1
    ) -> Draw:
        """No ``k`` is above ``most``. Looking that up here would wait for the device."""
        logits = self.score(heads, present).masked_fill(present == 0, -1e9)
        k = torch.ones(len(logits), device=logits.device) if k is None else k
        uniform = torch.rand(len(logits), most, logits.shape[1], device=logits.device).clamp(1e-10, 1 - 1e-7)
        samples = ((logits[:, None] - (-uniform.log()).log()) / temperature).softmax(-1)
        used = torch.arange(samples.shape[1], device=logits.device) < k[:, None]
        mask = (samples * used[..., None]).amax(1) * present
        return Draw(mask, torch.zeros_like(k), mask)


def relax(noisy: Tensor, progress: float) -> Tensor:
    """Noisy logits to a Concrete mask, whose temperature falls from 0.5 to 0.2 as ``progress`` goes from 0 to 1."""
    return (noisy / (0.5 - 0.3 * progress)).sigmoid()


def logistic_noise(like: Tensor) -> Tensor:
    return torch.rand_like(like).logit(1e-6)


def bernoulli_log_prob(logits: Tensor, mask: Tensor, present: Tensor) -> Tensor:
    return -(functional.binary_cross_entropy_with_logits(logits, mask, reduction="none") * present).sum(-1)


def anchor(logits: Tensor, present: Tensor, size: Tensor) -> Tensor:
    """Shift each row of [R, U] logits so that its expected number of kept units is ``size`` [R].

    Each unit counts as much as its entry in ``present``.

    This holds a budget with no multiplier to tune, and rules out collapse. The shift is found by bisection. Its
    gradient is exact, from the implicit function theorem: a mean of the logits' changes, weighted by p(1 − p).
    """
    with torch.no_grad():
        size = torch.minimum(size, present.sum(-1) * 0.999)[:, None]
        low, high = logits.amin(-1, keepdim=True) - 12, logits.amax(-1, keepdim=True) + 12
        shift, reach = (low + high) / 2, (high - low) / 4
        for _ in range(14):
            shift = shift + reach * (((logits - shift).sigmoid() * present).sum(-1, keepdim=True) - size).sign()
            reach = reach / 2
        probability = (logits - shift).sigmoid()
        weight = (probability * (1 - probability) + 1e-12) * present
        weight = weight / weight.sum(-1, keepdim=True).clamp_min(1e-20)
    moved = (weight * logits).sum(-1, keepdim=True)
    return logits - shift - (moved - moved.detach())
