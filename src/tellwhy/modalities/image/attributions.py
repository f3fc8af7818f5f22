"""Other people's masks and scores for images, pooled over the patches."""

from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option
from tellwhy.data.readers import is_path
from tellwhy.modalities.attributions import HeldOut, Numbers
from tellwhy.modalities.image.encoder import ImageEncoder
from tellwhy.modalities.image.grid import Pair


def read_attributions(held: HeldOut, encoder: ImageEncoder, label: str, given: Any, masks: bool) -> np.ndarray:
    if is_path(given) and Path(given).suffix.lower() != ".npy":
        raise InputError(f"{label} must be an .npy file of maps, one for each image.")
    values = _patches(encoder, label, held.select(label, Numbers.read(label, given), masks=masks, axes=4), masks)
    if masks and len(wrong := np.argwhere(np.abs(values - values.round()) > 1e-6)):
        raise InputError(
            f"{label} covers only part of patch {wrong[0, 1]} in held-out row {wrong[0, 0]}. Masks are used as given, "
            f"so choose a {Option('grid')} or {Option('patch')} that they fit, or pass them as {Option('scores')}."
        )
    return values


def _patches(encoder: ImageEncoder, label: str, values: np.ndarray, masks: bool) -> np.ndarray:
    """A patch's score is the mean over its pixels of the sum over channels."""
    if values.ndim == 2 and values.shape[1] == encoder.grid[0] * encoder.grid[1]:
        return values
    if values.ndim == 4 and (axis := next((a for a in (1, 3) if values.shape[a] in (1, 3, encoder.channels)), None)):
        values = values.max(axis) if masks else values.sum(axis)
    if values.ndim != 3:
        raise InputError(
            f"{label} has the wrong shape: {list(values.shape[1:])} for each image. "
            "Give [height, width] maps over the whole image, with or without its channels, "
            "for the predicted class."
        )
    return pool_maps(values, encoder.grid)


def pool_maps(maps: np.ndarray, grid: Pair) -> np.ndarray:
    """[N, h, w] maps over the whole image, coarser or finer than the grid, to [N, U] means over each cell's area."""
    maps = np.asarray(maps)
    if maps.ndim != 3 or 0 in maps.shape[1:] or maps.dtype.kind not in "buif":
        raise InputError(f"Maps must be numbers of shape [N, h, w], not {maps.dtype.name} {list(maps.shape)}.")
    down, across = (_overlaps(length, cells) for length, cells in zip(maps.shape[1:], grid, strict=True))
    pooled = np.empty((len(maps), grid[0] * grid[1]))
    for row, values in enumerate(maps):
        if not np.isfinite(values).all():
            raise InputError(f"Map {row} holds NaN or infinity. Give every pixel a number.")
        pooled[row] = (down @ values.astype(np.float64) @ across.T).ravel() / values.size
    return pooled


def _overlaps(length: int, cells: int) -> np.ndarray:
    """[cells, length] whole-number overlaps of equal cells with equal pixels. Each row sums to ``length``."""
    cell, pixel = np.arange(cells)[:, None] * length, np.arange(length) * cells
    return np.maximum(np.minimum(cell + length, pixel + cells) - np.maximum(cell, pixel), 0).astype(np.float64)
