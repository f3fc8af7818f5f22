"""A predictor that learns on random masks alone: REAL-X's predictor, and with weights of its own, the evaluator (EVAL-X).

No mask that it learns from depends on the row, so a mask's pattern tells it nothing. At its optimum it gives the true
distribution of the target given the kept values (Jethani et al., equation 3 and appendix F).
"""

from typing import Literal

import torch
from torch import Tensor

from tellwhy.core.network import Network
from tellwhy.core.objective import Objective, weighted_mean
from tellwhy.core.rows import Batch, Rows
from tellwhy.core.tasks import Task
from tellwhy.core.units import Units
from tellwhy.methods.plan import Course

Masks = Literal["full", "half", "mixed"]


class Reading(Objective):
    """The loss of a predictor under masks that are all ones, Bernoulli(0.5) as in the paper, or of every size.

    The network may have several heads side by side, each with K outputs and its own K columns of the target.
    """

    def __init__(self, network: Network, units: Units, task: Task, masks: Masks, focus: float | None = None) -> None:
        super().__init__()
        self.network, self.units, self.task, self.masks, self.focus = network, units, task, masks, focus

    def draw(self, present: Tensor) -> Tensor:
        if self.masks == "mixed":
            return self.units.random_masks(present, self.focus)
        return present if self.masks == "full" else present * (torch.rand_like(present) < 0.5)

    def forward(self, batch: Batch) -> Tensor:
        x = self.units.jitter(batch.x) if self.training else batch.x
        outputs = self.network(x, self.draw(self.units.present(x))).split(self.task.outputs, -1)
        first, *others = batch.y.split(self.task.outputs, -1)
        loss = self.task.batch_loss(outputs[0], batch._replace(y=first))
        for output, y in zip(outputs[1:], others or [first] * len(outputs), strict=False):
            loss = loss + self.task.loss(output, y)
        return weighted_mean(loss / len(outputs), batch) + (self.network.penalty() if self.training else 0.0)

    def validate(self, batch: Batch) -> Tensor:
        """Several masks for each row, since a single draw on a few hundred rows picks an epoch by luck."""
        draws = 1 if self.masks == "full" else 3
        return torch.stack([self(batch) for _ in range(draws)]).mean()

    def parameter_groups(self) -> list[dict[str, object]]:
        return self.network.parameter_groups()


def whole_predictions(network: Network, units: Units, task: Task, rows: Rows, course: Course) -> Tensor:
    """[n, K] the first head's probabilities, or values, from the whole input."""
    return course.over(rows, lambda b: task.mean(network(b.x, units.present(b.x))[:, : task.outputs]))


def train_whole(network: Network, units: Units, task: Task, course: Course, stage: str = "full-input model") -> None:
    course.loop(stage, Reading(network, units, task, "full"), course.train, course.val, course.plan.full)


def softened(rows: Rows, teacher: Tensor, course: Course) -> Tensor:
    """The target under random masks: the labels, blended with a full-input model's less noisy predictions."""
    return torch.lerp(rows.y, teacher, course.plan.distil)


def train_reader(network: Network, units: Units, task: Task, course: Course) -> None:
    """First on the whole input, where the signal is easiest to find, and then under random masks."""
    train_whole(network, units, task, course)
    teacher = whole_predictions(network, units, task, course.train, course)
    train = course.train.aimed_at(softened(course.train, teacher, course))
    course.loop("predictor", Reading(network, units, task, "mixed"), train, course.val, course.plan.masked)


def aimed_at_whole(network: Network, units: Units, task: Task, course: Course) -> Course:
    """The course with the network's full-input predictions in place of the labels."""
    train, val = (
        rows.aimed_at(whole_predictions(network, units, task, rows, course)) for rows in (course.train, course.val)
    )
    return Course(train, val, course.loop, course.plan)
