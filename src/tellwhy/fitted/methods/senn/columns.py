"""A table's columns as concepts."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from tellwhy.fitted.base import Rows
from tellwhy.fitted.methods.senn.concepts import Concepts
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.table.factory import TableFactory
from tellwhy.fitted.networks.table.networks import perceptron

_STRAIGHT = 3.0


_PRIOR_ROWS = 20.0


class ColumnConcepts(Concepts):
    """Each column is one concept, whose activation depends on that column alone.

    A number's is its standardised value, on a log scale beyond three standard deviations; a blank counts as a learnt
    value. A category's is a learnt score, standardised over the training rows. The paper makes each category a concept
    with the value one, and a relevance on such a constant can carry the effect of any other column.

    The lifted input has a slot for each number, each category, and each column's blank.
    """

    learnt, robustness = False, 1e-2
    numeric: Tensor
    first: Tensor
    missing: Tensor
    owner: Tensor
    is_value: Tensor
    frequency: Tensor

    def __init__(self, levels: Sequence[int], logits: int) -> None:
        super().__init__()
        self.count, counts = len(levels), torch.tensor(levels)
        widths = counts.clamp_min(1) + 1
        first, slots = widths.cumsum(0) - widths, int(widths.sum())
        layout = {
            "numeric": counts == 0,
            "first": first,
            "missing": first + widths - 1,
            "owner": torch.arange(self.count).repeat_interleave(widths),
            "is_value": torch.zeros(slots, dtype=torch.bool).index_fill(0, first[counts == 0], True),
        }
        for name, tensor in layout.items():
            self.register_buffer(name, tensor, persistent=False)
        self.register_buffer("frequency", torch.ones(slots) / widths[self.owner])
        self.scores = nn.Parameter(torch.zeros(slots))
        self.steady = nn.Parameter(torch.zeros(self.count, logits))
        self.varying = perceptron(slots, 128, 2, self.count * logits)
        for parameter in self.varying[-1].parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def of(cls, factory: NetworkFactory, count: int, logits: int) -> Self:
        assert isinstance(factory, TableFactory)
        return cls(factory.modality.encoder.levels, logits)

    @torch.no_grad()
    def adapt(self, rows: Rows) -> None:
        """Categories start at their mean target, along the direction in which the column's means differ most."""
        batches = list(rows.sample(50_000).batches())
        slots, y = torch.cat([self._slots(batch.x) for batch in batches]), torch.cat([batch.y for batch in batches])
        counts = slots.flatten().bincount(minlength=len(self.scores)).float()
        self.frequency.copy_(counts / len(y))
        y = y - y.mean(0)
        for column in (~self.numeric).nonzero().flatten().tolist():
            own = self.owner == column
            sums = y.new_zeros(len(counts), y.shape[1]).index_add(0, slots[:, column], y)[own]
            means = sums / (counts[own, None] + _PRIOR_ROWS)
            axis = torch.linalg.svd(means * self.frequency[own, None].sqrt(), full_matrices=False).Vh[0]
            scores = means @ (axis if axis[-1] >= 0 else -axis)
            scores = scores / (self.frequency[own] @ scores.square()).sqrt().clamp_min(1e-6)
            self.scores[own] = scores + 0.01 * torch.randn_like(scores)

    def _slots(self, x: Tensor) -> Tensor:
        codes = torch.where(self.numeric | x.isnan(), 0.0, x).long()
        return torch.where(x.isnan(), self.missing, self.first + codes)

    def _by_column(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.count).index_add(0, self.owner, values)[self.owner]

    def lift(self, x: Tensor) -> Tensor:
        """What training never saw, such as a new category, is all zeros: it is read as average."""
        value = torch.where(self.numeric & ~x.isnan(), x, 1.0)
        value = value.clamp(-_STRAIGHT, _STRAIGHT) + value.sign() * (value.abs() - _STRAIGHT).relu().log1p()
        return x.new_zeros(x.shape[0], len(self.scores)).scatter(1, self._slots(x), value) * (self.frequency > 0)

    def movable(self, lifted: Tensor) -> Tensor:
        return self.is_value & (self.frequency > 0) & (lifted[:, self.missing[self.owner]] == 0)

    def split(self, lifted: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        centred = self.scores - self._by_column(self.frequency * self.scores)
        standard = centred * (self._by_column(self.frequency * centred.square()) + 1e-6).rsqrt()
        weight = torch.where(self.is_value, 1.0, torch.where(self.numeric[self.owner], self.scores, standard))
        activation = (lifted * weight).gather(1, self._slots(x))
        return activation, self.steady + self.varying(lifted).unflatten(1, self.steady.shape)

    def content(self, x: Tensor) -> Tensor:
        return self.lift(x)
