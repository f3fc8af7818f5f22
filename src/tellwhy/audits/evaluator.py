"""The audit's evaluator (EVAL-X), which predicts from evidence. It shares no weights with what it judges.

It trains only on masks whose choice says nothing beyond the values that they keep, so it cannot learn a code.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.audits.context import AuditContext
from tellwhy.audits.forests import Forests
from tellwhy.audits.mil import PooledEvaluator
from tellwhy.fitted.base import Batch, Network, Rows, Schedule, Task, adapt_networks
from tellwhy.fitted.methods.surrogate import SurrogateObjective, softened, train_whole, whole_predictions
from tellwhy.fitted.training.plan import TrainingContext, join

_NAMES = "first evaluator", "second evaluator"
_RANDOM_STAGE, _FINE_TUNING_STAGE = 0.55, 0.3
"""The lengths of the two stages, as shares of the updates that a predictor gets under masks."""
_STILL_RANDOM = 0.35
"""The share of the masks that are still random during fine-tuning."""
_MOST_FINE_TUNING_CELLS = 30_000_000


class EvaluatorOutput(NamedTuple):
    """[3, n, K] outputs of each head: the two networks' pooled output, and then each one's own."""

    labels: Tensor
    reference: Tensor


class TrainingMasks(NamedTuple):
    """Masks for fine-tuning. Any mixture of such masks is as free of leaks as each of them."""

    masks: Callable[[Rows], Tensor]
    """Gives the masks for any rows. They may depend on a row only through the values that they keep."""
    follows_values: bool = False
    """Whether the masks depend on the row's values. If they do, the row must be shown as it is, with no jitter."""


class Pool(Network):
    """Networks of two heads each, whose probabilities or values are averaged."""

    def __init__(self, members: Sequence[Network], task: Task) -> None:
        super().__init__()
        self.members, self.task = list(members), task
        self.parts = nn.ModuleList(members)

    def prepare(self, x: Tensor) -> Tensor:
        return torch.stack([member.prepare(x) for member in self.members], 1)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self._pooled([member.read(prepared[:, at], mask) for at, member in enumerate(self.members)])

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self._pooled([member(x, mask) for member in self.members])

    def _pooled(self, outputs: list[Tensor]) -> Tensor:
        return self.task.output(self.task.mean(torch.stack(outputs).unflatten(2, (2, -1))).mean(0)).flatten(1)


