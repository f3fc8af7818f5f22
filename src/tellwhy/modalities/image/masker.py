"""Fill-ins for pictures, at their original size: hidden patches come from another picture, or from a blur."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from tellwhy.core import Amount, cut
from tellwhy.data.tensors import as_numpy
from tellwhy.modalities.image.forms import Form
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.modalities.image.units import Patches
from tellwhy.modalities.masker import Effort, Masker

_PIXELS_REMEMBERED = 1 << 25


class ImageMasker(Masker):
    hiding, fallback = "taken from other pictures", "blurred"
    effort = Effort(
        calls=2000, search=64, check=40, effects=128, together=1, audited=100, flips_within=Amount(0.1, True)
    )

    inputs: ImageInputs
    units: Patches

    def __init__(self, own: Form, background: Form | None, units: Patches) -> None:
        self.own, self.inputs, self.units = own, own.inputs, units
        self.donors = 0 if background is None else len(background.inputs)
        remember = lru_cache(max(2, _PIXELS_REMEMBERED // int(own.inputs.sizes.prod(1).max(initial=1))))
        self._picture, self._fill = remember(own.load), remember(self._made)
        self._donor, self._owners = (
            None if background is None else remember(background.load),
            lru_cache(1)(self._traced),
        )

    def _made(self, row: int, donor: int) -> Any:
        if donor < 0 or self._donor is None:
            return self.own.blurred(self._picture(row))
        return self.own.like(self._donor(donor), self._picture(row))

    def count(self, row: int) -> int:
        return self.units.count

    def batches(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Iterator[Any]:
        def picture(row: int, mask: np.ndarray, donor: int) -> Any:
            own = self._picture(row)
            return self.own.mixed(own, own if mask.all() else self._fill(row, donor), mask.reshape(self.units.grid))

        for run in cut(np.arange(len(rows)), self.own.at_once(), None):
            yield self.own.batch(list(map(picture, rows[run].tolist(), masks[run], donors[run].tolist())))

    def slopes(self, row: int, masks: np.ndarray, donors: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        own, fills = self._picture(row), [self._fill(row, donor) for donor in donors.tolist()]
        mixed = [
            self.own.mixed(own, fill, mask.reshape(self.units.grid)) for fill, mask in zip(fills, masks, strict=True)
        ]
        if min(self.units.grid) < 3 or (gradient := self.own.teacher.gradient(self.own.batch(mixed), weights)) is None:
            return None
        ends = self._flat([own, *fills])
        parts = np.nan_to_num(gradient * (ends[:1] - ends[1:]))
        return np.stack([np.bincount(self._owners(row), part, self.units.count) for part in parts])

    def _flat(self, pictures: list[Any]) -> np.ndarray:
        return as_numpy(self.own.batch(pictures)).astype(np.float32).reshape(len(pictures), -1)

    def _traced(self, row: int) -> np.ndarray:
        """The patch behind each number of the teacher's input, from where ``preprocess`` puts white stripes."""
        white, black = (self.own.plain(self._picture(row), shade) for shade in (255, 0))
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
