"""What images give to every method and command."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from tellwhy.core import InputError, Inputs, Network, Rows, Schedule, at_least, warn
from tellwhy.core.network import Branch
from tellwhy.core.rows import digests
from tellwhy.data.dataset import Dataset
from tellwhy.data.files import copies_among
from tellwhy.data.huggingface import location
from tellwhy.data.images.files import patient_ids, unreadable
from tellwhy.data.images.pixels import has_depth
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import as_picture_rows, stream_source, with_column
from tellwhy.data.source import Source
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Agreement, Modality, Networks, OnnxInput
from tellwhy.modalities.fill_ins import FillIns
from tellwhy.modalities.image.annotations import read_annotations
from tellwhy.modalities.image.attributions import read_attributions
from tellwhy.modalities.image.backbones import BACKBONES, Backbone, PaddedUNet
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.modalities.image.fill_ins import ImageFillIns
from tellwhy.modalities.image.forms import Arrays, form_of
from tellwhy.modalities.image.grid import MAX_SIDE
from tellwhy.modalities.image.heads import Headed, Sketch, TokenSelector, frozen_plan
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.networks import (
    ConvPredictor,
    ConvSelector,
    Dense,
    DetailPredictor,
    DetailSelector,
    ImageNetwork,
)
from tellwhy.modalities.image.patterns import ImageFinder
from tellwhy.modalities.image.pretrained import design_of
from tellwhy.modalities.image.trunks import TRUNKS, Transformer, Trunk
from tellwhy.modalities.image.units import Patches, Pixels
from tellwhy.modalities.own_networks import own_body
from tellwhy.options import PATIENT_ID, DirectOptions, FindingOptions, Settings
from tellwhy.options.commands import ExplainOptions
from tellwhy.teachers.base import Teacher
from tellwhy.training.plan import Plan, epochs_for

_NETWORKS = ("conv", "detail", "dense", *BACKBONES)
_DETAILED_SIDE = 128
_LEAST_BACKGROUND = 10
"""With fewer pictures, hidden patches are only blurred."""
_THIN = 5


def _default_network(encoder: ImageEncoder, settings: Settings, rows: int) -> str:
    if encoder.design:
        return encoder.design.network
    if settings.pretrained:
        return "densenet121" if "densenet" in settings.pretrained.lower() else "resnet18"
    pixels = encoder.height * encoder.width
    by_pixel = encoder.grid == (encoder.height, encoder.width)
    if pixels <= 144 or (by_pixel and pixels <= 1024 and rows >= 10 * pixels):
        return "dense"
    return "detail" if max(encoder.height, encoder.width) >= _DETAILED_SIDE else "conv"


class ImageModality(Modality):
    kind, plural, default_method, encoder_type = "image", "images", "stepwise", ImageEncoder
    options = (
        "size",
        "grid",
        "patch",
        "glance",
        "skip_unreadable",
        "augment",
        "boxes",
        "regions",
        "teacher",
        "preprocess",
    )
    background_rows = 1, 256
    finder, shares_trunk = ImageFinder, True

    encoder: ImageEncoder
    units: Patches

    def __init__(self, encoder: ImageEncoder, settings: Settings, networks: Networks) -> None:
        super().__init__(encoder, settings, networks)
        self.network, self.pretrained = settings.network or "conv", settings.pretrained
        self.design = encoder.design if encoder.design and self.network == encoder.design.network else None
        if self.design and encoder.channels not in (1, 3):
            raise InputError(
                f"--pretrained reads grey or colour pictures, not {encoder.channels} channels. Leave it out."
            )
        if not self.design and self.network not in _NETWORKS:
            raise InputError(f"--network is {self.network!r}. For images, choose from {', '.join(_NETWORKS)}.")
        if not self.design and self.pretrained and self.network not in BACKBONES:
            raise InputError(f"--pretrained needs --network {' or '.join(BACKBONES)}, or at fit, no --network.")
        self.shape = encoder.channels, encoder.height, encoder.width
        moved = settings.augment and self.network != "dense" and settings.recipe is None and not self.design
        cells = Pixels if encoder.grid == self.shape[1:] else Patches
        if settings.glance and settings.glance > (most := min(self.shape[1:]) // 2):
            raise InputError(
                f"--glance {settings.glance} would hide almost nothing of pictures that are read at {encoder.width} x "
                f"{encoder.height} px. Give at most {most}, or raise --size."
            )
        self.units = cells(*encoder.grid, shift=0.06 if moved else 0.0, glance=settings.glance)
        self.hidden = min(512, max(128, 2 * encoder.height * encoder.width))

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return bool(settings.image) or source.pixels is not None

    @classmethod
    def doubt(cls, source: Source, settings: Settings) -> None:
        if source.pixels is not None and len(source) and settings.kind is None:
            height, width, channels = source.pixels[0].shape
            if channels == 1 and max(height, width) >= _THIN * min(height, width):
                warn(
                    f"{source.name} is read as pictures of {width} x {height} px, and looks more like signals. If they "
                    "are, give --kind signal. If not, --kind image."
                )

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        down, _, across = (settings.grid or "").partition("x")
        design = design_of(settings.pretrained) if settings.pretrained and not settings.network else None
        size = settings.size or (
            design.side if design else {"densenet121": 224, "resnet18": 128}.get(settings.network or "")
        )
        grid = (int(down), int(across)) if settings.grid else None
        encoder = ImageEncoder.fit(
            source, settings.image, rows, size=size, grid=grid, patch=settings.patch, design=design
        )
        if design:
            settings = settings.model_copy(update={"pretrained": location(str(settings.pretrained))})
        network = settings.network or _default_network(encoder, settings, len(source))
        return cls(encoder, settings.model_copy(update={"network": network}), {})

    @classmethod
    def faults(cls, source: Source, settings: Settings) -> dict[int, str]:
        return unreadable(source, settings.image or FOLDER_COLUMN) if source.pixels is None else {}

    @classmethod
    def file_groups(cls, source: Source, settings: Settings) -> np.ndarray | None:
        if settings.group != PATIENT_ID or source.has(PATIENT_ID) or not settings.image:
            return None
        names = patient_ids(source, settings.image)
        if not pd.notna(names).any():
            raise InputError(f"No image in {source.name} is a DICOM file with a PatientID. Name a column with --group.")
        return names

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray | None:
        if source.pixels is None:
            return copies_among(source, str(settings.image))
        return digests(picture.tobytes() for picture in source.pixels)

    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """One picture may be given by itself."""
        shape = tuple(data.shape) if isinstance(data, np.ndarray | Tensor) else ()
        if len(shape) == 2 or (len(shape) == 3 and shape[0] == self.shape[0] == 3):
            data = [data]
        elif shape[1:] != self.shape[1:]:
            data = as_picture_rows(data)
        column, dialects = self.settings.image, self.settings.for_another_file(options.layout())
        for source in stream_source(data, dialects, list(filter(None, [options.column or column])), rows):
            yield (
                with_column(source, column or FOLDER_COLUMN, source.column(options.column))
                if options.column
                else source
            )

    def describe(self) -> str:
        channels, height, width = self.shape
        grid = f"{self.units.columns} x {self.units.rows}"
        glance = f", after a glance of {side} x {side}" if (side := self.units.glance) else ""
        return f"images read at {width} x {height} px with {channels} channel(s), on a grid of {grid}{glance}"

    def _own(self, role: str, outputs: int) -> nn.Module:
        return own_body(self.networks[role], role, torch.zeros(2, self.shape[0] + 1, *self.shape[1:]), outputs)

    @cached_property
    def _frozen(self) -> Trunk:
        """One for all of this modality's predictors, so that each picture and mask is read once."""
        assert self.design is not None
        return TRUNKS[self.design.network](self.design, self.units, str(self.pretrained))

    @cached_property
    def _sketch(self) -> Sketch:
        assert isinstance(self._frozen, Transformer)
        return Sketch(self._frozen)

    def predictor(self, outputs: int) -> Network:
        if self.trunk is not None:
            return Branch(self.trunk, outputs)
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
            practice=schedule(700, 1e-3 * lr_scale),
            pointing=schedule(500, 5e-3) if self.network == "detail" and not self.networks else None,
        )

    def handicap(self, train: Rows) -> str | None:
        assert isinstance(train.inputs, ImageInputs)
        side, original = max(self.shape[1:]), int(np.median(train.inputs.sizes[train.index].max(1)))
        if original < 2 * side:
            return None
        larger, other = min(original, 4 * side, MAX_SIDE), "; or --pretrained facebook/dinov2-small"
        return (
            f"Little was learnt, and the pictures were shrunk from {original} to {side} px, which can erase a small "
            f"finding. Try --size {larger}, which may take {(larger / side) ** 2:.0f} times as long"
            f"{'' if self.pretrained else other}."
        )

    def further_sight(self) -> str | None:
        side = min(16, min(self.shape[1:]) // 4)
        return f"--glance {side}" if side > 1 and not self.units.glance else None

    def teacher_batches(self, teacher: Teacher, data: Dataset, inputs: Inputs) -> Iterator[object]:
        assert isinstance(inputs, ImageInputs)
        return form_of(data, teacher, as_at_fit=True)(data, inputs, teacher).whole()

    @classmethod
    def fill_ins(
        cls, teacher: Teacher, background: Dataset, settings: Settings, options: DirectOptions, like: Self | None = None
    ) -> Callable[[Dataset], FillIns]:
        # What an encoder says is about tellwhy's own networks, which take no part here.
        with at_least(logging.ERROR):
            modality = like or cls.fit(background.source, np.arange(len(background)), settings)
            others = modality.encoder.encode(background.source)

        def of(data: Dataset) -> FillIns:
            form = form_of(data, teacher, as_at_fit=like is not None)
            if form is Arrays and form_of(background, teacher, as_at_fit=like is not None) is not Arrays:
                raise InputError("The data is an array, and the background is not. Give both in one form.")
            with at_least(logging.ERROR):
                own = form(data, modality.encoder.encode(data.source), teacher)
            enough = len(background) >= _LEAST_BACKGROUND
            return ImageFillIns(own, form(background, others, teacher) if enough else None, modality.units)

        return of

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return read_attributions(held, self.encoder, label, held.by_class(given), masks)

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        assert isinstance(held.inputs, ImageInputs)
        return read_annotations(options, held, held.inputs)

    def for_stability(self, data: object, moved: Sequence[object]) -> Callable[[Any], object]:
        """Moved pixels are floats, and so have lost the scale that a whole-number type gave them."""
        if isinstance(data, np.ndarray) and self.encoder.value_range is None and has_depth(data.dtype):
            return lambda rows: rows / np.iinfo(data.dtype).max
        return super().for_stability(data, moved)

    def onnx_input(self, examples: int) -> OnnxInput:
        """The examples are blotchy, but for three plain ones, on which scores tie most often."""
        if self.design:
            raise InputError("A model with a frozen --pretrained network cannot be exported. Serve it from Python.")
        rng, (channels, height, width) = np.random.default_rng(0), self.shape
        coarse = rng.random((examples, channels, 4, 4))[..., np.arange(height) * 4 // height, :]
        pictures = 0.8 * coarse[..., np.arange(width) * 4 // width] + 0.2 * rng.random((examples, *self.shape))
        pictures[:3] = np.reshape([0, 0.5, 1], (3, 1, 1, 1))
        about = self.encoder.model_dump(mode="json", exclude={"column", "look", "design"}) | {
            "resampling": "area within cells"
        }
        about |= {"glance": self.units.glance} if self.units.glance else {}
        return OnnxInput(nn.Identity(), about, pictures.astype(np.float32))


MODALITY = ImageModality
