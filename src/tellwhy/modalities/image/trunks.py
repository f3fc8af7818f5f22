"""Pretrained networks as frozen functions, from pictures and a mask to features. A predictor is a head on one."""

import hashlib
import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import InputError, Network, Rows, Schedule, notice, require, top
from tellwhy.modalities.image.pretrained import Design, read_weights, renamed
from tellwhy.modalities.image.units import Patches
from tellwhy.training.plan import Plan, epochs_for

_FAINTEST = 0.03
"""Under a relaxed mask, a token with less weight than this is dropped too, so that a gradient costs little."""
_TOKENS_AT_ONCE = 2048
_GLANCE_PER_TOKEN = 4
_REMEMBERED_NUMBERS = 1 << 26
_SMALL = 0.1
_USUAL_COST = 12 * 384**2
"""The depth times the squared width of DINOv2-small, for which the schedules are set."""


class Trunk(nn.Module):
    """It never learns, so it remembers the features of each picture and mask that it has read lately."""

    width: int
    mean: Tensor
    spread: Tensor

    def __init__(self, design: Design, units: Patches, source: str) -> None:
        super().__init__()
        self.network, self.units, self._source, self._fetched = design.network, units, source, False
        self._known: OrderedDict[bytes, Tensor] = OrderedDict()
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
        notice(f"Reading pictures with {self._source}, which stays frozen.")

    def standard(self, x: Tensor) -> Tensor:
        """Grey becomes three equal channels."""
        return ((x - self.mean) / self.spread).clamp(-1e3, 1e3)

    def features(self, x: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if mask.requires_grad:
            return self.features(x, mask).float()
        rows = zip(x.contiguous().numpy(force=True), mask.contiguous().numpy(force=True), strict=True)
        keys = [hashlib.sha1(picture.tobytes() + kept.tobytes()).digest() for picture, kept in rows]
        new = list({key: row for row, key in enumerate(keys) if key not in self._known}.values())
        if new:
            for row, found in zip(new, self.features(x[new], mask[new]).float().cpu(), strict=True):
                self._known[keys[row]] = found.clone()
        for key in keys:
            self._known.move_to_end(key)
        features = torch.stack([self._known[key] for key in keys])
        while len(self._known) * self.width > _REMEMBERED_NUMBERS:
            self._known.popitem(last=False)
        return features.to(x.device)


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

    Its features are the summary token, and the mean of the others.
    """

    def __init__(self, design: Design, units: Patches, source: str) -> None:
        super().__init__(design, units, source)
        self.width, self.patch = 2 * design.width, design.patch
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

    def features(self, x: Tensor, mask: Tensor) -> Tensor:
        tokens = self._tokens(x)
        weights = self.units.pixels(mask, x.shape[2] // self.patch, x.shape[3] // self.patch).flatten(1)
        if self.units.glance:
            side = self.patch * -(-self.units.glance // _GLANCE_PER_TOKEN)
            coarse = self._tokens(functional.interpolate(self.units.thumbnail(x), (side, side), mode="bilinear"))
            tokens, weights = torch.cat([coarse, tokens], 1), functional.pad(weights, (coarse.shape[1], 0), value=1.0)
        kept = weights > _FAINTEST
        counts, order = kept.sum(1).sort(descending=True, stable=True)
        parts, done = [], 0
        while done < len(order):  # Rows that keep about as many tokens go together.
            most = int(counts[done])
            rows = order[done : done + max(1, _TOKENS_AT_ONCE // (most + 1))]
            rows = rows[counts[done : done + len(rows)] >= 0.75 * most]
            at = kept[rows].int().argsort(dim=1, descending=True, stable=True)[:, :most]
            parts.append(self._read(tokens[rows[:, None], at], (weights * kept)[rows[:, None], at]))
            done += len(rows)
        return torch.cat(parts)[order.argsort()]

    def _read(self, tokens: Tensor, weights: Tensor) -> Tensor:
        """A token of weight w is attended to as w tokens would be. Those of none are padding."""
        summary = (self.summary + self.places[:, :1]).expand(len(tokens), 1, -1)
        tokens = torch.cat([summary, tokens * (weights > 0)[..., None]], 1)
        bias = weights.clamp_min(_FAINTEST).log().masked_fill(weights == 0, -torch.inf)
        for block in self.blocks:
            tokens = block(tokens, functional.pad(bias, (1, 0))[:, None, None])
        tokens = self.norm(tokens)
        mean = (weights[..., None] * tokens[:, 1:]).sum(1) / weights.sum(1, keepdim=True).clamp_min(1)
        return torch.cat([tokens[:, 0], mean], 1)


class ResNet50(Trunk):
    """Hidden pixels take the mean colour, or the enlarged glance."""

    width = 2048

    def __init__(self, design: Design, units: Patches, source: str) -> None:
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


class Headed(Network):
    """Features differ by how much is shown, so there are three linear heads: for none, a tenth and all of the units.

    A mask of another size gets a blend of the two nearest.
    """

    centres: Tensor
    spread: Tensor

    def __init__(self, trunk: Trunk, outputs: int) -> None:
        super().__init__()
        self.trunk = trunk
        self.register_buffer("centres", torch.zeros(3, trunk.width))
        self.register_buffer("spread", torch.ones(trunk.width))
        self.weights = nn.Parameter(torch.zeros(3, trunk.width, outputs))
        self.biases = nn.Parameter(torch.zeros(3, outputs))

    @torch.no_grad()
    def adapt(self, rows: Rows) -> None:
        self.trunk.fetch()
        units, some = self.trunk.units, rows.sample(48)
        x = next(some.batches(self.trunk.mean.device, len(some))).x
        present = units.present(x)
        masks = (top(units.priorities(present), math.ceil(share * units.count), present) for share in (0, _SMALL, 1))
        features = torch.stack([self.trunk(x, mask) for mask in masks])
        self.centres.copy_(features.mean(1))
        spread = features[1:].var(1, correction=0).mean(0).sqrt()
        self.spread.copy_((spread + 0.1 * spread.mean()).clamp_min(1e-6) * (len(spread) / 768) ** 0.5)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        features = (self.trunk(prepared, mask)[:, None] - self.centres) / self.spread
        each = torch.einsum("bhf,hfk->bhk", functional.dropout(features, 0.3, self.training), self.weights)
        share = mask.detach().mean(1, keepdim=True)
        none, whole = 1 - (share / _SMALL).clamp_max(1) ** 0.25, 1 - share.clamp_min(_SMALL).log() / math.log(_SMALL)
        return (torch.cat([none, 1 - none - whole, whole], 1)[..., None] * (each + self.biases)).sum(1)

    def blank(self, prepared: Tensor, mask: Tensor) -> Tensor:
        return self.read(prepared, mask) if self.trunk.units.glance else super().blank(prepared, mask)


def frozen_plan(design: Design, rows: int) -> Plan:
    """Whole pictures are read once, and remembered. Each new mask costs a pass, so costlier networks get fewer."""
    effort = max(0.2, min(1.0, _USUAL_COST / (design.depth * design.width**2))) if design.depth else 0.2
    batch = min(32, max(8, rows // 16))

    def schedule(steps: float, lr: float, most: int = 12) -> Schedule:
        return Schedule(epochs_for(int(steps), rows, batch, 1, most), batch, lr, 0.05, bf16=True, clip=None)

    return Plan(
        full=schedule(1200, 5e-4, 40),
        masked=schedule(500 * effort, 1e-3),
        selector=schedule(300 * effort, 5e-3),
        joint=schedule(300 * effort, 1e-3),
        estimator="relaxed",
        distil=0.3,
        paths=schedule(400 * effort, 2e-3),
        practice=schedule(500, 5e-4),
    )
