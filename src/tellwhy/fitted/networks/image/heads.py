"""What learns on a frozen pretrained network: a predictor's heads, and a selector."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tellwhy.core import progress
from tellwhy.fitted.base import Network, Placed, Rows, Schedule, top
from tellwhy.fitted.networks.image.trunks import Memory, Transformer, Trunk
from tellwhy.fitted.training.plan import Plan, epochs_for
from tellwhy.modalities.image.design import Design

_SMALL = 0.1
_USUAL_COST = 12 * 384**2
"""The depth times the squared width of DINOv2-small, for which the schedules are set."""
_SKETCHED, _READ_AHEAD = 64, 6000
_RECENT_NUMBERS = 1 << 23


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


class TokenSelector(Placed):
    """Scores each unit from a frozen transformer's features of the whole image, so it ignores the mask.

    Only the tokens' main directions are kept, so that those of thousands of images can be cached.
    """

    def __init__(self, sketch: "Sketch", heads: int) -> None:
        super().__init__()
        self.sketch, self.grid = sketch, sketch.trunk.units.grid
        self.own, self.context = (nn.Conv2d(_SKETCHED, 32, 1) for _ in range(2))
        self.scores = nn.Sequential(nn.ReLU(), nn.Conv2d(32, heads, 3, padding=1))
        self.prior = nn.Parameter(torch.zeros(sketch.trunk.units.count, heads))

    def adapt(self, rows: Rows) -> None:
        self.sketch.adapt(rows)

    def prepare(self, x: Tensor) -> Tensor:
        return self.sketch(x).mT.unflatten(2, self.grid)

    def read(self, prepared: Tensor, mask: Tensor) -> Tensor:
        mean = prepared.mean((2, 3), keepdim=True)
        scores = self.scores(self.own(prepared - mean) + self.context(mean))
        return scores.flatten(2).mT.float() + self.placed


class Sketch(nn.Module):
    """[B, units, _SKETCHED] a transformer's tokens along their principal components, each of unit spread."""

    centre: Tensor
    basis: Tensor

    def __init__(self, trunk: Transformer) -> None:
        super().__init__()
        self.trunk, self.memory, self._recent = trunk, Memory(), Memory(_RECENT_NUMBERS)
        self.register_buffer("centre", torch.zeros(trunk.embed.out_channels))
        self.register_buffer("basis", torch.zeros(trunk.embed.out_channels, _SKETCHED))

    def adapt(self, rows: Rows) -> None:
        """A CPU reads the training images now, since that one pass then serves the predictor too."""
        if self.basis.any():
            return
        self.trunk.fetch()
        self.to(device := self.trunk.mean.device)  # A trunk that several targets share is on its device by now.
        tokens = torch.cat([self.trunk.maps(batch.x) for batch in rows.sample(48).batches(device)]).flatten(0, 1).cpu()
        variances, directions = (part.flip(-1)[..., :_SKETCHED] for part in torch.linalg.eigh(tokens.T.cov()))
        self.centre.copy_(tokens.mean(0))
        self.basis[:, : len(variances)].copy_(directions / (variances + 1e-3 * variances[0] + 1e-12).sqrt())
        if not torch.cuda.is_available():
            with progress("reading whole images", len(some := rows.sample(_READ_AHEAD))) as advance:
                for batch in some.batches(device):
                    advance(len(self(batch.x)))

    def forward(self, x: Tensor) -> Tensor:
        return self.memory(lambda rows: (self.trunk.maps(x[rows]) - self.centre) @ self.basis, x)

    def kept_tokens(self, x: Tensor, mask: Tensor) -> Tensor:
        """[B, units, width] centred, from the kept patches alone. An audit's networks ask for the same ones in turn."""
        return self._recent(lambda rows: self.trunk.kept_maps(x[rows], mask[rows]), x, mask) - self.centre


def frozen_plan(design: Design, rows: int) -> Plan:
    """Whole images are read once, and remembered. Each new mask costs a pass, so costlier networks get fewer."""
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
        fine_tuning=schedule(500, 5e-4),
    )
