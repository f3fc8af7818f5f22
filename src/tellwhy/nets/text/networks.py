"""The predictor and the selector for text."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core.network import Network
from tellwhy.core.rows import Rows
from tellwhy.core.words import KEY, QUERY, UNIT, Sentences, Words, pack, unpack
from tellwhy.nets.text.contexts import Context
from tellwhy.nets.text.lexicon import Facts, Lexicon, damped, slots


class Read(NamedTuple):
    """Masked texts, word by word. All but ``embedded`` is zero at a hidden word."""

    mask: Tensor
    """[B, W]"""
    share: Tensor
    """[B, W] the word's weight in a bag of the kept words."""
    facts: Tensor
    """[B, W, F] the lexicon's."""
    states: Tensor
    """[B, W, H] the word in its context."""
    embedded: Tensor
    """[B, W, C] the context's input."""


class TextNetwork(Network):
    """Hides words, and reads the rest. A query and its candidate are read apart."""

    def __init__(self, units: Words, context: Context, lexicon: Facts) -> None:
        super().__init__()
        self.units, self.context, self.lexicon = units, context, lexicon

    def adapt(self, rows: Rows) -> None:
        self.context.fetch()
        self.begin(self.lexicon.adapt(rows))

    def begin(self, directions: Tensor) -> None:
        """Set starting weights from the lexicon's [axes, K] directions."""

    def prepare(self, x: Tensor) -> Tensor:
        """[B, W, C] floats: each word's unit, side and slot, then the lexicon's facts, then the context's input."""
        parts = x[..., :KEY], slots(2 * x[..., KEY] + x[..., QUERY])[..., None], self.lexicon(x), self.context.embed(x)
        return torch.cat([part.float() for part in parts], -1)

    def read_words(self, prepared: Tensor, mask: Tensor) -> Read:
        own, paired = self.lexicon.own, self.lexicon.paired
        place, slot, alone, pairs, embedded = prepared.tensor_split(
            [KEY, KEY + 1, KEY + 1 + own, KEY + 1 + own + paired], -1
        )
        place = place.detach()
        mask = self.units.spread(mask.float(), place)
        both = mask * functional.pad(mask, (1, 0))[:, :-1]
        facts = torch.cat([alone.detach() * mask[..., None], pairs.detach() * both[..., None]], -1)
        real, in_query = place[..., UNIT] > 0, place[..., QUERY] > 0
        if isinstance(self.units, Sentences):  # A hidden sentence leaves one blank, however long it was.
            real = real & ((mask > 0) | (place[..., UNIT].diff(prepend=place[:, :1, UNIT] * 0) != 0))
        if isinstance(self.units, Sentences) or in_query.any():
            sides = [real & ~in_query, real & in_query] if in_query.any() else [real]
            states = torch.stack([self._apart(side, embedded, facts, mask) for side in sides]).sum(0)
        else:
            states = self.context(embedded, facts, mask, real)
        share = damped(mask, slot[..., 0].long())
        return Read(mask, share, facts, states.float() * mask[..., None], embedded)

    def _apart(self, chosen: Tensor, embedded: Tensor, facts: Tensor, mask: Tensor) -> Tensor:
        packed = [pack(part, chosen) for part in (embedded, facts, mask[..., None], chosen[..., None])]
        return unpack(self.context(packed[0], packed[1], packed[2][..., 0], packed[3][..., 0]), chosen)

    def parameter_groups(self) -> list[dict[str, Any]]:
        own = [parameter for name, parameter in self.named_parameters() if not name.startswith("context.")]
        return [*self.context.parameter_groups(), {"params": own}]


class TextPredictor(TextNetwork):
    """The lexicon's weights, summed as far as the context trusts each word, plus a layer on the pooled states."""

    def __init__(self, units: Words, context: Context, lexicon: Lexicon, outputs: int) -> None:
        super().__init__(units, context, lexicon)
        self.trust = nn.Linear(context.dim, 1)
        self.bag = nn.Linear(4 * lexicon.axes, outputs, bias=False)
        self.pooled = nn.Linear(2 * context.dim, outputs)
        self.growth = nn.Parameter(torch.zeros(2))
        for parameter in (*self.trust.parameters(), *self.pooled.parameters()):
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def begin(self, directions: Tensor) -> None:
        outputs, targets = self.bag.out_features, directions.shape[1]
        if outputs % targets == 0:
            self.bag.weight.copy_(directions.T.repeat(outputs // targets, 4) * (0.8 if targets > 1 else 0.4))

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        words = self.read_words(prepared, mask)
        with torch.autocast(mask.device.type, enabled=False):
            size = 1 + words.share.sum(1, keepdim=True)
            weight = words.share * (1 + self.trust(words.states)[..., 0])
            bag = (weight[:, None] @ words.facts)[:, 0, 1:] * size.rsqrt()
            mean = words.states.sum(1) / (1 + words.mask.sum(1, keepdim=True))
            pooled = torch.cat([mean, words.states.max(1).values.relu()], -1)
            scale = (self.growth[0] + self.growth[1] * (size.log() - 2)).exp()
            return scale * self.bag(bag) + self.pooled(functional.dropout(pooled, 0.3, self.training))


class TextSelector(TextNetwork):
    """Scores each unit from its words' states, how much they say, and the length of their text."""

    def __init__(self, units: Words, context: Context, lexicon: Facts, heads: int) -> None:
        super().__init__(units, context, lexicon)
        self.head = nn.Sequential(nn.Linear(context.dim + 4, 32), nn.ReLU(), nn.Linear(32, heads))
        self.direct = nn.Linear(4, heads, bias=False)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        words = self.read_words(prepared, mask)
        in_query = prepared[..., QUERY].detach()
        with torch.autocast(mask.device.type, enabled=False):
            sides = torch.stack([words.mask * (1 - in_query), words.mask * in_query])
            length = (sides * sides.sum(-1, keepdim=True)).sum(0).log1p() / 3 - 1
            said = words.facts[..., 1 : self.lexicon.own].unflatten(-1, (2, self.lexicon.axes)).square().sum(-1)
            cues = torch.cat([(said + 1e-8).sqrt().log1p(), words.facts[..., :1], length[..., None]], -1)
            pooled = self.units.pool(torch.cat([words.states, cues], -1), prepared.detach())
            return self.head(pooled) + self.direct(pooled[..., -4:])
