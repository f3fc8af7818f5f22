"""The audit's own reader of evidence (EVAL-X). It shares no weights with what it judges, and never sees its masks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from tellwhy.audits.context import Bench
from tellwhy.core.network import Network, adapt_networks
from tellwhy.core.rows import Batch
from tellwhy.methods.surrogate import Prunable, Reading, softened, train_whole, whole_predictions
from tellwhy.training.plan import Course


class Evaluator:
    """One network with two heads. The first predicts the label. The second predicts ``reference``, a full-input model's
    output, which is far less noisy and so serves the leak test.

    That model is the one being explained where ``explained`` gives its (training, held-out) predictions, and otherwise
    the evaluator's own first stage. ``focus`` is the share of units in the masks to be judged. ``paper`` trains as
    Algorithm 2.
    """

    def __init__(
        self,
        bench: Bench,
        predictor: Callable[[int], Network],
        focus: float | None,
        explained: tuple[Tensor, Tensor] | None = None,
        paper: bool = False,
    ) -> None:
        self.bench = bench
        course, units, task = bench.course, bench.units, bench.task

        def build() -> Network:
            network = predictor(2 * task.outputs)
            adapt_networks(network, course.train)
            return network

        self.network = network = course.loop.seeded("evaluator", build)
        train_whole(network, units, task, course, "audit's full-input model")
        own = whole_predictions(network, units, task, course.train, course)
        self.train_reference, self.reference = explained or (
            own,
            whole_predictions(network, units, task, bench.held, course),
        )
        if paper:
            self.network = network = course.loop.seeded("paper's evaluator", build)
        if isinstance(network, Prunable):
            # Of two columns that say the same, the whole input needs one. The evidence may show the other.
            network.loosen()
        labels = course.train.y if paper else softened(course.train, own, course)
        train = course.train.aimed_at(torch.cat([labels, self.train_reference], 1))
        objective = Reading(network, units, task, "half" if paper else "mixed", focus).leaning(course)
        course.loop("evaluator", objective, train, course.val, course.plan.masked)

    def on_labels(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.network(x, mask)[:, : self.bench.task.outputs].float()

    def read(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Both heads' [n, K] outputs on the held-out rows, under [n, most units] masks."""
        bench = self.bench

        def both(batch: Batch) -> Tensor:
            present = bench.units.present(batch.x)
            return self.network(batch.x, masks[batch.index.cpu(), : present.shape[1]].to(present) * present).float()

        labels, reference = bench.course.over(bench.held, both).split(bench.task.outputs, 1)
        return labels, reference

    @cached_property
    def full(self) -> Tensor:
        return self.read(self.bench.present)[0]

    @cached_property
    def course(self) -> Course:
        """The training rows aimed at the reference, for finding controls."""
        course = self.bench.course
        return replace(course, train=course.train.aimed_at(self.train_reference))
