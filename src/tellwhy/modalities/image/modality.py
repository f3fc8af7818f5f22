"""Reading and hiding images."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background
from tellwhy.core import InputError, Option, warn
from tellwhy.core.inputs import digests
from tellwhy.data.dataset import Dataset
from tellwhy.data.files import copies_among
from tellwhy.data.images.files import patient_ids, unreadable
from tellwhy.data.images.sources import FOLDER_COLUMN
from tellwhy.data.readers import as_image_rows, stream_source, with_column
from tellwhy.data.source import Source
from tellwhy.data.tensors import is_array
from tellwhy.modalities.annotations import Agreement
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Modality
from tellwhy.modalities.image.annotations import read_annotations
from tellwhy.modalities.image.attributions import read_attributions
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.masker import ImageBackground
from tellwhy.modalities.image.patterns import ImageFinder
from tellwhy.modalities.image.units import Patches, Pixels
from tellwhy.modalities.other_columns import OtherColumns
from tellwhy.options import PATIENT_ID, DirectOptions, FindingOptions, Settings
from tellwhy.options.commands import ExplainOptions

_THIN = 5


class ImageModality(Modality):
    kind, plural, encoder_type = "image", "images", ImageEncoder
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
        "loader",
    )
    background_limits = 1, 256
    finder = ImageFinder

    encoder: ImageEncoder
    units: Patches

    def __init__(self, encoder: ImageEncoder, settings: Settings) -> None:
        super().__init__(encoder, settings)
        cells = Pixels if encoder.grid == (encoder.height, encoder.width) else Patches
        self.shape, self.units = (
            (encoder.channels, encoder.height, encoder.width),
            cells(*encoder.grid, settings.glance),
        )

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return bool(settings.image) or source.pixels is not None

    @classmethod
    def doubt(cls, source: Source, settings: Settings) -> None:
        if source.pixels is not None and len(source) and settings.kind is None:
            height, width, channels = source.pixels[0].shape
            if channels == 1 and max(height, width) >= _THIN * min(height, width):
                warn(
                    f"{source.name} is read as images of {width} x {height} px, and looks more like signals. If "
                    f"they are, give {Option('kind', 'signal')}. If not, {Option('kind', 'image')}."
                )

    @classmethod
    def faults(cls, source: Source, settings: Settings) -> dict[int, str]:
        return unreadable(source, settings.image or FOLDER_COLUMN) if source.pixels is None else {}

    @classmethod
    def file_groups(cls, source: Source, settings: Settings) -> np.ndarray | None:
        if settings.group != PATIENT_ID or source.has(PATIENT_ID) or not settings.image:
            return None
        names = patient_ids(source, settings.image)
        if not pd.notna(names).any():
            raise InputError(
                f"No image in {source.name} is a DICOM file with a PatientID. Name a column with {Option('group')}."
            )
        return names

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray | None:
        if source.pixels is None:
            return copies_among(source, str(settings.image))
        return digests(picture.tobytes() for picture in source.pixels)

    def sources(self, data: Any, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """One image may be given by itself."""
        shape = tuple(data.shape) if is_array(data) else ()
        if len(shape) == 2 or (len(shape) == 3 and shape[0] == self.shape[0] == 3):
            data = [data]
        elif shape[1:] != self.shape[1:]:
            data = as_image_rows(data)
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

    @classmethod
    def background(
        cls,
        adapter: Adapter,
        rows: Dataset,
        settings: Settings,
        options: DirectOptions,
        like: Self | None = None,
        example: Source | None = None,
    ) -> Background:
        # What an encoder says is about tellwhy's own networks, which take no part here.
        source, every = rows.source.unreported(), np.arange(len(rows))
        modality = like or cls(
            ImageEncoder.fit(source, settings.image, every, grid=settings.grid_cells, patch=settings.patch), settings
        )
        others = OtherColumns(settings.image, rows.source, settings, options, adapter)
        return ImageBackground(adapter, rows, modality.encoder, modality.units, others)

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return read_attributions(held, self.encoder, label, held.by_class(given), masks)

    def annotations(self, options: FindingOptions, held: HeldOut) -> Agreement | None:
        assert isinstance(held.inputs, ImageInputs)
        return read_annotations(options, held, held.inputs)


MODALITY = ImageModality
