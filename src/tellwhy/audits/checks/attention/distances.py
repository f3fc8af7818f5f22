"""How far apart two predictions are, and two attentions.

These are the measures of Jain and Wallace (2019). They work on the last axis, and broadcast.
"""

import math

from torch import Tensor

MOST_JSD = math.log(2)
_FLOOR = 1e-12


def tvd(p: Tensor, q: Tensor) -> Tensor:
    """½ Σ |p − q| between probabilities. With one output, the distance of two values."""
    return (p - q).abs().sum(-1) * (1.0 if p.shape[-1] == 1 else 0.5)


def jsd(p: Tensor, q: Tensor) -> Tensor:
    """½ KL(p ‖ m) + ½ KL(q ‖ m) with m = (p + q) / 2, in nats."""
    return (_entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2).clamp_min(0)


def kl(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q), with a floor under q."""
    return -_entropy(p) - (p * (q + _FLOOR).log()).sum(-1)


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + _FLOOR).log()).sum(-1)
