"""How long and how fast each stage trains. Each kind of data has its own plan."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import Batch, Rows, Schedule
from tellwhy.fitted.training.loop import Trainer

Estimator = Literal["pathwise", "score", "relaxed", "rebar"]


@dataclass(frozen=True)
class Plan:
    full: Schedule
    """A predictor on the whole input."""
    masked: Schedule
    """The same predictor, going on under random masks."""
    selector: Schedule
    """A selector against a frozen predictor."""
    joint: Schedule
    """A selector and a predictor together."""
    estimator: Estimator
    """The gradient estimator that trains REAL-X's selector best on this kind of data."""
    distil: float = 0.0
    """Under random masks, the weight of the full-input predictions in the target. The label has the rest."""
    warm_start: bool = True
    """Whether a jointly trained predictor begins as the full-input model. The paper's begin from scratch."""
    focus: float | None = None
    """For images: the share of units that a predictor trains on most, whatever the budget."""
    rounds: int = 3
    """The most steps that a stepwise explanation takes."""
    paths: Schedule | None = None
    """A stepwise policy and its predictor together, for four rounds or fewer. The default is ``joint``."""
    fine_tuning: Schedule | None = None
    """Fine-tuning of that predictor alone, on the finished policy's paths. The default is ``joint``."""
    whole: float = 0.5
    """In those two stages, the weight of the loss on whole rows, beside one for the paths."""
    lost_by_stopping: float = 0.004
    """The share of the whole input's gain that a stepwise explanation may give up by stopping early."""
    cheap: bool = False
    """Whether a pass costs so little that searches over masks and penalties are affordable."""
    strict: Schedule | None = None
    """After ``full``, a second try under stricter penalties, for a network that has them. Validation rows choose."""
    steadiness: float = 0.0
    """The share of the whole input's gain that may be given up for evidence that does not change with the seed."""
    tempered: bool = False
    """Whether a predictor's logits can be scaled. It may then train on after it has grown too sure of itself."""


@dataclass(frozen=True)
class TrainingContext:
    """Everything that the stages of one fit share."""

    train: Rows
    val: Rows
    loop: Trainer
    plan: Plan

    def over(self, rows: Rows, function: Callable[[Batch], Tensor]) -> Tensor:
        """As ``over``, but divided among the loop's processes."""
        return join(self.loop.each_batch(rows, lambda batch: function(batch).cpu()))


@torch.no_grad()
def over(rows: Rows, function: Callable[[Batch], Tensor], device: torch.device) -> Tensor:
    """``function`` of every batch, joined on the CPU."""
    return join(function(batch).cpu() for batch in rows.batches(device))


def join(parts: Iterable[Tensor]) -> Tensor:
    """Concatenate batches. Where their widths differ, as masks over texts do, the short ones get zeros."""
    parts = list(parts)
    if parts[0].dim() == 2:
        width = max(part.shape[1] for part in parts)
        parts = [functional.pad(part, (0, width - part.shape[1])) for part in parts]
    return torch.cat(parts)


def epochs_for(steps: int, rows: int, batch: int, least: int, most: int) -> int:
    """The epochs that give about ``steps`` updates, within bounds."""
    return min(most, max(least, round(steps / -(-rows // batch))))
