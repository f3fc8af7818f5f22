"""The HardKuma gate (Bastings et al. 2019): exactly zero or one with some probability, and yet differentiable.

A Kumaraswamy variable k on (0, 1) is stretched to (LOW, HIGH) and clipped:

    F(k) = 1 − (1 − kᵃ)ᵇ        k = F⁻¹(u),  u uniform        z = clip(LOW + (HIGH − LOW) k, 0, 1)
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base.gates import Draw, Gate

LOW, HIGH = -0.1, 1.1
SHAPES = (1e-6, 100.0)
"""The range of a and b."""
_TAIL = 0.001
"""u stays this far from zero and one, where the sample's gradient is unbounded."""


def _log_complement(log_p: Tensor) -> Tensor:
    """log(1 − p), accurate at both ends and with a finite gradient."""
    half = -math.log(2)
    near_one = (-log_p.clamp(half, -1e-30).expm1()).log()
    return torch.where(log_p > half, near_one, (-log_p.clamp_max(half).exp()).log1p())


class Kuma(NamedTuple):
    """Kumaraswamy distributions, and what stretching and clipping makes of them."""

    a: Tensor
    b: Tensor

    def log_above(self, k: float) -> Tensor:
        """log(1 − F(k))."""
        return self.b * _log_complement(self.a * math.log(k))

    def sample(self, u: Tensor) -> Tensor:
        """z from uniform noise."""
        k = (_log_complement((-u).log1p() / self.b) / self.a).exp()
        return (LOW + (HIGH - LOW) * k).clamp(0, 1)

    def log_open(self) -> Tensor:
        """log P(z > 0). Its exponential, summed over words, is the expected L0."""
        return self.log_above(-LOW / (HIGH - LOW))

    def log_outcomes(self) -> tuple[Tensor, Tensor, Tensor]:
        """log P(z = 0), log P(0 < z < 1) and log P(z = 1)."""
        above_zero, one = self.log_open(), self.log_above((1 - LOW) / (HIGH - LOW))
        return _log_complement(above_zero), above_zero + _log_complement(one - above_zero), one


class HardKuma(Gate):
    """Each word's gate is drawn independently, with the selector's two heads, through a softplus, as a and b."""

    heads = 2

    def distribution(self, heads: Tensor) -> Kuma:
        return Kuma(*functional.softplus(heads.float()).clamp(*SHAPES).unbind(-1))

    def draw(self, heads: Tensor, present: Tensor) -> Draw:
        kuma = self.distribution(heads)
        z = kuma.sample(_TAIL + (1 - 2 * _TAIL) * torch.rand_like(kuma.a))
        return Draw(z * present, z.new_zeros(len(z)), kuma.log_open().exp() * present)

    def score(self, heads: Tensor, present: Tensor, threshold: float = 0.0) -> Tensor:
        """Above zero where the paper's test-time rule selects: unless z = 0 is the likeliest of the three outcomes.

        Where the likeliest is a fraction, the paper passes E[k] to the predictor. Here the word is kept whole, since a
        fraction could carry the label unseen.
        """
        zero, between, one = self.distribution(heads).log_outcomes()
        return torch.maximum(between, one) - zero
