"""The concept encoders, relevance networks and decoders of self-explaining networks. See ``methods.senn.Concepts``.

None uses batch normalisation, which would mix the rows' Jacobians.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core.network import Network
from tellwhy.core.rows import Rows
from tellwhy.core.words import KEY, UNIT
from tellwhy.nets.image import Shape
from tellwhy.nets.table import perceptron
from tellwhy.nets.text.embedding import Embedding

RELEVANCE_BOUND = 2.0
"""On a learnt concept's relevance, so that the sparsity loss cannot be dodged by shrinking h and growing θ."""
_STRAIGHT = 3.0
_PRIOR_ROWS = 20.0
_REBUILT_SIDE = 32
_BUCKETS = 2048
_TOPICS = 32


class ColumnConcepts(Network):
    """Each column is one concept, whose activation depends on that column alone.

    A number's is its standardised value, on a log scale beyond three standard deviations; a blank counts as a learnt
    value. A category's is a learnt score, standardised over the training rows. The paper makes each category a concept
    with the value one, and a relevance on such a constant can carry the effect of any other column.

    The lifted input has a slot for each number, each category, and each column's blank.
    """

    learnt = False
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

    def decode(self, activation: Tensor) -> Tensor:
        raise TypeError("Columns are their own concepts, and have no decoder.")


class LearntConcepts(Network):
    """A sparse autoencoder and a relevance network. Unlike the paper's, they share their first layers, ``features``.

    Activations are never negative, so a contribution has its relevance's sign.
    """

    learnt = True

    def __init__(self, features: int, count: int, logits: int, rebuilt: int) -> None:
        super().__init__()
        self.count = count
        self.encoder = perceptron(features, 64, 1, count)
        self.relevance = perceptron(features, 64, 1, count * logits)
        self.decoder = perceptron(count, 128, 1, rebuilt)
        weight, bias = self.relevance[-1].parameters()  # θ starts constant, so that the concepts learn first.
        nn.init.zeros_(weight)
        nn.init.normal_(bias, std=0.5)

    def features(self, lifted: Tensor, x: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, features: Tensor, x: Tensor) -> Tensor:
        return self.encoder(features)

    def split(self, lifted: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(lifted, x)
        relevance = RELEVANCE_BOUND * self.relevance(features).tanh().unflatten(1, (self.count, -1))
        return functional.softplus(self.encode(features, x)), relevance

    def decode(self, activation: Tensor) -> Tensor:
        return self.decoder(activation)


class ImageConcepts(LearntConcepts):
    """Strided convolutions down to about 4×4. The picture is rebuilt at up to 32 px a side."""

    centre: Tensor
    spread: Tensor

    def __init__(self, shape: Shape, count: int, logits: int) -> None:
        channels, height, width = shape
        shrink = -(-max(height, width) // _REBUILT_SIDE)
        super().__init__(128, count, logits, channels * -(-height // shrink) * -(-width // shrink))
        self.shrink = shrink
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.ones(channels, 1, 1))
        layers: list[nn.Module] = []
        halvings = max(1, (max(height, width) - 1).bit_length() - 2)
        for level in range(halvings):
            wider, kernel = min(64, 16 << level), 3 if level else 5
            layers += [nn.Conv2d(channels, wider, kernel, 2, kernel // 2), nn.ReLU()]
            channels, height, width = wider, -(-height // 2), -(-width // 2)
        self.body = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, 128), nn.ReLU())
        for layer in self.body:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        self.body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def adapt(self, rows: Rows) -> None:
        spread, centre = torch.std_mean(torch.cat([batch.x for batch in rows.sample(256).batches()]), (0, 2, 3))
        self.centre.copy_(centre.view_as(self.centre))
        self.spread.copy_(spread.nan_to_num().clamp_min(1e-3).view_as(self.spread))

    def lift(self, x: Tensor) -> Tensor:
        return ((x - self.centre) / self.spread).clamp(-1e3, 1e3)

    def movable(self, lifted: Tensor) -> Tensor:
        return torch.ones_like(lifted, dtype=torch.bool)

    def features(self, lifted: Tensor, x: Tensor) -> Tensor:
        return self.body(lifted)

    def content(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(self.lift(x), self.shrink, ceil_mode=True).flatten(1)


class TextConcepts(LearntConcepts):
    """Word vectors, summed, and pooled after a convolution.

    A few concepts cannot give back the words. What is rebuilt is the text's gist: the leading principal components of
    its hashed tf-idf bag of words. The concept encoder reads the gist too; the relevance network does not.
    """

    rarity: Tensor
    centre: Tensor
    topics: Tensor

    def __init__(self, embedding: Embedding, count: int, logits: int) -> None:
        super().__init__(embedding.dim + 2 * 48, count, logits, _TOPICS)
        self.embedding = embedding
        self.window = nn.Linear(3 * embedding.dim, 48)
        self.from_gist = nn.Linear(_TOPICS, count, bias=False)
        self.register_buffer("rarity", torch.ones(_BUCKETS))
        self.register_buffer("centre", torch.zeros(_BUCKETS))
        self.register_buffer("topics", torch.zeros(_BUCKETS, _TOPICS))

    def adapt(self, rows: Rows) -> None:
        counts = torch.cat([self._counts(batch.x) for batch in rows.sample(4000).batches()])
        self.rarity.copy_(((2 + len(counts)) / (1 + (counts > 0).sum(0))).log())
        self.centre.copy_(self._bag(counts).mean(0))
        _, sizes, axes = torch.svd_lowrank(self._bag(counts), min(_TOPICS, len(counts)), niter=4)
        self.topics[:, : len(sizes)] = axes / (sizes.square().sum() / (_TOPICS * len(counts))).sqrt().clamp_min(1e-4)

    def _bag(self, counts: Tensor) -> Tensor:
        return functional.normalize(counts.log1p() * self.rarity) - self.centre

    def _counts(self, x: Tensor) -> Tensor:
        empty = torch.zeros(len(x), _BUCKETS, device=x.device)
        return empty.scatter_add(1, x[..., KEY] % _BUCKETS, (x[..., UNIT] > 0).float())

    def lift(self, x: Tensor) -> Tensor:
        return self.embedding(x)

    def movable(self, lifted: Tensor) -> Tensor:
        return torch.zeros_like(lifted, dtype=torch.bool)

    def features(self, lifted: Tensor, x: Tensor) -> Tensor:
        real = x[..., UNIT, None] > 0
        words, size = lifted * real, 1 + real.sum(1)
        padded = functional.pad(words, (0, 0, 1, 1))
        states = self.window(torch.cat([padded[:, :-2], words, padded[:, 2:]], -1)).relu() * real
        pooled = torch.cat([states.sum(1) / size, states.max(1).values], -1)
        return torch.cat([words.sum(1) * size.rsqrt(), functional.dropout(pooled, 0.3, self.training)], -1)

    def encode(self, features: Tensor, x: Tensor) -> Tensor:
        return self.encoder(features) + self.from_gist(self.content(x))

    def content(self, x: Tensor) -> Tensor:
        return self._bag(self._counts(x)) @ self.topics
