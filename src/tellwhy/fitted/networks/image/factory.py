"""The networks and training schedules for images."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tellwhy.core import InputError, Option
from tellwhy.data.huggingface import location
from tellwhy.data.images.pixels import has_depth
from tellwhy.data.source import Source
from tellwhy.fitted.base import Network, Rows, Schedule
from tellwhy.fitted.base.network import Branch
from tellwhy.fitted.networks.factory import NetworkFactory, Networks, OnnxInput
from tellwhy.fitted.networks.image.backbones import BACKBONES, Backbone, PaddedUNet
from tellwhy.fitted.networks.image.heads import Headed, Sketch, TokenSelector, frozen_plan
from tellwhy.fitted.networks.image.mil import PatchScorer, TokenScorer
from tellwhy.fitted.networks.image.networks import ConvPredictor, ConvSelector, Dense, ImageNetwork
from tellwhy.fitted.networks.image.stored import DetailPredictor, DetailSelector
from tellwhy.fitted.networks.image.trunks import TRUNKS, Transformer, Trunk
from tellwhy.fitted.networks.image.units import TensorPatches, TensorPixels
from tellwhy.fitted.networks.mil import MIL, mil_plan
from tellwhy.fitted.networks.own import own_body
from tellwhy.fitted.training.plan import Plan, epochs_for
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.modalities.image.grid import MAX_SIDE
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.modality import ImageModality
from tellwhy.modalities.image.pretrained import design_of
from tellwhy.modalities.image.units import Pixels
from tellwhy.options import Settings

_NETWORKS = ("conv", MIL, "dense", *BACKBONES)
_MIL_SIDE = 128
_PAPER_GRID, _PAPER_SIDE = 14, 56
"""The paper's patches are 16 px of 224. The small networks read each at 4 px, as they do on the usual grid."""


def _no_such_network(name: object) -> InputError:
    return InputError(f"{Option('network')} is {name!r}. For images, choose from {', '.join(_NETWORKS)}.")


def _default_network(encoder: ImageEncoder, settings: Settings, rows: int) -> str:
    if encoder.design:
        return encoder.design.network
    if settings.pretrained:
        return "densenet121" if "densenet" in settings.pretrained.lower() else "resnet18"
    pixels = encoder.height * encoder.width
    by_pixel = encoder.grid == (encoder.height, encoder.width)
    if pixels <= 144 or (by_pixel and pixels <= 1024 and rows >= 10 * pixels):
        return "dense"
    return "conv"


