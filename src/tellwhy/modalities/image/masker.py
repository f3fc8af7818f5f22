"""Perturbed inputs for images, at their original size: hidden patches come from another image, or from a blur."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background, Effort, Masker
from tellwhy.core import Amount, cut
from tellwhy.data.dataset import Dataset
from tellwhy.data.tensors import as_numpy
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.modalities.image.forms import Form, form_of
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.units import Patches
from tellwhy.options import Settings

_PIXELS_REMEMBERED = 1 << 25

_LEAST_BACKGROUND = 10
"""With fewer images, hidden patches are only blurred."""


class ImageMasker(Masker):
    hiding, fallback = "taken from other images", "blurred"
    effort = Effort(
        calls=2000, search=64, check=40, effects=128, together=1, audited=100, flips_within=Amount(0.1, True)
    )

    inputs: ImageInputs
    units: Patches

    def __init__(self, own: Form, background: Form | None, units: Patches) -> None:
        self.own, self.data, self.inputs, self.units = own, own.data, own.inputs, units
        self.background_size = 0 if background is None else len(background.inputs)
        remember = lru_cache(max(2, _PIXELS_REMEMBERED // int(own.inputs.sizes.prod(1).max(initial=1))))
        self._image, self._fill = remember(own.load), remember(self._made)
        self._background_row, self._owners = (
            None if background is None else remember(background.load),
            lru_cache(1)(self._traced),
        )

    def _made(self, row: int, background_row: int) -> Any:
        if background_row < 0 or self._background_row is None:
            return self.own.blurred(self._image(row))
        return self.own.like(self._background_row(background_row), self._image(row))

    def count(self, row: int) -> int:
        return self.units.count

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[Any]:
        def image(row: int, mask: np.ndarray, background_row: int) -> Any:
            own = self._image(row)
            return self.own.mixed(
                own, own if mask.all() else self._fill(row, background_row), mask.reshape(self.units.grid)
            )

        for run in cut(np.arange(len(rows)), self.own.at_once(), None):
            yield self.own.batch(list(map(image, rows[run].tolist(), masks[run], background_rows[run].tolist())))

    def slopes(
        self, row: int, masks: np.ndarray, background_rows: np.ndarray, weights: np.ndarray
    ) -> np.ndarray | None:
        own, fills = (
            self._image(row),
            [self._fill(row, background_row) for background_row in background_rows.tolist()],
        )
        mixed = [
            self.own.mixed(own, fill, mask.reshape(self.units.grid)) for fill, mask in zip(fills, masks, strict=True)
        ]
        if min(self.units.grid) < 3 or (gradient := self.own.adapter.gradient(self.own.batch(mixed), weights)) is None:
            return None
        ends = self._flat([own, *fills])
        parts = np.nan_to_num(gradient * (ends[:1] - ends[1:]))
        return np.stack([np.bincount(self._owners(row), part, self.units.count) for part in parts])

    def _flat(self, images: list[Any]) -> np.ndarray:
        return as_numpy(self.own.batch(images)).astype(np.float32).reshape(len(images), -1)

    def _traced(self, row: int) -> np.ndarray:
        """The patch behind each number of the model's input, from where ``preprocess`` puts white stripes."""
        white, black = (self.own.plain(self._image(row), shade) for shade in (255, 0))
        places = []
        for lines in np.indices(self.units.grid):
            stripes = self._flat([self.own.mixed(white, black, lines == line) for line in range(lines.max() + 1)])
            places.append(np.abs(stripes - np.median(stripes, 0)).argmax(0))
        return places[0] * self.units.columns + places[1]

    def blocks(self, row: int) -> list[np.ndarray]:
        down, across = np.divmod(np.arange(self.units.count), self.units.columns)
        blocks = []
        while max(down.max(), across.max()) >= 4:
            down, across = down // 2, across // 2
            blocks.append(down * (across.max() + 1) + across)
        return blocks[::-1]


class ImageBackground(Background):
    sample_size = 16

    def __init__(self, adapter: Adapter, rows: Dataset, encoder: ImageEncoder, units: Patches) -> None:
        self.adapter, self.encoder, self.units = adapter, encoder, units
        self.images = self._images(rows)

    def _images(self, data: Dataset) -> Form:
        return form_of(data, self.encoder.encode(data.source.unreported()), self.adapter)

    def _masker(self, own: Form) -> ImageMasker:
        return ImageMasker(own, self.images if len(self.images.inputs) >= _LEAST_BACKGROUND else None, self.units)

    def masker(self, data: Dataset, settings: Settings) -> ImageMasker:
        own = self._images(data)
        if len(self.images.inputs) >= _LEAST_BACKGROUND:
            own.check_alike(self.images)
        return self._masker(own)

    def own_masker(self) -> ImageMasker:
        return self._masker(self.images)