class FineTuning(SurrogateObjective):
    """The fine-tuning loss. A row's ``y`` holds both heads' targets, whether jitter is off, and its training mask."""

    def shown(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x, drawn = super().shown(batch)
        start = 2 * self.task.outputs
        taught = torch.rand_like(drawn[:, 0]) >= _STILL_RANDOM
        still = (taught & (batch.y[:, start] > 0)).view(-1, *[1] * (x.dim() - 1))
        given = batch.y[:, start + 1 :][:, : drawn.shape[1]]
        return torch.where(still, batch.x, x), torch.where(taught[:, None], given, drawn)


class Evaluator:
    """Two networks, trained apart and pooled. How far they differ shows the variance of training.

    Each has two heads. One predicts the label. The other predicts ``reference``, a full-input model's output, which is
    far less noisy and so serves the leak test. That model is the one being explained where ``explained`` gives its
    predictions for the training, validation and held-out rows, and otherwise the network's own first stage.
    ``focus`` is the share of units in the masks to be judged. ``paper`` trains as Algorithm 2, and in no other way.
    """

    def __init__(
        self,
        context: AuditContext,
        predictor: Callable[[int], Network],
        focus: float | None,
        explained: tuple[Tensor, Tensor, Tensor] | None = None,
        paper: bool = False,
    ) -> None:
        self.context, self.focus, self.paper, training = context, None if paper else focus, paper, context.training
        # The first head also guides the drawing of masks and the search for controls, so it is for what is judged.
        self._order = slice(None, None, 1 if explained is None else -1)
        self._both = training
        if explained is not None:
            pairs = zip((training.train, training.val), explained, strict=False)
            train, val = (rows.with_targets(torch.cat([theirs, rows.y], 1)) for rows, theirs in pairs)
            self._both = replace(training, train=train, val=val)
        self._objectives, self._targets, on_train, on_held = zip(
            *(self._train(name, predictor, explained) for name in _NAMES), strict=True
        )
        self.network = Pool([objective.network for objective in self._objectives], context.task).eval()
        self.train_reference = torch.stack(on_train).mean(0)
        self.reference = _with_mean(torch.stack(on_held))
        """[3, n, K] probabilities or values."""
        self.forests = None
        if context.units.scalar and not paper:
            self.forests = Forests(replace(context, training=self._both), self._means)

    def _train(
        self, name: str, predictor: Callable[[int], Network], explained: tuple[Tensor, Tensor, Tensor] | None
    ) -> tuple[SurrogateObjective, Tensor, Tensor, Tensor]:
        """One network's objective and targets under masks, and its reference for the training and held-out rows."""
        context = self.context
        training, units, task = context.training, context.units, context.task

        def build() -> Network:
            network = predictor(2 * task.outputs)
            adapt_networks(network, training.train)
            return network

        network = training.loop.seeded(name, build)
        if isinstance(network, PooledEvaluator):
            network.learn(task, self._both, name)
        elif not train_whole(network, units, task, self._both, f"{name}'s full-input model"):
            self._both = replace(self._both, plan=replace(training.plan, strict=None))  # Nor would it suit the other.
        own = training.over(training.train, lambda b: task.mean(self._heads(network(b.x, units.present(b.x)))[0]))
        on_train, _, on_held = explained or (own, own, whole_predictions(network, units, task, context.held, training))
        if self.paper:
            network = training.loop.seeded(f"paper's {name}", build)
        network.loosen()  # Of two units that say the same, the whole input needs one. The evidence may show the other.
        labels = training.train.y if self.paper else softened(training.train, own, training)
        targets = torch.cat([labels, on_train][self._order], 1)
        objective = SurrogateObjective(network, units, task, "half" if self.paper else "mixed", self.focus)
        schedule = _shortened(training.plan.masked, 1 if self.paper else _RANDOM_STAGE)
        if not isinstance(network, PooledEvaluator):  # That one has learnt under random masks in its own way.
            train = training.train.with_targets(targets)
            training.loop(name, objective.focused(training), train, self._both.val, schedule)
        return objective, targets, on_train, on_held

    def fine_tune(self, kinds: Sequence[TrainingMasks]) -> None:
        """Train on, mostly on these masks. A network that has seen only random masks handles small ones badly."""
        if self.paper:
            return
        context, training, schedule = self.context, self.context.training, self.context.training.plan.masked
        updates = _FINE_TUNING_STAGE * schedule.epochs * schedule.share * len(training.train)
        width = context.present.shape[1]
        # The user's own epochs count passes over the rows, however many kinds of training mask there are.
        rows = len(training.train) if "epochs" in training.loop.overrides else updates
        most = max(2, int(min(rows, _MOST_FINE_TUNING_CELLS / width) / len(kinds)))
        at, given = self._masked_rows(training.train, kinds, most)
        val_at, val_given = self._masked_rows(training.val, kinds, -(-len(training.val) // len(kinds)))
        val = self._both.val.take(val_at)
        val = val.with_targets(torch.cat([val.y.repeat(1, 2)[:, : 2 * context.task.outputs], val_given], 1))
        schedule = replace(schedule, epochs=max(1, round(updates / len(at))), lr=schedule.lr / 2, share=1.0)
        for name, before, targets in zip(_NAMES, self._objectives, self._targets, strict=True):
            objective = FineTuning(before.network, context.units, context.task, "mixed", before.focus)
            objective.interest = before.interest
            train = training.train.take(at).with_targets(torch.cat([targets[at], given], 1))
            training.loop(f"{name}'s practice", objective, train, val, schedule)

    def _masked_rows(self, rows: Rows, kinds: Sequence[TrainingMasks], most: int) -> tuple[np.ndarray, Tensor]:
        """Up to ``most`` rows for each kind of training mask, and the columns that ``FineTuning`` reads for them."""
        order = np.random.default_rng(self.context.training.loop.seed).permutation(len(rows))
        parts = np.split(np.resize(order, min(most, len(rows)) * len(kinds)), len(kinds))
        columns = (
            functional.pad(kind.masks(rows.take(part)), (1, 0), value=kind.follows_values)
            for kind, part in zip(kinds, parts, strict=True)
        )
        return np.concatenate(parts), join(columns)

    def _heads(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return outputs.float().split(self.context.task.outputs, -1)[self._order]

    def on_labels(self, x: Tensor, mask: Tensor) -> Tensor:
        """The pooled networks' output for any batch."""
        return self._heads(self.network(x, mask))[0]

    def _means(self, rows: Rows, masks: Tensor) -> Tensor:
        """[networks, n, heads, K] probabilities or values, under [n, most units] masks."""
        context = self.context

        def each(batch: Batch) -> Tensor:
            present = context.units.present(batch.x)
            mask = masks[batch.index.cpu(), : present.shape[1]].to(present) * present
            return torch.stack([member(batch.x, mask) for member in self.network.members], 1)

        return context.task.mean(context.training.over(rows, each).unflatten(2, (2, -1))).transpose(0, 1)

    def read(self, masks: Tensor, *, trees: bool = True) -> EvaluatorOutput:
        """Predict the held-out rows under [n, most units] masks."""
        means = self._means(self.context.held, masks)
        means = self.forests.blended(means, masks) if self.forests and trees else means
        return EvaluatorOutput(*self._heads(self.context.task.output(_with_mean(means)).flatten(2)))

    @cached_property
    def whole(self) -> EvaluatorOutput:
        return self.read(self.context.present)

    @cached_property
    def training(self) -> TrainingContext:
        """The training rows with the reference as their targets, for finding controls."""
        training = self.context.training
        return replace(training, train=training.train.with_targets(self.train_reference))


def _with_mean(each: Tensor) -> Tensor:
    return torch.cat([each.mean(0, keepdim=True), each])


def _shortened(schedule: Schedule, share: float) -> Schedule:
    return replace(schedule, epochs=max(1, round(share * schedule.epochs)))
