"""The contract of a network that reads masked input."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base.rows import Rows

_PRIOR_LR_SCALE = 10


class Network(nn.Module):
    """Takes ``(x, mask)``. A predictor returns [B, K]; a selector returns [B, U, heads].

    With the mask fixed, a hidden value must not reach the output.
    """

    def adapt(self, rows: Rows) -> None:
        """Once, before training: take statistics from the training rows, or fetch pretrained weights."""

    def prepare(self, x: Tensor) -> Tensor:
        """The work that no mask changes, and that mixes no units. It is done once for any number of masks."""
        return x

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.read(self.prepare(x), mask)

    def blank(self, prepared: Tensor, mask: Tensor) -> Tensor:
        """The output under an empty ``mask``. Without a glance all rows are alike, so it is found for one."""
        return self.read(torch.zeros_like(prepared[:1]), torch.zeros_like(mask[:1]))

    def penalty(self) -> Tensor | float:
        """A regulariser that objectives add while this network learns."""
        return 0.0

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Optimiser groups, as ``Objective.parameter_groups``: a pretrained part may want a lower learning rate."""
        return [{"params": list(self.parameters())}]

    def scale(self, factor: float) -> None:
        """Multiply the outputs from now on, where ``Plan.tempered`` says that this can be done."""
        raise NotImplementedError

    def tighten(self) -> None:
        """Switch to the stricter penalties of ``Plan.strict``. Loading an earlier ``state_dict`` undoes it."""

    def loosen(self) -> None:
        """Stop penalising the use of a unit, so that those which were pruned can come back."""

    def in_use(self) -> Tensor | None:
        """[U] booleans, where training has pruned most of many units: those that are left."""
        return None

    def steady_order(self) -> list[int]:
        """Units, the most useful first, by some rule that has no random numbers. Empty where it has none."""
        return []

    def follow(self, predictor: "Network") -> None:
        """For a selector: start from what the predictor has learnt."""


class Placed(Network):
    """A selector with a learnt score for each unit, which it adds to whatever it reads from the row."""

    prior: nn.Parameter | None
    """[U, heads]. None in a network of the same class that predicts."""

    @property
    def placed(self) -> Tensor:
        """[U, heads] those scores."""
        assert self.prior is not None
        return _PRIOR_LR_SCALE * self.prior

    @torch.no_grad()
    def start_from(self, logits: Tensor) -> None:
        """Begin near the best fixed mask, given as [U] logits, so that training has only to improve on it."""
        assert self.prior is not None
        self.prior.copy_(logits[:, None] / (2 * _PRIOR_LR_SCALE))


class Branch(Network):
    """One target's predictor, on a ``trunk`` that several share: a predictor whose outputs are features."""

    FEATURES = 64

    def __init__(self, trunk: Network, outputs: int) -> None:
        super().__init__()
        self.trunk, self.head = trunk, nn.Linear(self.FEATURES, outputs)

    def train(self, mode: bool = True) -> Self:
        """A trunk that has stopped learning keeps its batch statistics too."""
        super().train(mode)
        self.trunk.train(mode and not _is_frozen(self.trunk))
        return self

    def prepare(self, x: Tensor) -> Tensor:
        return self.trunk.prepare(x)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.head(functional.gelu(self.trunk.read(prepared, mask)))

    def blank(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.head(functional.gelu(self.trunk.blank(prepared, mask)))


def adapt_networks(module: nn.Module, rows: Rows) -> None:
    """Every network in it, but for one that has already learnt and is frozen."""
    for part in module.modules():
        if isinstance(part, Network) and not _is_frozen(part):
            part.adapt(rows)


def _is_frozen(module: nn.Module) -> bool:
    learning = [weights.requires_grad for weights in module.parameters()]
    return bool(learning) and not any(learning)


def repeat(tensor: Tensor, times: int) -> Tensor:
    """``times`` copies of a batch, one after another."""
    return tensor if times == 1 else tensor.repeat(times, *[1] * (tensor.dim() - 1))
