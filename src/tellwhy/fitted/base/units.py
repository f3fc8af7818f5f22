"""Hiding units in batches of tensors.

A mask is [B, U], one for kept and zero for hidden. Networks take ``(x, mask)``, and must hide before anything mixes
units: with the mask fixed, changing a hidden value changes no output, unless it changes the units' glance. A fraction
in a mask is for gradients alone.
"""

from abc import abstractmethod
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Amount, Units

NEARLY_ALL = 0.9


class TensorUnits(Units):
    """A modality's units, with what training and audits do to them."""

    def values(self, x: Tensor) -> Tensor:
        """[B, U] one finite number for each unit, from that unit alone. Units with a ``count`` have it."""
        raise NotImplementedError

    def features(self, x: Tensor) -> Tensor:
        """[B, F] the whole input as numbers, for a plain model. F is the same in every batch."""
        return self.values(x)

    def present(self, x: Tensor) -> Tensor:
        """The mask that keeps everything: [B, U] floats, zero on padding."""
        return torch.ones(x.shape[0], self.count or 0, device=x.device)

    @abstractmethod
    def replace_hidden(self, x: Tensor, mask: Tensor, background: Tensor) -> Tensor:
        """``x`` with the value of every hidden unit taken from ``background``, a batch of as many other rows.

        Any glance stays as it was.
        """

    def priorities(self, present: Tensor) -> Tensor:
        """[B, U] noise whose largest entries form a random mask. Smooth noise gives blobs or runs."""
        return torch.rand_like(present)

    def jitter(self, x: Tensor) -> Tensor:
        """A randomly changed copy with the same label, for training."""
        return x

    def random_masks(self, present: Tensor, focus: float | None = None, interest: Tensor | None = None) -> Tensor:
        """Masks of every size and shape, drawn independently of the row's values and label.

        A fifth keep everything. The others keep a share drawn for each row: uniform for some, and for most log-uniform,
        or near ``focus`` where the size to be judged is known. Most are biased, more or less, towards the units of high
        ``interest``.
        """
        rows, size = present.shape[0], present.sum(1)
        kind, draw = torch.rand(2, rows, device=present.device)
        small = ((size + 1) ** draw - 0.5) / size.clamp_min(1)
        if focus is not None:
            small = torch.where(kind < 0.5, small, focus * 3 ** (2 * draw - 0.85))
        share = torch.where(kind < 0.2, 1.0, torch.where(kind < 0.4, draw, small))
        priorities = self.priorities(present)
        if interest is not None:
            priorities = priorities + interest * (2 * torch.rand_like(size[:, None]) - 0.5).clamp_min(0)
        return top(priorities, (share * size + torch.rand_like(size) - 0.5).round(), present)


def exporting() -> bool:
    """Whether a graph is being recorded, so that neither NumPy nor a shape that depends on the data may be used."""
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


def top(scores: Tensor, k: Tensor | int, allowed: Tensor) -> Tensor:
    """The mask of each row's ``k`` highest allowed scores. Ties go to the earlier unit."""
    scores = scores.detach().float().nan_to_num(-3e38, 3e38, -3e38).masked_fill(allowed <= 0, -torch.inf)
    k = (torch.zeros_like(scores[..., 0]) + k).ceil().long().unsqueeze(-1)
    if scores.device.type == "cpu" and not exporting():
        ranked = torch.from_numpy(np.sort(scores.numpy()))  # Ten times faster than torch's sort.
    else:
        ranked = scores.sort().values
    last = ranked.gather(-1, (scores.shape[-1] - k).clamp(0, scores.shape[-1] - 1))
    above, tied = scores > last, scores == last
    kept = above | (tied & (tied.long().cumsum(-1) <= k - above.sum(-1, keepdim=True)))
    return (kept & (allowed > 0)).to(allowed.dtype)


def sameness(masks: Tensor) -> dict[str, float]:
    """The share of rows with the commonest mask, and of all kept units that are among the most kept."""
    commonest = masks.unique(dim=0, return_counts=True)[1].max()
    usual = torch.topk(masks.sum(0), max(1, round(float(masks.sum(1).mean())))).values.sum()
    return {"same_rows": int(commonest) / len(masks), "same_units": float(usual / masks.sum().clamp_min(1))}


def ceilings(amount: Amount, present: Tensor) -> Tensor:
    """[B] ``amount.ceiling`` for each row of a [B, U] mask."""
    size, share = present.sum(-1).long(), Fraction(amount.value).limit_denominator(10**9)
    wanted = size * share.numerator // share.denominator if amount.is_share else size.clamp_max(int(amount.value))
    return wanted.clamp_min(1).float()
