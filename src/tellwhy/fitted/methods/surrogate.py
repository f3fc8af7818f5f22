"""A predictor that learns on random masks alone: REAL-X's, and with weights of its own, the evaluator (EVAL-X).

No mask that it learns from depends on the row, so a mask's pattern tells it nothing. At its optimum it gives the true
distribution of the target given the kept values (Jethani et al., equation 3 and appendix F).
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn

from tellwhy.fitted.base import Batch, Network, Objective, Rows, Schedule, Task, weighted_mean
from tellwhy.fitted.base.units import TensorUnits
from tellwhy.fitted.training.plan import TrainingContext

Masks = Literal["full", "half", "mixed"]
_PENALTY_UNDER_MASKS = 0.25
"""Under masks a unit's signal shows in fewer rows, and the whole penalty would drop the faint ones."""
_SCALES = tuple(0.9**power for power in range(12))
_LEAST_TO_TEMPER = 300
"""The fewest validation rows with which a temperature is fitted."""


@torch.enable_grad()
def sensitivity(network: Network, units: TensorUnits, task: Task, x: Tensor) -> Tensor:
    """[B, U] how fast the prediction from the whole row changes as each unit fades."""
    mask = units.present(x).requires_grad_()
    output = network(x, mask)[:, : task.outputs]
    return torch.autograd.grad(task.signed(output, output).sum(), mask)[0].abs()


