"""Perturbed inputs for images, at their original size: hidden patches get a neutral fill, or come from another
image."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tellwhy.adapters.base import Adapter, Tracer
from tellwhy.adapters.masker import Background, Effort, Masker, by_shape, unlike
from tellwhy.core import Amount, cut
from tellwhy.data.dataset import Dataset
from tellwhy.data.tensors import as_numpy, is_array
from tellwhy.modalities.image import fills
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.modalities.image.forms import FILL_SIDE, REDUCED_SIDE, Form, PilImages, ReducedImages, form_of
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.units import Patches
from tellwhy.modalities.other_columns import OtherColumns
from tellwhy.options import Settings

_PIXELS_REMEMBERED = 1 << 25
_LEAST_BACKGROUND = 10
"""With fewer images, only the neutral fills are used."""
_EFFORT = Effort(300, search=8, check=40, effects=8, together=1, audited=100, flips_within=Amount(0.1, True))
_FEW_CALLS = 48
_SLIVER = 0.25
"""A patch counts as cropped away if no more than this share of it is left."""


def _numbers(image: Any) -> np.ndarray:
    return np.atleast_3d(np.asarray(image, np.float32))


class ImageMasker(Masker):
    hiding = "taken from other images"

    inputs: ImageInputs
    units: Patches

    def __init__(self, own: Form, background: Form | None, units: Patches, others: OtherColumns) -> None:
        self.own, self.data, self.inputs, self.units = own, own.data, own.inputs, units
        self.background, self.background_size = background, 0 if background is None else len(background.inputs)
        self.for_checks = (*fills.FOR_CHECKS, *[fills.MEAN_IMAGE] * (background is not None))
        self.fills, self.beside = (*self.for_checks, *fills.FOR_SEARCH), others.of(own.data)
        remember = lru_cache(max(2, _PIXELS_REMEMBERED // own.most_pixels))
        self._image, self._fill = remember(own.load), remember(self._made)
        self._background_row = None if background is None else remember(background.load)
        self._others = others
        self._owners: dict[tuple[int, ...], np.ndarray | None] = {}

    @cached_property
    def effort(self) -> Effort:  # type: ignore[override]
        return replace(_EFFORT, calls=_FEW_CALLS) if self.own.adapter.is_large else _EFFORT

    def reduced(self) -> "tuple[ImageMasker, str] | None":
        if not isinstance(own := self.own, PilImages) or own.most_pixels < (2 * REDUCED_SIDE) ** 2:
            return None
        small = ReducedImages(own.data, own.inputs, own.adapter)
        return ImageMasker(small, small, self.units, self._others), f"images reduced to {REDUCED_SIDE} pixels a side"

    def _made(self, row: int, background_row: int) -> Any:
        form, own = self.own, self._image(row)
        if background_row >= 0 and self._background_row is not None:
            return form.like(self._background_row(background_row), own)
        small, name = form.shrunk(own, FILL_SIDE), self.fill_name(background_row)
        if name == fills.MEAN_IMAGE and self.background is not None:
            values = np.mean([_numbers(form.like(other, small)) for other in self.background.thumbnails], 0)
        else:
            values = (fills.FOR_CHECKS | fills.FOR_SEARCH)[name](_numbers(small), self.units.grid)
        return form.from_numbers(values, own)

    def describe_input(self, mask: np.ndarray) -> str:
        return f"{'some' if mask.any() else 'all'} of its {self.units.plural} covered by a fill or by another image"

    def other_columns(self) -> dict[str, np.ndarray]:
        return self.beside.columns()

    def count(self, row: int) -> int:
        return self.units.count

    def other_rows(self, row: int) -> np.ndarray:
        return np.arange(0) if self.background is None else unlike(self.inputs, row, self.background.inputs)

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[Any]:
        def image(row: int, mask: np.ndarray, background_row: int) -> Any:
            own = self._image(row)
            return self.own.mixed(
                own, own if mask.all() else self._fill(row, background_row), mask.reshape(self.units.grid)
            )

        for run in cut(np.arange(len(rows)), self.own.at_once(), None):
            images = list(map(image, rows[run].tolist(), masks[run], background_rows[run].tolist()))
            for some, owners in by_shape(images, rows[run]):
                yield self.beside(self.own.batch(some), owners)

    def tracer(self, *, of_layers: bool = False) -> Tracer | None:
        return self.own.adapter.tracer("layers" if of_layers else "image")

    def visible(self, row: int) -> np.ndarray:
        """[units] the patches that are not cropped away before the model gets its input."""
        if (owners := self.owners(row)) is None:
            return np.ones(self.units.count, bool)
        counts = np.bincount(owners[owners >= 0], minlength=self.units.count)
        return counts > _SLIVER * np.median(counts[counts > 0])

    def by_unit(self, row: int, mask: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Means, which are NaN for a patch that never reaches the network's layers."""
        if (owners := self.owners(row)) is None:
            return np.full(self.units.count, np.nan)
        read = (owners >= 0) & np.isfinite(values)
        counts = np.bincount(owners[read], minlength=self.units.count)
        return np.bincount(owners[read], values[read], self.units.count) / np.where(counts, counts, np.nan)

    def owners(self, row: int) -> np.ndarray | None:
        """The patch behind each number of the model's input, or -1 for padding. None where its input is no array."""
        if (size := tuple(self.inputs.sizes[row].tolist())) not in self._owners:
            self._owners = dict(list(self._owners.items())[-8:]) | {size: self._traced(self._image(row))}
        return self._owners[size]

    def _traced(self, own: Any) -> np.ndarray | None:
        """``preprocess`` may crop, flip or pad. It is shown each bit of the patches' Gray codes, and the opposite."""
        form, values = self.own, _numbers(self.own.shrunk(own, FILL_SIDE))
        shades = (values.max(), values.min()) if np.ptp(values) else (255, 0)
        white, black = (form.from_numbers(np.full_like(values[:1, :1], shade), own) for shade in shades)
        if not is_array(example := form.batch([white])):
            return None
        places, seen = [], np.zeros(as_numpy(example).size, bool)
        for lines in np.indices(self.units.grid):
            place = np.zeros(len(seen), np.intp)
            for bit in reversed(range(int(lines.max()).bit_length())):
                stripes = (lines ^ lines >> 1) >> bit & 1 > 0
                pair = as_numpy(form.batch([form.mixed(white, black, cells) for cells in (stripes, ~stripes)]))
                lit, unlit = pair.astype(np.float32).reshape(2, -1)
                place, seen = 2 * place + ((lit > unlit) ^ place & 1), seen | (lit != unlit)
            places.append(place.clip(max=lines.max()))
        return np.where(seen, places[0] * self.units.columns + places[1], -1) if seen.any() else None


class ImageBackground(Background):
    sample_size = 16

    def __init__(
        self, adapter: Adapter, rows: Dataset, encoder: ImageEncoder, units: Patches, others: OtherColumns
    ) -> None:
        self.adapter, self.encoder, self.units, self.others = adapter, encoder, units, others
        self.images = self._images(rows)

    def _images(self, data: Dataset) -> Form:
        return form_of(data, self.encoder.encode(data.source.unreported()), self.adapter)

    def _masker(self, own: Form) -> ImageMasker:
        background = self.images if len(self.images.inputs) >= _LEAST_BACKGROUND else None
        return ImageMasker(own, background, self.units, self.others)

    def masker(self, data: Dataset, settings: Settings) -> ImageMasker:
        own = self._images(data)
        if len(self.images.inputs) >= _LEAST_BACKGROUND:
            own.check_alike(self.images)
        return self._masker(own)

    def own_masker(self) -> ImageMasker:
        return self._masker(self.images)
