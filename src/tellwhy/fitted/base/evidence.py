"""The contract of a trained method."""

from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from tellwhy.core import Amount, Claim, Prototypes
from tellwhy.fitted.base.tasks import Task
from tellwhy.fitted.base.units import TensorUnits


class MaskSet(NamedTuple):
    """Some explanation's evidence for many rows."""

    masks: Tensor
    """[n, most units]"""
    scores: Tensor | None = None
    """Higher for units that matter more, where the explanation ranks them."""


class Evidence(NamedTuple):
    """One batch's prediction and what it rests on."""

    output: Tensor
    """[B, K] logits, or [B, 1] standardised values."""
    mask: Tensor
    """[B, U] floats: one for each unit that is shown as evidence."""
    score: Tensor
    """[B, U] higher for units that matter more. Evidence is listed in this order, and cut by it."""
    details: dict[str, Tensor]
    """More [B, U] facts about each unit, such as ``step``, ``weight`` or ``effect`` (on ``Task.signed``'s scale)."""
    base: Tensor | None = None
    """[B] what the effects add to, where there are effects."""


class EvidenceNetwork(nn.Module):
    """Predicts, and says why. In eval mode a row's answer is deterministic, and does not depend on the other rows.

    The settings, ``state_dict`` and ``tuning`` rebuild it.
    """

    claim: ClassVar[Claim] = "subset"
    leak_free: ClassVar[bool] = False
    """True where the choice of evidence depends only on the evidence itself, whatever the weights."""

    def __init__(self, units: TensorUnits, task: Task) -> None:
        super().__init__()
        self.units, self.task = units, task
        self.tuning: dict[str, Any] = {}
        """What was chosen on validation rows, such as the size, as JSON values."""

    def forward(self, x: Tensor, keep: Amount | None = None) -> Evidence:
        """``keep`` is a ceiling in place of the one that was fitted."""
        raise NotImplementedError

    def read(self, x: Tensor, mask: Tensor) -> Tensor:
        """[B, K] the method's own predictor on a given mask. Only methods that claim a subset have one."""
        raise NotImplementedError

    def full(self, x: Tensor) -> Tensor:
        """[B, K] the output from the whole input."""
        return self.read(x, self.units.present(x))

    @property
    def finding(self) -> int | None:
        """The class whose evidence it seeks anywhere in the input, where the other class is the absence of that."""
        return None

    def most(self) -> int | None:
        """The most units that a row can keep, where that is the same for every row."""
        return self.units.count

    def concepts(self) -> list[str] | None:
        """Names, where the evidence is of learnt concepts and not of the input's own units."""
        return None

    def prototypes(self) -> Prototypes | None:
        """Of those concepts, where the model holds any."""
        return self.tuning.get("prototypes")
