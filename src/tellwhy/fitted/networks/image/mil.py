"""Networks that score each patch of an image: from its pixels, or from a frozen transformer's tokens."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.fitted.base import Rows
from tellwhy.fitted.networks.image.heads import Sketch
from tellwhy.fitted.networks.image.networks import Shape, conv_block
from tellwhy.fitted.networks.image.units import TensorPatches
from tellwhy.fitted.networks.mil import ContextScorer, UnitScorer, UnitScores, starting_at_zero

_WIDTH = 32
_PATCH_BLUR, _TOKEN_BLUR = 0.075, 0.05
"""A token has seen the whole image, so its score needs less help from its neighbours'."""
_PRIOR_WEIGHT, _RAREST = 1.5, 0.01
_MOST_PRIOR = 2.0
"""In standard deviations of an image's scores. A patch that leads by more wins wherever it lies."""


def _blurred(scores: Tensor, grid: tuple[int, int], reach: float) -> Tensor:
    """A Gaussian blur, which favours the middle of a finding over a stray high score. A lone peak stays where it is.

    ``reach`` is its standard deviation, as a share of the image's side.
    """
    down, across = (torch.arange(side, device=scores.device) / (reach * side) for side in grid)
    down, across = ((-0.5 * (places[:, None] - places).square()).exp() for places in (down, across))
    mean = scores.mean(1, keepdim=True)
    maps = down @ (scores - mean).reshape(-1, *grid) @ across
    return maps.flatten(1) / (down.sum(1).max() * across.sum(1).max()) + mean