class ImageFactory(NetworkFactory):
    default_method, shares_trunk = "stepwise", True

    modality: ImageModality
    units: TensorPatches

    def __init__(self, modality: ImageModality, networks: Networks) -> None:
        encoder, settings = modality.encoder, modality.settings
        super().__init__(modality, networks)
        self.network, self.pretrained = settings.network or "conv", settings.pretrained
        self.design = encoder.design if encoder.design and self.network in (encoder.design.network, MIL) else None
        if self.design and self.network == MIL:  # The tokens at half its depth point at a finding better than its last.
            self.design = self.design.model_copy(update={"depth": -(-self.design.depth // 2), "taps": ()})
        if self.network == MIL and (networks or settings.glance):
            raise InputError(f"{Option('network', MIL)} takes no `networks` and no {Option('glance')}. Leave one out.")
        if self.design and encoder.channels not in (1, 3):
            raise InputError(
                f"{Option('pretrained')} reads grey or colour images, not {encoder.channels} channels. Leave it out."
            )
        if not self.design and self.network not in (*_NETWORKS, "detail"):
            raise _no_such_network(self.network)
        if not self.design and self.pretrained and self.network not in BACKBONES:
            raise InputError(
                f"{Option('pretrained')} needs {Option('network')} to be {' or '.join(BACKBONES)}. In fit, you may "
                f"also leave out {Option('network')}."
            )
        self.shape = modality.shape
        moved = settings.augment and self.network != "dense" and settings.recipe is None and not self.design
        cells = TensorPixels if isinstance(modality.units, Pixels) else TensorPatches
        if settings.glance and settings.glance > (most := min(self.shape[1:]) // 2):
            raise InputError(
                f"{Option('glance', settings.glance)} would hide almost nothing of images that are read at "
                f"{encoder.width} x {encoder.height} px. Give at most {most}, or raise {Option('size')}."
            )
        self.units = cells(*encoder.grid, shift=0.06 if moved else 0.0, glance=settings.glance)
        self.hidden = min(512, max(128, 2 * encoder.height * encoder.width))

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        is_mil, is_paper = settings.network == MIL, settings.recipe == "paper"
        design = design_of(settings.pretrained) if settings.pretrained and (is_mil or not settings.network) else None
        if is_mil and settings.pretrained and not (design and design.depth):
            raise InputError(f"{Option('network', MIL)} takes only a DINOv2 or a ViT as {Option('pretrained')}.")
        if settings.network not in (None, *_NETWORKS):
            raise _no_such_network(settings.network)
        size = settings.size or (
            design.side if design else {"densenet121": 224, "resnet18": 128}.get(settings.network or "")
        )
        encoder = ImageEncoder.fit(
            source,
            settings.image,
            rows,
            size=size,
            grid=settings.grid_cells,
            patch=settings.patch,
            design=design,
            usual_side=_MIL_SIDE if is_mil else _PAPER_SIDE if is_paper else None,
            usual_grid=_PAPER_GRID if is_paper and not design else None,
        )
        if design:
            settings = settings.model_copy(update={"pretrained": location(str(settings.pretrained))})
        network = settings.network or _default_network(encoder, settings, len(source))
        return cls(ImageModality(encoder, settings.model_copy(update={"network": network})), {})

    def as_mil(self, source: Source, rows: np.ndarray) -> Self | None:
        """A single pixel has nothing to score."""
        if isinstance(self.units, Pixels) or self.network not in ("conv", "transformer"):
            return None
        settings = self.settings.model_copy(update={"method": "realx", "network": MIL})
        return self.with_settings(settings, {}) if self.design else self.fit(source, rows, settings)

    def whole_input_head(self, outputs: int) -> Network | None:
        return Headed(self._frozen, outputs) if self.design else None

    def _own(self, role: str, outputs: int) -> nn.Module:
        return own_body(self.networks[role], role, torch.zeros(2, self.shape[0] + 1, *self.shape[1:]), outputs)

    @cached_property
    def _frozen(self) -> Trunk:
        """One for all of this modality's predictors, so that each image and mask is read once."""
        assert self.design is not None
        return TRUNKS[self.design.network](self.design, self.units, str(self.pretrained))

    @cached_property
    def _sketch(self) -> Sketch:
        assert isinstance(self._frozen, Transformer)
        return Sketch(self._frozen)

    def predictor(self, outputs: int) -> Network:
        if self.trunk is not None:
            return Branch(self.trunk, outputs)
        if self.network == MIL:
            return TokenScorer(self._sketch, outputs) if self.design else PatchScorer(self.shape, self.units, outputs)
        if "predictor" in self.networks:
            body = self._own("predictor", outputs)
        elif self.design:
            return Headed(self._frozen, outputs)
        elif self.network in BACKBONES:
            return Backbone(self.network, self.shape, self.units, outputs, self.pretrained)
        elif self.network == "dense":
            body = Dense(self.shape, outputs, self.hidden)
        else:
            body = (DetailPredictor if self.network == "detail" else ConvPredictor)(self.shape, outputs)
        return ImageNetwork(body, self.units, self.shape[0])

    def selector(self, heads: int) -> Network:
        if self.design and self.design.taps and not self.networks:
            return TokenSelector(self._sketch, heads)
        if self.network == "detail" and self.trunk is None and not self.networks:
            return ImageNetwork(DetailSelector(self.shape, self.units, heads), self.units, self.shape[0], heads)
        return self.policy(heads)

    def policy(self, heads: int = 1) -> Network:
        light = self.trunk is not None
        if "selector" in self.networks:
            body = self._own("selector", self.units.count * heads)
        elif self.network == "densenet121" and not light:
            body = PaddedUNet(self.shape[0], heads)
        elif self.network == "dense":
            body = Dense(self.shape, self.units.count * heads, self.hidden // (12 if light else 2))
        else:
            body = ConvSelector(self.shape, self.units, heads, 16 if light else 128)
        return ImageNetwork(body, self.units, self.shape[0], heads)

    def plan(self, train: Rows) -> Plan:
        if self.network == MIL:
            return mil_plan(len(train), 300, 32, 2e-2, 0.6) if self.design else mil_plan(len(train), 600, 16, 5e-3)
        if self.design and "predictor" not in self.networks:
            return frozen_plan(self.design, len(train))
        rows, dense, large = len(train), self.network == "dense", self.network in BACKBONES
        batch = min(256 if dense else 32 if large else 64, max(16, rows // 16))
        scale = (2 if rows > 20_000 else 1) if dense else min(1.0, max(0.4, rows / 4000)) * (0.5 if large else 1)
        lr_scale = 0.1 if self.pretrained else 0.3 if large else 1.0

        def schedule(steps: int, lr: float) -> Schedule:
            epochs = epochs_for(int(steps * scale), rows, batch, 2, 200 if dense else 60)
            return Schedule(epochs, batch, lr, 0.05, patience=max(8, epochs // 2), bf16=self.hidden > 128, clip=None)

        return Plan(
            full=schedule(600 if dense else 1600, 3e-3 * lr_scale),
            masked=schedule(3200, 3e-3 * lr_scale),
            selector=schedule(1000, 2e-3 if dense else 5e-3),
            joint=schedule(1000, 1e-3 * lr_scale),
            estimator="relaxed",
            distil=0.5,
            focus=0.07,
            rounds=8 if dense else 3,
            lost_by_stopping=0.001 if dense else 0.004,
            paths=schedule(700, (2e-3 if dense else 3e-3) * lr_scale),
            fine_tuning=schedule(700, 1e-3 * lr_scale),
        )

    def handicap(self, train: Rows) -> str | None:
        assert isinstance(train.inputs, ImageInputs)
        side, original = max(self.shape[1:]), int(np.median(train.inputs.sizes[train.index].max(1)))
        if original < 2 * side:
            return None
        larger, other = min(original, 4 * side, MAX_SIDE), f"; or {Option('pretrained', 'facebook/dinov2-small')}"
        return (
            f"The model learnt little, and the images were shrunk from {original} to {side} px, which can erase a "
            f"small finding. Try {Option('size', larger)}, which may take {(larger / side) ** 2:.0f} times as "
            f"long{'' if self.pretrained else other}."
        )

    def further_sight(self) -> str | None:
        side = min(16, min(self.shape[1:]) // 4)
        return Option("glance", side) if side > 1 and not self.units.glance else None

    def for_stability(self, data: object, moved: Sequence[object]) -> Callable[[Any], object]:
        """Moved pixels are floats, and so have lost the scale that a whole-number type gave them."""
        if isinstance(data, np.ndarray) and self.modality.encoder.value_range is None and has_depth(data.dtype):
            return lambda rows: rows / np.iinfo(data.dtype).max
        return super().for_stability(data, moved)

    def onnx_input(self, examples: int) -> OnnxInput:
        """The examples are blotchy, but for three plain ones, on which scores tie most often."""
        if self.design:
            raise InputError(
                f"A model with a frozen {Option('pretrained')} network cannot be exported. Serve it from Python."
            )
        rng, (channels, height, width) = np.random.default_rng(0), self.shape
        coarse = rng.random((examples, channels, 4, 4))[..., np.arange(height) * 4 // height, :]
        images = 0.8 * coarse[..., np.arange(width) * 4 // width] + 0.2 * rng.random((examples, *self.shape))
        images[:3] = np.reshape([0, 0.5, 1], (3, 1, 1, 1))
        about = self.modality.encoder.model_dump(mode="json", exclude={"column", "look", "design"}) | {
            "resampling": "area within cells"
        }
        about |= {"glance": self.units.glance} if self.units.glance else {}
        return OnnxInput(nn.Identity(), about, images.astype(np.float32))


FACTORY = ImageFactory
