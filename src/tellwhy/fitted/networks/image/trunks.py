"""Pretrained networks as frozen functions, from images and a mask to features."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import InputError, notice, require
from tellwhy.fitted.networks.image.pretrained import read_weights, renamed
from tellwhy.fitted.networks.image.units import TensorPatches
from tellwhy.modalities.image.design import Design

_FAINTEST = 0.03
"""Under a relaxed mask, a token with less weight than this is dropped too, so that a gradient costs little."""
_TOKENS_AT_ONCE = 2048
_GLANCE_PER_TOKEN = 4
_REMEMBERED_NUMBERS = 1 << 27


class Memory:
    """A cache of recent results for each row, keyed by a digest of its inputs."""

    def __init__(self, numbers: int = _REMEMBERED_NUMBERS) -> None:
        self._numbers = numbers
        self._known: OrderedDict[bytes, Tensor] = OrderedDict()
        self._rough: set[bytes] = set()
        """Those worked out in bfloat16, which serve for training and never for an answer."""

    def __call__(self, work: Callable[[list[int]], Tensor], *given: Tensor) -> Tensor:
        """``work`` gets the places of the rows that are new."""
        rows = zip(*(part.contiguous().numpy(force=True) for part in given), strict=True)
        keys = [hashlib.sha1(b"".join(part.tobytes() for part in row)).digest() for row in rows]
        rough = torch.is_autocast_enabled(given[0].device.type)
        unfit = set() if rough else self._rough
        if new := {key: row for row, key in enumerate(keys) if key not in self._known or key in unfit}:
            self._known |= zip(new, map(torch.clone, work(list(new.values())).float().cpu()), strict=True)
            (self._rough.update if rough else self._rough.difference_update)(new)
        for key in keys:
            self._known.move_to_end(key)
        results = torch.stack([self._known[key] for key in keys])
        while len(self._known) * results[0].numel() > self._numbers:
            self._rough.discard(self._known.popitem(last=False)[0])
        return results.to(given[0].device)


class Trunk(nn.Module):
    """It never learns, so it remembers the features of each image and mask that it has read lately."""

    width: int
    mean: Tensor
    spread: Tensor

    def __init__(self, design: Design, units: TensorPatches, source: str) -> None:
        super().__init__()
        self.network, self.units, self._source, self._fetched = design.network, units, source, False
        self.memory = Memory()
        self.register_buffer("mean", torch.tensor(design.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("spread", torch.tensor(design.spread).view(3, 1, 1), persistent=False)

    def train(self, mode: bool = True) -> "Trunk":
        return super().train(False)

    def fetch(self) -> None:
        if self._fetched:
            return
        given = {renamed(name, self.network): value for name, value in read_weights(self._source).items()}
        ours = {name: value for name, value in self.state_dict().items() if "num_batches" not in name}
        given = {name: value for name, value in ours.items() if ".scale" in name} | given  # Only DINOv2 has them.
        if wrong := [name for name, value in ours.items() if name not in given or given[name].shape != value.shape]:
            raise InputError(
                f"The weights of {self._source} do not fit its config: {len(wrong)} tensors, such as {wrong[0]}, are "
                "missing or of another shape. Save or fetch it again."
            )
        self.load_state_dict({name: given[name] for name in ours}, strict=False)
        self._fetched = True
        notice(f"Reading images with {self._source}, which stays frozen.")

    def standard(self, x: Tensor) -> Tensor:
        """Grey becomes three equal channels."""
        return ((x - self.mean) / self.spread).clamp(-1e3, 1e3)

    def features(self, x: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if mask.requires_grad:
            return self.features(x, mask).float()
        return self.memory(lambda rows: self.features(x[rows], mask[rows]), x, mask)


class _Block(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        width, self.heads = design.width, design.heads
        self.norm1, self.norm2 = (nn.LayerNorm(width, design.epsilon) for _ in range(2))
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, design.wider), nn.Linear(design.wider, width)
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(width)) for _ in range(2))

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        normal = self.norm1(tokens)
        query, key, value = (
            part(normal).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        tokens = tokens + self.scale1 * self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.scale2 * self.narrow(functional.gelu(self.widen(self.norm2(tokens))))


class Transformer(Trunk):
    """A ViT or DINOv2. Hidden patches are dropped before the first block, and a glance is a few more tokens.

    Its features are the summary token and the mean of the others, after the last block and after each of the design's
    ``taps``. The earlier ones serve better on images unlike those that it was trained on, such as scans.
    """

    def __init__(self, design: Design, units: TensorPatches, source: str) -> None:
        super().__init__(design, units, source)
        self.width, self.patch, self.taps = 2 * design.width * (1 + len(design.taps)), design.patch, design.taps
        self.embed = nn.Conv2d(3, design.width, design.patch, design.patch)
        self.summary = nn.Parameter(torch.zeros(1, 1, design.width))
        self.places = nn.Parameter(torch.zeros(1, 1 + design.places**2, design.width))
        self.blocks = nn.ModuleList(_Block(design) for _ in range(design.depth))
        self.norm = nn.LayerNorm(design.width, design.epsilon)
        self.requires_grad_(False).eval()

    def _tokens(self, x: Tensor) -> Tensor:
        maps, side = self.embed(self.standard(x)), math.isqrt(self.places.shape[1])
        places = functional.interpolate(
            self.places[:, 1:].mT.unflatten(2, (side, side)), maps.shape[2:], mode="bicubic"
        )
        return (maps + places).flatten(2).mT

    def _sequence(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens of any glance and then of the image, and their weights."""
        tokens = self._tokens(x)
        weights = self.units.pixels(mask, x.shape[2] // self.patch, x.shape[3] // self.patch).flatten(1)
        if self.units.glance:
            side = self.patch * -(-self.units.glance // _GLANCE_PER_TOKEN)
            coarse = self._tokens(functional.interpolate(self.units.thumbnail(x), (side, side), mode="bilinear"))
            tokens, weights = torch.cat([coarse, tokens], 1), functional.pad(weights, (coarse.shape[1], 0), value=1.0)
        return tokens, weights

    @torch.no_grad()
    def maps(self, x: Tensor) -> Tensor:
        """[B, units, width] from whole images, after the last tap. Their features are remembered on the way."""
        present = self.units.present(x)
        features, tokens = self._read(*self._sequence(x, present))
        self.memory(lambda rows: features[rows], x, present)
        return self._by_unit(tokens, x)

    @torch.no_grad()
    def kept_maps(self, x: Tensor, mask: Tensor) -> Tensor:
        """As ``maps``, from the kept patches alone. Those of hidden units are zero."""
        tokens, weights = self._sequence(x, mask)
        maps = torch.zeros_like(tokens, dtype=torch.float32)
        for rows, at, kept in _runs(weights):
            read = self._read(tokens[rows[:, None], at], kept)[1]
            maps[rows[:, None], at] = read[:, 1:].float() * (kept > 0)[..., None]
        return self._by_unit(maps, x)

    def _by_unit(self, tokens: Tensor, x: Tensor) -> Tensor:
        down, across = (side // self.patch for side in x.shape[2:])
        maps = tokens[:, -down * across :].mT.unflatten(2, (down, across)).float()
        return functional.adaptive_avg_pool2d(maps, self.units.grid).flatten(2).mT

    def features(self, x: Tensor, mask: Tensor) -> Tensor:
        tokens, weights = self._sequence(x, mask)
        runs = list(_runs(weights))
        parts = [self._read(tokens[rows[:, None], at], kept)[0] for rows, at, kept in runs]
        return torch.cat(parts)[torch.cat([rows for rows, _, _ in runs]).argsort()]

    def _read(self, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Features, and the last tap's tokens. A token of weight w is attended to as w tokens would be."""
        summary = (self.summary + self.places[:, :1]).expand(len(tokens), 1, -1)
        tokens = torch.cat([summary, tokens * (weights > 0)[..., None]], 1)
        if weights.requires_grad:  # On a GPU, attention's backward pass fails if only the bias needs a gradient.
            tokens.requires_grad_()
        bias = weights.clamp_min(_FAINTEST).log().masked_fill(weights == 0, -torch.inf)
        read = []
        for number, block in enumerate(self.blocks, 1):
            tokens = block(tokens, functional.pad(bias, (1, 0))[:, None, None])
            read += [self.norm(tokens) for tap in (*self.taps, len(self.blocks)) if tap == number]
        shares = (weights / weights.sum(1, keepdim=True).clamp_min(1))[..., None]
        features = [part for one in read for part in (one[:, 0], (shares * one[:, 1:]).sum(1))]
        return torch.cat(features, 1), read[max(0, len(read) - 2)]


def _runs(weights: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Rows that keep about as many tokens go together: their numbers, their tokens' places, and those weights."""
    kept = weights > _FAINTEST
    counts, order = kept.sum(1).sort(descending=True, stable=True)
    done = 0
    while done < len(order):
        most = int(counts[done])
        rows = order[done : done + max(1, _TOKENS_AT_ONCE // (most + 1))]
        rows = rows[counts[done : done + len(rows)] >= 0.75 * most]
        at = kept[rows].int().argsort(dim=1, descending=True, stable=True)[:, :most]
        yield rows, at, (weights * kept)[rows[:, None], at]
        done += len(rows)


class ResNet50(Trunk):
    """Hidden pixels take the mean colour, or the enlarged glance."""

    width = 2048

    def __init__(self, design: Design, units: TensorPatches, source: str) -> None:
        super().__init__(design, units, source)
        shape = {"spatial_dims": 2, "conv1_t_stride": 2, "bias_downsample": False, "feed_forward": False}
        nets = require("monai.networks.nets", "vision")
        self.layers = nets.ResNet("bottleneck", [3, 4, 6, 3], [64, 128, 256, 512], **shape)
        self.requires_grad_(False).eval()

    def features(self, x: Tensor, mask: Tensor) -> Tensor:
        shown = self.units.pixels(mask, *x.shape[2:])
        pixels = self.standard(x) * shown
        if self.units.glance:
            pixels = pixels + self.standard(self.units.enlarged_glance(x)) * (1 - shown)
        return self.layers(pixels.contiguous(memory_format=torch.channels_last))


TRUNKS = {"transformer": Transformer, "resnet50": ResNet50}
