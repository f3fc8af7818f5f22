"""Networks for tables. Each column is embedded by itself, hidden, and only then mixed with the others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Network, Rows, exporting

_RAMPS = 40
_COMMON = 127
_LEAST_REPEATS = 5
_BEYOND = 1e30
_LEARNT = 4
_WIDE = 24
_TWINS = 0.95
_RAMP_LR_SCALE = 10
_EXACT_LR_SCALE = 3
_LOOSE = (0.5, 0.1, 0.1)
_STRICT = (3.0, 0.2, 0.5)
"""The penalties on columns, ramps and categories, in standard errors of the target's mean."""


class ColumnEmbedding(nn.Module):
    """[B, D] cells to [B, width, D] features, with the columns in ``order``: numbers, then categories.

    A number gets its value, with the tails squashed, and learnt piecewise linear functions of it that bend at its
    quantiles. A category gets a learnt vector, and so does a missing cell of either kind. So does, on top of its curve,
    a number that often recurs exactly: a list price, a cap or a code such as 999 may mean what its neighbours do not.
    """

    width = 1 + _LEARNT
    order: Tensor
    first_code: Tensor
    middles: Tensor
    steepness: Tensor
    common: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        counts = torch.tensor(levels)
        self.numbers = numbers = int((counts == 0).sum())
        self.register_buffer("order", (counts > 0).int().argsort(stable=True), persistent=False)
        codes = counts[counts > 0] + 1
        self.register_buffer("first_code", codes.cumsum(0) - codes + 1, persistent=False)
        self.register_buffer("middles", torch.linspace(-3, 3, _RAMPS).repeat(numbers, 1)[..., None])
        self.register_buffer("steepness", torch.full_like(self.middles, _RAMPS / 6))
        self.slopes = nn.Parameter(0.01 * torch.randn(numbers, _LEARNT, _RAMPS))
        self.register_buffer("common", torch.full((numbers, _COMMON + 1), _BEYOND))
        self.exact = nn.Parameter(torch.zeros(numbers * (_COMMON + 1), _LEARNT))
        self.blanks = nn.Parameter(torch.zeros(self.width, numbers))
        # A missing or unknown category that training never meets stays at zero.
        unmet = torch.cat([self.first_code - 1, self.first_code])
        self.vectors = nn.Parameter((0.1 * torch.randn(int(codes.sum()), self.width)).index_fill(0, unmet, 0))

    def place_ramps(self, x: Tensor) -> None:
        """Quantiles of the rows and of the distinct values together, so that a column of mostly zeros keeps detail."""
        self.steepness.zero_()
        for place, column in enumerate(self.order[: self.numbers].tolist()):
            values = x[:, column].numpy()
            if len(values := values[np.isfinite(values)]):
                distinct, counts = np.unique(values, return_counts=True)
                mass = np.cumsum(counts / counts.sum() + 1 / len(distinct))
                at = np.searchsorted(mass, np.linspace(0, mass[-1], _RAMPS + 1)).clip(max=len(distinct) - 1)
                knots = torch.from_numpy(distinct[at])
                self.middles[place, :, 0] = (knots[1:] + knots[:-1]) / 2
                self.steepness[place, :, 0] = (knots.diff() > 0) / knots.diff().clamp_min(1e-12)
                often = np.argsort(-counts, kind="stable")[: min(_COMMON, int((counts >= _LEAST_REPEATS).sum()))]
                self.common[place, : len(often)] = torch.from_numpy(distinct[np.sort(often)])

    def forward(self, x: Tensor) -> Tensor:
        x = x.index_select(1, self.order)
        parts = [self._numbers(x[:, : self.numbers])] if self.numbers else []
        if self.numbers < len(self.order):
            cells = x[:, self.numbers :]
            codes = torch.where(cells.isnan(), -1.0, cells).long() + self.first_code
            parts.append(functional.embedding(codes, self.vectors).transpose(1, 2))
        return torch.cat(parts, 2) if len(parts) > 1 else parts[0]

    def _numbers(self, cells: Tensor) -> Tensor:
        missing = cells.isnan()
        value = torch.where(missing, 0.0, cells).clamp(-1e6, 1e6)
        by_column = value.T.contiguous()
        ramps = (by_column[:, None] - self.middles).mul_(self.steepness).clamp_(-0.5, 0.5)
        curves = (torch.bmm(self.slopes, ramps) + self._exact(by_column)).permute(2, 1, 0).contiguous()
        return torch.where(missing[:, None], self.blanks, torch.cat([4 * (value[:, None] / 4).tanh(), curves], 1))

    def _exact(self, values: Tensor) -> Tensor:
        """[numbers, B] values to [numbers, learnt, B] vectors, which are zero for a value that is not common."""
        if exporting():  # ONNX has no sorted search.
            place = (values[..., None] > self.common[:, None]).sum(2)
        else:
            place = torch.searchsorted(self.common, values)
        first = torch.arange(self.numbers, device=values.device)[:, None] * (_COMMON + 1)
        vectors = self.exact.index_select(0, (first + place).flatten()).view(self.numbers, -1, _LEARNT)
        return (vectors * (self.common.gather(1, place) == values)[..., None]).mT


