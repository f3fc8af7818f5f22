"""Encoded images, as the loop and the audits read them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tellwhy.core import Inputs
from tellwhy.data.images.pixels import as_float, is_faint
from tellwhy.modalities.image.grid import Pair, boxes

_PIXELS_PER_BATCH = 1 << 19


@dataclass(eq=False)
class ImageInputs(Inputs):
    shape: tuple[int, int, int]
    """Channels, height and width of the network's input."""
    grid: Pair
    facts: np.ndarray = field(repr=False)
    """[N] ``cache.FACTS``."""
    working: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    """Rows to their [B, height, width, C] pixels."""
    picture: Callable[[int], np.ndarray] = field(repr=False)
    """A row to its [H, W, C] pixels at their own size."""
    paths: list[Path] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.read_rows = min(Inputs.read_rows, max(1, _PIXELS_PER_BATCH // (self.shape[1] * self.shape[2])))

    def __len__(self) -> int:
        return len(self.facts)

    @property
    def sizes(self) -> np.ndarray:
        """[N, 2] width and height of each original, upright."""
        return self.facts["size"]

    def read(self, rows: np.ndarray) -> np.ndarray:
        """float32 [B, C, height, width], nominally in [0, 1]."""
        return np.moveaxis(as_float(self.working(np.asarray(rows, np.intp))), 3, 1).copy()

    def unit_values(self, rows: np.ndarray) -> np.ndarray:
        """Each patch's mean brightness."""
        grey, (down, across) = self.read(rows).mean(1), self.grid
        return grey.reshape(len(rows), down, -1, across, grey.shape[2] // across).mean((2, 4)).reshape(len(rows), -1)

    def fingerprints(self) -> np.ndarray:
        return self.facts["fingerprint"].astype(np.uint64)

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        units = np.asarray(units, np.int64)
        return {"unit": units, "box": boxes(self.sizes[np.asarray(rows, np.intp)], units, self.grid)}

    def original(self, row: int) -> Image.Image:
        """8 bits, grey or RGB, with no metadata. A faint 16-bit image is stretched, for the eye only."""
        picture = self.picture(row)
        shown = as_float(picture)
        if picture.dtype == np.uint16 and is_faint(picture):
            shown = (shown - shown.min()) / np.ptp(shown)
        if shown.shape[2] != 3:
            shown = shown.mean(axis=2)
        return Image.fromarray(np.rint(np.clip(shown, 0, 1) * 255).astype(np.uint8))