class PatchEncoder(nn.Module):
    """[B, C, H, W] to [B, U, 1 + width]. Each patch is read by itself: its level, and the detail around that level."""

    centre: Tensor
    spread: Tensor

    def __init__(self, shape: Shape, units: TensorPatches) -> None:
        super().__init__()
        channels, height, width = shape
        self.count, self.cut = units.count, (channels, units.rows, height // units.rows, units.columns)
        self.patch = height // units.rows, width // units.columns, channels
        halvings = max(2, (max(self.patch[:2]) - 1).bit_length() - 1)
        widths = [channels, _WIDTH // 2, *[_WIDTH] * (halvings - 1)]
        self.filters = nn.Sequential(*(conv_block(inputs, outputs, 2) for inputs, outputs in pairwise(widths)))
        self.features = nn.Sequential(nn.Linear(2 * _WIDTH + channels, _WIDTH), nn.ReLU())
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(2, channels))
        """Between patches, and within them."""

    def _patches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[B × U, C] levels, and [B × U, h, w, C] detail."""
        cells = x.reshape(-1, *self.cut, self.patch[1]).permute(0, 2, 4, 1, 3, 5)
        cells = cells.reshape(-1, self.patch[2], *self.patch[:2])
        level = cells.mean((2, 3))
        return level, (cells - level[..., None, None]).permute(0, 2, 3, 1)

    def adapt(self, rows: Rows) -> None:
        level, detail = self._patches(torch.cat([batch.x for batch in rows.sample(128).batches()]))
        self.centre.copy_(level.mean(0))
        self.spread.copy_(torch.stack([level.std(0), detail.std((0, 1, 2))]).nan_to_num().clamp_min(1e-3))

    def forward(self, x: Tensor) -> Tensor:
        level, detail = self._patches(x)
        detail = (detail / self.spread[1]).clamp(-100, 100).contiguous().permute(0, 3, 1, 2)
        maps = self.filters(detail).permute(0, 2, 3, 1).flatten(1, 2)
        level = ((level - self.centre) / self.spread[0]).clamp(-100, 100)
        features = self.features(torch.cat([maps.amax(1), maps.mean(1), 2 * level], 1))
        return functional.pad(features.reshape(-1, self.count, _WIDTH).float(), (1, 0), value=1.0)


class Neighbourhood(nn.Module):
    """Lowers a patch's score, by what the kept ones up to three away show.

    If it could raise scores too, the highest would often lie beside a small finding, and not on it.
    """

    def __init__(self, grid: tuple[int, int], maps: int) -> None:
        super().__init__()
        self.grid, self.narrow = grid, nn.Linear(_WIDTH, _WIDTH // 2 - 1)
        self.layers = nn.Sequential(
            nn.Conv2d(_WIDTH // 2, _WIDTH, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH // 2, 3, padding=2, dilation=2),
            nn.ReLU(),
        )
        self.scores = starting_at_zero(nn.Linear(_WIDTH // 2, maps))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        cells = functional.pad(self.narrow(features), (1, 0), value=1.0) * mask[..., None]
        hidden = self.layers(cells.reshape(-1, *self.grid, _WIDTH // 2).permute(0, 3, 1, 2))
        return -functional.softplus(self.scores(hidden.permute(0, 2, 3, 1).flatten(1, 2)))


class PatchScorer(ContextScorer):
    def __init__(self, shape: Shape, units: TensorPatches, outputs: int) -> None:
        super().__init__(units, outputs, PatchEncoder(shape, units), _WIDTH, Neighbourhood, units.grid)
        self.grid = units.grid

    def adapt(self, rows: Rows) -> None:
        next(part for part in self.modules() if isinstance(part, PatchEncoder)).adapt(rows)

    def smoothed(self, scores: Tensor) -> Tensor:
        return _blurred(scores, self.grid, _PATCH_BLUR)

    def place_prior(self, ranking: Tensor, evidence: Tensor) -> Tensor:
        """A patch read by itself is often mistaken, so where scores are close, places that often hold evidence win."""
        frequency = self.smoothed(evidence.mean(0, keepdim=True))[0].clamp_min(0)
        prior = _PRIOR_WEIGHT * ((frequency + _RAREST) / (frequency.max() + _RAREST)).log()
        return prior.clamp_min(-_MOST_PRIOR) * ranking.std(1, correction=0).mean()


class TokenScorer(UnitScorer):
    """A linear score of each token. Tokens of the whole image rank the evidence, and the kept patches are then encoded
    again by themselves.
    """

    def __init__(self, sketch: Sketch, outputs: int) -> None:
        super().__init__(sketch.trunk.units, outputs)
        self.sketch = sketch
        width, components = sketch.basis.shape
        self.body = nn.Sequential(nn.Dropout(0.1), starting_at_zero(nn.Linear(components, self.maps)))
        self.correction = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(width, 64), nn.GELU(), starting_at_zero(nn.Linear(64, self.maps))
        )

    def adapt(self, rows: Rows) -> None:
        self.sketch.adapt(rows)

    def _linear(self, components: Tensor) -> Tensor:
        """The components are only half whitened, since the weakest are mostly noise."""
        lengths = self.sketch.basis.norm(dim=0)
        weights = (lengths > 0) * lengths.clamp_min(1e-12).rsqrt()
        return self.body(components * weights / weights.square().mean().sqrt())

    def whole_scores(self, prepared: Tensor) -> UnitScores:
        scores = self._linear(self.sketch(prepared))
        return UnitScores(scores, scores)

    def kept_scores(self, prepared: Tensor, mask: Tensor) -> Tensor:
        """A relaxed mask gets its gradient from the pool alone, which spares a backward pass through the trunk."""
        mask, sketch = mask.detach(), self.sketch
        scores, is_whole = mask.new_zeros(*mask.shape, self.maps), (mask == 1).all(1)
        if len(rows := is_whole.nonzero()[:, 0]):
            scores = scores.index_put((rows,), self.whole_scores(prepared[rows]).in_context.float())
        if len(rows := (~is_whole).nonzero()[:, 0]):
            x, mask = prepared[rows], mask[rows]
            tokens = sketch.kept_tokens(x, mask)
            correction = self.correction(functional.layer_norm(tokens, tokens.shape[2:]))
            kept = self._linear(tokens @ sketch.basis) + (1 - self.shown_share(x, mask)[..., None]) * correction
            scores = scores.index_put((rows,), kept.float())
        return scores

    def smoothed(self, scores: Tensor) -> Tensor:
        return _blurred(scores, self.sketch.trunk.units.grid, _TOKEN_BLUR)
