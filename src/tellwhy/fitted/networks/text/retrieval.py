"""Ranking a query's candidates. A row is a pair, and its two classes are "not relevant" and "relevant".

The query and the candidate each become a vector, and only the cosine of the two reaches the output.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Batch, Rows, Task
from tellwhy.fitted.networks.text.contexts import Context
from tellwhy.fitted.networks.text.lexicon import Facts, slots
from tellwhy.fitted.networks.text.readers import TextNetwork
from tellwhy.fitted.networks.text.units import TensorWords, pack, signatures
from tellwhy.fitted.training.devices import widest
from tellwhy.modalities.text.units import GRAMS, KEY, QUERY, UNIT

MARGIN = 1.0


@dataclass(frozen=True)
class Retrieval(Task):
    def batch_loss(self, output: Tensor, batch: Batch) -> Tensor:
        """Cross-entropy, and for each relevant candidate q⁺ the hinge of Lei et al. (2016):

            max(0, margin + max over q⁻ of s(q, q⁻) − s(q, q⁺))

        Here s is the log-odds, a rising line in the cosine, and q⁻ runs over the query's other candidates in the batch
        that are not relevant. The paper draws its negatives at random, and has no cross-entropy; that is kept so that
        the probabilities mean something.
        """
        score = output[:, 1].float() - output[:, 0].float()
        query, relevant = signatures(batch.x * batch.x[..., QUERY, None]), batch.y[:, 1] > 0.5
        negatives = (query[:, None] == query) & relevant[:, None] & ~relevant
        hinge = torch.where(negatives, MARGIN + score - score[:, None], 0).amax(1).relu()
        return self.loss(output, batch.y) + hinge


_BUCKETS = 1 << 18
_FEATURES = GRAMS.stop - KEY


class Rarity(Facts):
    """Each word's inverse document frequency, from 0 to 1. A query counts once, however many candidates it has."""

    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(_BUCKETS + 1, dtype=torch.int32))
        """Texts with each hashed word or n-gram, and last, the number of texts."""

    def adapt(self, rows: Rows) -> Tensor:
        seen, counts = set(), torch.zeros_like(self.counts, device="cpu")
        for batch in rows.batches():
            for side in (0, 1):
                texts = pack(batch.x, (batch.x[..., UNIT] > 0) & (batch.x[..., QUERY] == side))
                for signature, features in zip(signatures(texts).tolist(), texts[..., KEY : GRAMS.stop], strict=True):
                    if signature not in seen:
                        seen.add(signature)
                        counts[features[features != 0] % _BUCKETS] += 1
        counts[-1] = len(seen)
        self.counts.copy_(counts)
        return torch.zeros(0, rows.y.shape[1])

    def of(self, features: Tensor) -> Tensor:
        """A training text is left out of its own counts, as a new text will be."""
        others = (self.counts[features % _BUCKETS] - int(self.training or self.out_of_fold)).clamp_min(0)
        return (1 - others.log1p() / (self.counts[-1] + 2).log()) * (features != 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.of(x[..., KEY, None])


class BiEncoder(TextNetwork):
    """A text's vector has a sparse half, over its words and their n-grams, and a dense half.

    It starts as TF-IDF, and learns from the context how much each word counts. ``dense`` is that half's first share.
    """

    lexicon: Rarity

    def __init__(self, units: TensorWords, context: Context, outputs: int, dense: float) -> None:
        super().__init__(units, context, Rarity())
        self.gram = nn.Parameter(torch.tensor(0.5).log())
        self.dense = nn.Parameter(torch.tensor(dense).logit())
        self.slope = nn.Parameter(torch.full((outputs // 2,), 2.0))
        self.level = nn.Parameter(torch.full((outputs // 2,), -1.0 - 3 * dense))
        self.size = nn.Parameter(torch.zeros(outputs // 2))

    def prepare(self, x: Tensor) -> Tensor:
        features = x[..., KEY : GRAMS.stop]
        shared = slots(features.flatten(1)).view_as(features)
        return torch.cat([super().prepare(x), shared.float(), self.lexicon.of(features)], -1)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        prepared, shared, rarity = prepared.tensor_split([-2 * _FEATURES, -_FEATURES], -1)
        words = self.read_words(prepared, mask)
        with torch.autocast(mask.device.type, enabled=False):
            in_query = prepared[..., QUERY].detach()
            sides = torch.stack([in_query, 1 - in_query], 1)
            weight = sides * self.weigh(words)[:, None]
            strength = functional.pad(self.gram.exp().expand(_FEATURES - 1), (1, 0), value=1.0)
            entries = (weight.sum(1)[..., None] * rarity.detach() * strength).flatten(1)
            # The order of the sums depends on the hidden words. Where an answer is given, their rounding must not.
            entries = entries if self.training else widest(entries)
            width = int(shared.max()) + 1
            at = (shared.detach() + width * in_query[..., None]).long().flatten(1)
            sparse = entries.new_zeros(len(mask), 2 * width).scatter_add(1, at, entries).unflatten(1, (2, width))
            dense = weight @ self.context.meaning(words.embedded, words.states)
            cosine = torch.lerp(_cosine(sparse).float(), _cosine(dense), self.dense.sigmoid())
            # Between a few kept words a cosine of zero says little, so the slope and the level follow the query's size.
            kept = (words.mask * in_query).sum(1, keepdim=True).log1p() - 2
            logit = self.slope.exp() * cosine[:, None] + self.level + self.size * kept
            return torch.stack([torch.zeros_like(logit), logit], -1).flatten(1)


def _cosine(pairs: Tensor) -> Tensor:
    """[B, 2, D] to [B]. An empty text has a cosine of zero, and a finite gradient."""
    products = pairs @ pairs.mT
    return products[:, 0, 1] * ((products[:, 0, 0] + 1e-3) * (products[:, 1, 1] + 1e-3)).rsqrt()
