"""An image's patterns: a look wherever it appears, or a place. A user may suspect a box, or a mask."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tellwhy.core import InputError, Option, blaming
from tellwhy.data.images.pixels import as_float
from tellwhy.data.readers import is_path, load_numpy
from tellwhy.data.tensors import as_numpy
from tellwhy.modalities.image.grid import boxes, resample
from tellwhy.modalities.image.masker import ImageMasker
from tellwhy.modalities.image.view import third_in_words
from tellwhy.modalities.patterns.base import Finder, Pattern, in_turn
from tellwhy.modalities.patterns.looks import Look, Matcher
from tellwhy.modalities.patterns.places import Place, find_places, window_sides

_SIDE = 128
"""Looks are matched at about this many pixels, and at half as many."""
_MOST_PLACES = 6
_BOX = re.compile(r"\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*")


class ImageFinder(Finder):
    usual_rows, usual_calls, least_calls_a_row = 500, 50_000, 40

    @property
    def masker(self) -> ImageMasker:
        assert isinstance(self.sample.masker, ImageMasker)
        return self.sample.masker

    def candidates(self) -> list[Pattern]:
        sample, grid = self.sample, self.masker.units.grid
        survey, places = find_places(self, _MOST_PLACES, self._where)
        fine, coarse = self._pixels()
        small = Matcher(sample, self.rows, fine, window_sides(grid, 8)).looks(survey.fine_peaks)
        large = Matcher(sample, self.rows, coarse, window_sides(grid, 4)).looks(survey.coarse_peaks)
        return in_turn([small, places, large])

    def _pixels(self) -> list[np.ndarray]:
        """[N, C, H, W] at both sizes."""
        inputs, grid = self.masker.inputs, np.array(self.masker.units.grid)
        cell = (np.minimum(np.median(inputs.sizes, 0)[::-1], _SIDE) // grid).clip(1).astype(int)
        sizes, channels = [tuple((each * grid).tolist()) for each in (cell, -(-cell // 2))], inputs.shape[0]

        def scaled(row: int) -> list[np.ndarray]:
            picture = as_float(inputs.picture(row))
            picture = picture if picture.shape[2] == channels else picture.mean(2, keepdims=True).repeat(channels, 2)
            return [resample(picture[None], size, self.masker.units.grid)[0].transpose(2, 0, 1) for size in sizes]

        return list(map(np.stack, zip(*map(scaled, range(len(inputs))), strict=True)))

    def _where(self, units: np.ndarray) -> str:
        grid = self.masker.units.grid
        thirds = (np.argwhere(units.reshape(grid)).mean(0) + 0.5) * 3 // grid
        return f"in the {third_in_words(*thirds.astype(int))}"

    def suspected(self, given: Any) -> list[Pattern]:
        box = _BOX.fullmatch(given) if isinstance(given, str) else None
        if box or np.shape(given) == (4,):
            x, y, w, h = map(int, box.groups() if box else given)
            name, units = f"the box {x},{y},{w},{h}", self._box(x, y, w, h)
        else:
            name, masks = f"the mask {Path(given).name}" if is_path(given) else "the mask", self._masks(given)
            if masks.ndim == 2:
                scores = np.asarray(masks.any(1), float)
                return [
                    Look(self.sample, "look", f"what {name} covers", at, scores > 0, masks, scores, masks)
                    for at in self.classes
                ]
            units = masks
        if not units.any() or units.all():
            raise InputError(
                f"{Option('suspect')}: {name} covers {'all' if units.any() else 'none'} of the image. Mark a part."
            )
        calls = self.calls // len(self.classes)
        return [Place.at(self.sample, self.rows, units, f"what lies in {name}", label, calls) for label in self.classes]

    def _box(self, x: int, y: int, w: int, h: int) -> np.ndarray:
        """The patches that it touches."""
        sizes, units = self.masker.inputs.sizes, self.masker.units
        if (sizes != sizes[0]).any():
            raise InputError(
                f"The images differ in size, so a box is no one place. Give {Option('suspect')} a mask: it is "
                "scaled to each."
            )
        cells = boxes(sizes[0], np.arange(units.count), units.grid)
        return ((cells[:, :2] < (x + w, y + h)) & (cells[:, :2] + cells[:, 2:] > (x, y))).all(1) & (w * h > 0)

    def _masks(self, given: Any) -> np.ndarray:
        """The patches that a mask touches: [units], or [N, units] where each row has its own."""
        remedy = "Give X,Y,W,H; or a mask, as an image or an array; or a mask for each row, as one array."
        with blaming(f"Cannot read {Option('suspect', given if is_path(given) else type(given).__name__)}", remedy):
            if is_path(given) and not Path(given).is_file():
                raise InputError(f"{Option('suspect', given)} is neither a box nor a file. {remedy}")
            if is_path(given):
                given = load_numpy(Path(given)) if Path(given).suffix.lower() == ".npy" else Image.open(given)
            values = as_numpy(given.convert("L") if isinstance(given, Image.Image) else given)
            if values.ndim not in (2, 3) or values.dtype.kind not in "biuf":
                raise ValueError(f"it has shape {list(values.shape)}")
        data = self.masker.own.data
        if values.ndim == 3 and len(values) != data.total:
            raise InputError(f"{Option('suspect')} holds {len(values):,} masks, for {data.total:,} rows. {remedy}")
        marked = (values[data.numbers] if values.ndim == 3 else values[None]) != 0
        cells = np.concatenate(
            [resample(one[None, ..., None].astype(np.float32), self.masker.units.grid) for one in marked]
        )
        return cells.reshape(*values.shape[:-2] and [len(marked)], -1) > 0
