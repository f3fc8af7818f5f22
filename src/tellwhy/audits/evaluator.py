"""The audit's own reader of evidence (EVAL-X). It shares no weights with what it judges, and never sees its masks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from tellwhy.audits.context import AuditContext
from tellwhy.core import Batch, Network, adapt_networks
from tellwhy.methods.surrogate import SurrogateObjective, softened, train_whole, whole_predictions
from tellwhy.training.plan import TrainingContext


class Evaluator:
    """One network with two heads. One predicts the label. The other predicts ``reference``, a full-input model's
    output, which is far less noisy and so serves the leak test.

    That model is the one being explained where ``explained`` gives its predictions for the training, validation and
    held-out rows, and otherwise the evaluator's own first stage. ``focus`` is the share of units in the masks to be
    judged. ``paper`` trains as Algorithm 2.
    """

    def __init__(
        self,
        context: AuditContext,
        predictor: Callable[[int], Network],
        focus: float | None,
        explained: tuple[Tensor, Tensor, Tensor] | None = None,
        paper: bool = False,
    ) -> None:
        self.context = context
        training, units, task = context.training, context.units, context.task

        def build() -> Network:
            network = predictor(2 * task.outputs)
            adapt_networks(network, training.train)
            return network

        self.network = network = training.loop.seeded("evaluator", build)
        # The first head also guides the drawing of masks and the search for controls, so it is for what is judged.
        self.order = slice(None, None, 1 if explained is None else -1)
        both = training
        if explained is not None:
            pairs = zip((training.train, training.val), explained, strict=False)
            train, val = (rows.with_targets(torch.cat([theirs, rows.y], 1)) for rows, theirs in pairs)
            both = replace(training, train=train, val=val)
        train_whole(network, units, task, both, "audit's full-input model")
        own = training.over(training.train, lambda batch: task.mean(self.on_labels(batch.x, units.present(batch.x))))
        if explained is None:
            self.train_reference, self.reference = own, whole_predictions(network, units, task, context.held, training)
        else:
            self.train_reference, _, self.reference = explained
        if paper:
            self.network = network = training.loop.seeded("paper's evaluator", build)
        network.loosen()  # Of two units that say the same, the whole input needs one. The evidence may show the other.
        labels = training.train.y if paper else softened(training.train, own, training)
        train = training.train.with_targets(torch.cat([labels, self.train_reference][self.order], 1))
        objective = SurrogateObjective(network, units, task, "half" if paper else "mixed", focus).leaning(training)
        training.loop("evaluator", objective, train, both.val, training.plan.masked)

    def on_labels(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.network(x, mask).split(self.context.task.outputs, 1)[self.order][0].float()

    def read(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Both heads' [n, K] outputs on the held-out rows, under [n, most units] masks."""
        context = self.context

        def both(batch: Batch) -> Tensor:
            present = context.units.present(batch.x)
            return self.network(batch.x, masks[batch.index.cpu(), : present.shape[1]].to(present) * present).float()

        labels, reference = context.training.over(context.held, both).split(context.task.outputs, 1)[self.order]
        return labels, reference

    @cached_property
    def full(self) -> Tensor:
        return self.read(self.context.present)[0]

    @cached_property
    def training(self) -> TrainingContext:
        """The training rows with the reference as their targets, for finding controls."""
        training = self.context.training
        return replace(training, train=training.train.with_targets(self.train_reference))
