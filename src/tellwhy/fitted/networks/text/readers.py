"""The predictor and the selector for text."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Network, Rows
from tellwhy.fitted.networks.text.contexts import Context
from tellwhy.fitted.networks.text.lexicon import MOST_AXES, Facts, Lexicon, by_axis, damped, slots
from tellwhy.fitted.networks.text.units import TensorSentences, TensorWords, pack, unpack
from tellwhy.modalities.text.units import KEY, QUERY, UNIT

_CUES = 8
_OWN = 0.15
_REACH = 5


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

    def __init__(self, units: TensorWords, context: Context, lexicon: Facts) -> None:
        super().__init__()
        self.units, self.context, self.lexicon = units, context, lexicon
        self.trust = nn.Linear(context.dim, 1, bias=False)
        nn.init.zeros_(self.trust.weight)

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
        axes = self.lexicon.axes
        place, slot, facts = prepared[..., : KEY + 2 + 4 * axes].detach().tensor_split([KEY, KEY + 1], -1)
        embedded, mask = prepared[..., KEY + 2 + 4 * axes :], self.units.spread(mask.float(), place)
        both = mask * functional.pad(mask, (1, 0))[:, :-1]
        facts = facts * torch.stack([mask, *[mask, mask, both, both] * axes], -1)
        real, in_query = place[..., UNIT] > 0, place[..., QUERY] > 0
        if isinstance(self.units, TensorSentences):  # A hidden sentence leaves one blank, however long it was.
            real = real & ((mask > 0) | (place[..., UNIT].diff(prepend=place[:, :1, UNIT] * 0) != 0))
        if isinstance(self.units, TensorSentences) or in_query.any():
            sides = [real & ~in_query, real & in_query] if in_query.any() else [real]
            states = torch.stack([self._apart(side, embedded, facts, mask) for side in sides]).sum(0)
        else:
            states = self.context(embedded, facts, mask, real)
        share = damped(mask, slot[..., 0].long())
        return Read(mask, share, facts, states.float() * mask[..., None], embedded)

    def weigh(self, words: Read) -> Tensor:
        """[B, W] each word's share, scaled by how far its context is trusted. A negation can turn it round."""
        return words.share * (1 + self.trust(words.states)[..., 0])

    def _apart(self, chosen: Tensor, embedded: Tensor, facts: Tensor, mask: Tensor) -> Tensor:
        packed = [pack(part, chosen) for part in (embedded, facts, mask[..., None], chosen[..., None])]
        return unpack(self.context(packed[0], packed[1], packed[2][..., 0], packed[3][..., 0]), chosen)

    def parameter_groups(self) -> list[dict[str, Any]]:
        own = [parameter for name, parameter in self.named_parameters() if not name.startswith("context.")]
        return [*self.context.parameter_groups(), {"params": own}]