def perceptron(inputs: int, hidden: int, layers: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    parts: list[nn.Module] = []
    for layer in range(layers):
        parts += [
            nn.Linear(hidden if layer else inputs, hidden),
            nn.SiLU(),
            *([nn.Dropout(dropout)] if dropout else []),
        ]
    return nn.Sequential(*parts, nn.Linear(hidden, outputs))


class GatedLayers(nn.Module):
    """Residual layers of a·silu(b). They learn products, squares and switches far sooner than a plain perceptron."""

    def __init__(self, inputs: int, layers: int, outputs: int, hidden: int = 64) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(hidden if n else inputs, 2 * hidden) for n in range(layers))
        self.last = nn.Linear(hidden, outputs)

    def forward(self, state: Tensor) -> Tensor:
        first, *others = self.layers
        value, gate = first(state).chunk(2, -1)
        state = value * functional.silu(gate)
        for layer in others:
            # Products of products would explode on an unusual row. So large a value of eps leaves a small state alone.
            state = functional.layer_norm(state, (self.last.in_features,), eps=1.0)
            value, gate = layer(state).chunk(2, -1)
            state = torch.addcmul(state, value, functional.silu(gate))
        return self.last(state)


class TableNetwork(Network):
    """A predictor, or with ``per_unit`` a selector with ``outputs`` heads. ``body`` replaces the default layers."""

    width = ColumnEmbedding.width + 1
    """The body's inputs for each column: its features, zero where hidden, and a flag that says whether it is."""
    noise: Tensor
    strengths: Tensor

    def __init__(
        self, levels: Sequence[int], outputs: int, *, per_unit: bool = False, body: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.shape = (len(levels), outputs) if per_unit else (outputs,)
        self.embedding = ColumnEmbedding(levels)
        self.body = body or GatedLayers(len(levels) * self.width, 2 if per_unit else 3, math.prod(self.shape))
        self.register_buffer("noise", torch.zeros(()))
        self.register_buffer("strengths", torch.tensor(_LOOSE))
        self.strengths[0] = _column_penalty(len(levels))

    @torch.no_grad()
    def adapt(self, rows: Rows) -> None:
        self.embedding.place_ramps(torch.cat([batch.x for batch in rows.sample(50_000).batches()]))
        classes = rows.y.shape[1]
        spread = 0.5 if classes == 1 else math.sqrt(rows.y.var(0, correction=0).sum() / 2)
        self.noise.fill_(spread / math.sqrt(len(rows)))
        if isinstance(self.body, GatedLayers) and len(self.shape) == 1 and classes > 1 and not self.shape[0] % classes:
            self.body.last.bias.view(-1, classes).copy_((rows.y.mean(0) + 0.5 / len(rows)).log())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """A sharp threshold needs one steep ramp, which would take too many steps at the common rate."""
        slopes, exact = self.embedding.slopes, self.embedding.exact
        others = [parameter for parameter in self.parameters() if parameter is not slopes and parameter is not exact]
        return [
            {"params": [slopes], "lr_scale": _RAMP_LR_SCALE, "weight_decay": 0.0},
            {"params": [exact], "lr_scale": _EXACT_LR_SCALE, "weight_decay": 0.0},
            {"params": others},
        ]

    def prepare(self, x: Tensor) -> Tensor:
        return self.embedding(x)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        mask = mask.index_select(1, self.embedding.order)[:, None]
        # Nearly centred: a hundred flags that all agree would act as one bias that learns a hundred times too fast.
        flags = torch.add(mask, mask.mean(2, keepdim=True), alpha=-0.9)
        return self.body(torch.cat([prepared * mask, flags], 1).flatten(1)).reshape(-1, *self.shape)

    def _first_weights(self) -> Tensor | None:
        """[any, D] the weights through which each column enters. A user's own body does not show them."""
        if not isinstance(self.body, GatedLayers):
            return None
        return self.body.get_parameter("layers.0.weight").view(-1, len(self.embedding.order))

    def penalty(self) -> Tensor:
        """Group lassos, which drop each ramp, common number, category and column that does not earn its place.

        The one on columns is rounded at zero, so that a column can come back, and flattens, so that it spares the
        columns that matter.
        """
        columns, ramps, categories = self.noise * self.strengths
        total = ramps * _lengths(self.embedding.slopes, 1).sum()
        total = total + categories / 4 * _lengths(self.embedding.exact, 1).sum()
        if len(self.embedding.vectors):
            total = total + categories * _lengths(self.embedding.vectors, 1).sum()
        if (weights := self._first_weights()) is not None:
            total = total + 0.3 * columns * (_lengths(weights, 0, 0.05) + 0.25).div(0.3).log().sum()
        return total

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        for parameter in self.body.get_submodule("last").parameters():
            parameter.mul_(factor)

    @torch.no_grad()
    def tighten(self) -> None:
        """Raise the penalties, and shrink the columns that training has used least, so that they go first."""
        self.strengths.copy_(torch.tensor(_STRICT))
        if (weights := self._first_weights()) is not None:
            used = _lengths(weights, 0)
            weights *= (used / used.max()).square()

    @torch.no_grad()
    def in_use(self) -> Tensor | None:
        if (weights := self._first_weights()) is None or weights.shape[1] <= _WIDE:
            return None
        lengths = _lengths(weights, 0)
        used = (lengths > 0.1 * lengths.max())[self.embedding.order.argsort()]
        return used if used.sum() <= len(used) / 2 else None

    @torch.no_grad()
    def follow(self, predictor: Network) -> None:
        """Start as for a table of only those columns that the predictor still uses."""
        if (used := predictor.in_use()) is None or (weights := self._first_weights()) is None:
            return
        weights *= used[self.embedding.order] * (len(used) / used.sum()).sqrt()
        self.strengths[0] = _column_penalty(int(used.sum()))
        self.body.get_parameter("last.bias").view(self.shape)[~used] = -5.0

    def loosen(self) -> None:
        self.strengths.copy_(torch.tensor((0.0, *_LOOSE[1:])))


class LinearFirst(TableNetwork):
    """A predictor that starts as a linear model of the numbers, and whose layers learn only what that misses.

    From a few hundred rows, layers alone learn many small linear effects badly, and differently at each seed.
    """

    line: Tensor

    def __init__(self, levels: Sequence[int], outputs: int) -> None:
        super().__init__(levels, outputs)
        self.register_buffer("line", torch.zeros(self.embedding.numbers, outputs))
        self._entering: list[int] = []

    @torch.no_grad()
    def adapt(self, rows: Rows) -> None:
        """A ridge regression. Its slopes over its residual variance are a discriminant analysis's, in log-odds."""
        from sklearn.linear_model import RidgeCV, enet_path

        super().adapt(rows)
        self.body.get_parameter("last.weight").mul_(0.1)
        if not len(self.line):
            return
        some, classes = rows.sample(50_000), rows.y.shape[1]
        values = torch.cat([self.prepare(batch.x)[:, 0, : len(self.line)] for batch in some.batches()])
        ridge = RidgeCV(np.geomspace(1, 1e5, 21)).fit(values.double(), some.y.double(), some.weight)
        residual = 1.0 if classes == 1 else max(-ridge.best_score_ * classes, 0.05)
        slopes = torch.from_numpy(ridge.coef_).view(classes, -1).T / residual
        self.line.copy_(slopes.repeat(1, self.line.shape[1] // classes))
        # An elastic net's order changes less with the rows than a greedy search's, which picks any of two duplicates.
        # It takes duplicate columns in together, so the later of two is left out.
        x, y = ((part - part.mean(0)).double().numpy() for part in (values, some.y))
        if (x.T @ y).any():
            path = enet_path(x, y, l1_ratio=0.9, eps=0.01, max_iter=10_000)[1]
            weight = torch.from_numpy(path).abs().sum(0).sqrt().sum(1)
            order = weight.argsort(descending=True, stable=True)
            twins = values[:, order].T.corrcoef().view(len(order), -1).abs().tril(-1).gt(_TWINS).any(1)
            self._entering = self.embedding.order[order[~twins]].tolist()

    def steady_order(self) -> list[int]:
        return self._entering

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        numbers = self.embedding.order[: len(self.line)]
        return super().read(prepared, mask) + (prepared[:, 0, : len(numbers)] * mask[:, numbers]) @ self.line

    def in_use(self) -> None:
        """The line reads every number, whatever the layers do."""

    def scale(self, factor: float) -> None:
        super().scale(factor)
        self.line.mul_(factor)


def _column_penalty(columns: int) -> float:
    """Among many columns each one's first signal is faint, and the usual penalty would drop them all at the start."""
    return _LOOSE[0] * min(1.0, 12 / columns) ** 2


def _lengths(vectors: Tensor, dim: int, least: float = 1e-4) -> Tensor:
    return ((vectors * vectors).sum(dim) + least**2).sqrt()