class SurrogateObjective(Objective):
    """The loss of a predictor under masks that are all ones, Bernoulli(0.5) as in the paper, or of every size.

    The network may have several heads side by side, each with K outputs and its own K columns of the target.
    """

    interest: Tensor | None

    def __init__(
        self, network: Network, units: TensorUnits, task: Task, masks: Masks, focus: float | None = None
    ) -> None:
        super().__init__()
        self.network, self.units, self.task, self.masks, self.focus = network, units, task, masks, focus
        self.register_buffer("interest", None)

    def focused(self, training: TrainingContext) -> Self:
        """Where the plan says so, draw more of the units that the network is sensitive to on average over the rows.

        Otherwise nearly every small mask of an image falls on background, and little is learnt about the masks that
        count.
        """
        if training.plan.focus is not None and self.masks == "mixed":
            rows = training.train.sample(512)
            mean = training.over(rows, lambda batch: sensitivity(self.network, self.units, self.task, batch.x)).mean(0)
            self.interest = (mean - mean.mean()) / mean.std(correction=0).clamp_min(1e-12)
            self.focus = self.focus or training.plan.focus
        return self

    def draw(self, present: Tensor) -> Tensor:
        if self.masks == "mixed":
            return self.units.random_masks(present, self.focus, self.interest)
        return present if self.masks == "full" else present * (torch.rand_like(present) < 0.5)

    def shown(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The network's input and mask."""
        x = self.units.jitter(batch.x) if self.training else batch.x
        return x, self.draw(self.units.present(x))

    def forward(self, batch: Batch) -> Tensor:
        outputs = self.network(*self.shown(batch)).split(self.task.outputs, -1)
        first, *others = batch.y.split(self.task.outputs, -1)
        loss = self.task.batch_loss(outputs[0], batch._replace(y=first))
        for output, y in zip(outputs[1:], others or [first] * len(outputs), strict=False):
            loss = loss + self.task.loss(output, y)
        penalty = self.network.penalty() * (1.0 if self.masks != "mixed" else _PENALTY_UNDER_MASKS)
        return weighted_mean(loss / len(outputs), batch) + (penalty if self.training else 0.0)

    def validate(self, batch: Batch) -> Tensor:
        """Several masks for each row, since with a single draw on a few hundred rows, noise would pick the epoch."""
        draws = 1 if self.masks == "full" else 3
        return torch.stack([self(batch) for _ in range(draws)]).mean()

    def parameter_groups(self) -> list[dict[str, object]]:
        return self.network.parameter_groups()


class Tempered(SurrogateObjective):
    """A network goes on getting more rows right while its loss already rises, so each epoch is judged at its best
    temperature.
    """

    def at_each_scale(self, batch: Batch) -> Tensor:
        output = self.network(*self.shown(batch))
        return torch.stack([self.task.loss(scale * output, batch.y) * batch.weight for scale in _SCALES], 1)

    def validate(self, batch: Batch) -> Tensor:
        return self.at_each_scale(batch).mean(0).min()


def whole_predictions(
    network: Network, units: TensorUnits, task: Task, rows: Rows, training: TrainingContext
) -> Tensor:
    """[n, K] the first head's probabilities, or values, from the whole input."""
    return training.over(rows, lambda b: task.mean(network(b.x, units.present(b.x))[:, : task.outputs]))


def train_whole(
    network: Network,
    units: TensorUnits,
    task: Task,
    training: TrainingContext,
    stage: str = "full-input model",
    tempered: bool = False,
) -> bool:
    """Returns whether a second try, under stricter penalties, was kept."""
    on_whole = (Tempered if tempered else SurrogateObjective)(network, units, task, "full")

    def learn(name: str, val: Rows | None, schedule: Schedule) -> None:
        training.loop(name, on_whole, training.train, val, schedule)
        if isinstance(on_whole, Tempered):
            network.scale(_SCALES[training.over(training.val, on_whole.at_each_scale).mean(0).argmin()])

    learn(stage, training.val, training.plan.full)
    if training.plan.strict is None:
        return False

    def losses(batch: Batch) -> Tensor:
        outputs = network(batch.x, units.present(batch.x)).split(task.outputs, 1)
        return torch.stack(list(map(task.loss, outputs, batch.y.split(task.outputs, 1)))).sum(0) * batch.weight

    loose, before = copy.deepcopy(network.state_dict()), training.over(training.val, losses)
    network.tighten()
    learn(f"{stage}, pruned", None, training.plan.strict)
    # The simpler network stays unless it is worse by more than a standard error.
    worse = training.over(training.val, losses) - before
    if worse.mean() > worse.std(correction=0) / len(worse) ** 0.5:
        network.load_state_dict(loose)
        return False
    return True


def softened(rows: Rows, teacher: Tensor, training: TrainingContext) -> Tensor:
    """The target under random masks: the labels, blended with a full-input model's less noisy predictions."""
    return torch.lerp(rows.y, teacher, training.plan.distil)


def train_surrogate(network: Network, units: TensorUnits, task: Task, training: TrainingContext) -> TrainingContext:
    """First on the whole input, where the signal is easiest to find, and then under random masks.

    Returns the context with the softened targets.
    """
    tempered = training.plan.tempered and not task.regression and len(training.val) >= _LEAST_TO_TEMPER
    train_whole(network, units, task, training, tempered=tempered)
    train, val = (
        rows.with_targets(softened(rows, whole_predictions(network, units, task, rows, training), training))
        for rows in (training.train, training.val)
    )
    # A small mask over many units would seldom hold any of the few that are in use.
    focus = None if network.in_use() is None else 0.25
    objective = SurrogateObjective(network, units, task, "mixed", focus).focused(training)
    training.loop("predictor", objective, train, val, training.plan.masked)
    return replace(training, train=train, val=val)


@runtime_checkable
class CrossFitted(Protocol):
    out_of_fold: bool
    """Whether, even in eval mode, a training row is read with statistics that were taken without it."""


@contextmanager
def out_of_fold(network: nn.Module) -> Iterator[None]:
    """A selector that learnt from a predictor's memory of the training rows would choose badly on any others."""
    parts = [part for part in network.modules() if isinstance(part, CrossFitted)]
    for part in parts:
        part.out_of_fold = True
    try:
        yield
    finally:
        for part in parts:
            part.out_of_fold = False


def for_distillation(network: Network, units: TensorUnits, task: Task, training: TrainingContext) -> TrainingContext:
    """The context with the network's full-input predictions in place of the labels."""
    with out_of_fold(network):
        train, val = (
            rows.with_targets(whole_predictions(network, units, task, rows, training))
            for rows in (training.train, training.val)
        )
    return TrainingContext(train, val, training.loop, training.plan)