class TextPredictor(TextNetwork):
    """The lexicon's weights, summed as far as the context trusts each word, plus a layer on the pooled states."""

    def __init__(self, units: TensorWords, context: Context, lexicon: Lexicon, outputs: int) -> None:
        super().__init__(units, context, lexicon)
        self.bag = nn.Parameter(torch.zeros(min(outputs, MOST_AXES), 4, outputs))
        self.pooled = nn.Linear(2 * context.dim, outputs)
        self.growth = nn.Parameter(torch.zeros(2))
        for parameter in self.pooled.parameters():
            nn.init.zeros_(parameter)

    @torch.no_grad()
    def begin(self, directions: Tensor) -> None:
        outputs, (axes, targets) = self.bag.shape[2], directions.shape
        if outputs % targets == 0:
            self.bag[:axes] = directions.repeat(1, outputs // targets)[:, None] * (0.8 if targets > 1 else 0.4)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        words = self.read_words(prepared, mask)
        with torch.autocast(mask.device.type, enabled=False):
            size = 1 + words.share.sum(1, keepdim=True)
            bag = (self.weigh(words)[:, None] @ words.facts)[:, 0, 1:] @ self.bag[: self.lexicon.axes].flatten(0, 1)
            mean = words.states.sum(1) / (1 + words.mask.sum(1, keepdim=True))
            pooled = torch.cat([mean, words.states.max(1).values.relu()], -1)
            scale = (self.growth[0] + self.growth[1] * (size.log() - 2)).exp()
            return scale * size.rsqrt() * bag + self.pooled(functional.dropout(pooled, 0.3, self.training))


class TextSelector(TextNetwork):
    """Scores each unit from its words' states and a few cues. It starts from what moves the predictor most.

    It is not told what the whole text says, so it cannot set out to show only one side of the case. In a long text a
    word is judged with its neighbours, so that the evidence comes as phrases.
    """

    def __init__(self, units: TensorWords, context: Context, lexicon: Facts, heads: int) -> None:
        super().__init__(units, context, lexicon)
        self.hidden = nn.Linear(context.dim + _CUES, 32)
        self.head = nn.Linear(32, heads)
        self.direct = nn.Linear(_CUES, heads, bias=False)
        if heads == 1:
            with torch.no_grad():
                self.head.weight *= 0.1
                self.direct.weight.zero_()[0, 0] = 3.0

    def follow(self, predictor: Network) -> None:
        assert isinstance(predictor, TextNetwork)
        self.context.load_state_dict(predictor.context.state_dict())
        self.trust.load_state_dict(predictor.trust.state_dict())

    def parameter_groups(self) -> list[dict[str, Any]]:
        """What came from the predictor moves slowly: the gradient of a sampled mask is mostly noise."""
        slow = [*self.context.parameter_groups(), {"params": list(self.trust.parameters())}]
        own = [parameter for layer in (self.hidden, self.head, self.direct) for parameter in layer.parameters()]
        return [*(group | {"lr_scale": 0.3 * group.get("lr_scale", 1.0)} for group in slow), {"params": own}]

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        words, prepared = self.read_words(prepared, mask), prepared.detach()
        with torch.autocast(mask.device.type, enabled=False):
            weight = self.weigh(words)[..., None]
            said = weight * (by_axis(words.facts).sum(-1) if self.lexicon.axes else words.facts)
            said, states, cues = (
                self.units.pool(part, prepared) for part in (said, words.states, _cues(words, prepared))
            )
            in_phrases = self.lexicon.axes and not isinstance(self.units, TensorSentences)
            around = partial(_around, present=mask) if in_phrases else torch.clone
            cues = torch.cat([(_length(around(said)) + _OWN * _length(said) + 0.1).log(), cues], -1)
            return self.direct(cues) + around(self.head(self.hidden(torch.cat([states, cues], -1)).relu()))


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1, keepdim=True) + 1e-8).sqrt()


def _cues(words: Read, prepared: Tensor) -> Tensor:
    """[B, W, 7] each word's rarity and repeats, whether it is in a query, and its place in a text of what length."""
    in_query, slot = prepared[..., QUERY], prepared[..., KEY].long()
    sides = torch.stack([words.mask * (1 - in_query), words.mask * in_query])
    length, place = (sides * sides.sum(-1, keepdim=True)).sum(0), (sides * sides.cumsum(-1)).sum(0)
    first = torch.zeros_like(place).scatter_reduce(1, slot, place, "amin", include_self=False).gather(1, slot)
    where = length.log1p() / 3 - 1, place.log1p() / 3 - 1, place / length.clamp_min(1)
    return torch.stack([words.facts[..., 0], words.share, (place > first).float(), in_query, *where], -1)


def _around(values: Tensor, present: Tensor) -> Tensor:
    """A triangular mean of [B, W, C] over each word's neighbours. It reaches one further for each hundred words."""
    width = (present.sum(1, keepdim=True) / 100).clamp(1, _REACH + 1)
    if (width == 1).all():
        return values
    kernel = (width - torch.arange(-_REACH, _REACH + 1, device=values.device).abs()).relu()

    def windows(part: Tensor) -> Tensor:
        return functional.pad(part, (0, 0, _REACH, _REACH)).unfold(1, 2 * _REACH + 1, 1)

    weights = windows(present[..., None]) * kernel[:, None, None]
    return (windows(values) * weights).sum(-1) / weights.sum(-1).clamp_min(1e-6)
