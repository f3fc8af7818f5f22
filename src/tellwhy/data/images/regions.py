"""Other people's maps and boxes, measured on the grid."""

from typing import Any

import numpy as np

from tellwhy.core.errors import InputError
from tellwhy.data.images.grid import Pair, border
from tellwhy.data.images.inputs import ImageInputs


def pool_maps(maps: np.ndarray, grid: Pair) -> np.ndarray:
    """[N, h, w] maps over the whole picture, coarser or finer than the grid, to [N, U] means over each cell's area."""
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


def box_cover(inputs: ImageInputs, row: int, boxes: Any) -> np.ndarray:
    """[U] shares of each cell's box that lie in the union of [n, 4] x, y, w, h ``boxes``, in the row's own pixels."""
    given = np.asarray(boxes, np.float64)
    if (
        (given.size and given.shape[-1:] != (4,))
        or not np.isfinite(given).all()
        or (given.reshape(-1, 4)[:, 2:] < 0).any()
    ):
        raise InputError(f"The boxes of row {row} must each be four numbers, x, y, w and h, with no negative side.")
    x, y, w, h = given.reshape(-1, 4).T
    width, height = inputs.sizes[row]
    down, in_rows = _strips(height, inputs.grid[0], y, y + h)
    across, in_columns = _strips(width, inputs.grid[1], x, x + w)
    covered = in_rows.T @ in_columns > 0
    return np.minimum(down @ covered @ across.T, 1).ravel()


def _overlaps(length: int, cells: int) -> np.ndarray:
    """[cells, length] whole-number overlaps of equal cells with equal pixels. Each row sums to ``length``."""
    cell, pixel = np.arange(cells)[:, None] * length, np.arange(length) * cells
    return np.maximum(np.minimum(cell + length, pixel + cells) - np.maximum(cell, pixel), 0).astype(np.float64)


def _strips(length: int, cells: int, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut a side wherever a cell or a box begins or ends. Returns each strip's share of each cell, and of each box."""
    borders = border(np.arange(cells + 1), length, cells)
    cuts = np.unique(np.clip(np.concatenate([borders, starts, ends]), 0, length))
    begins = cuts[:-1]
    in_cell = (borders[:-1, None] <= begins) & (begins < borders[1:, None])
    in_box = (starts[:, None] <= begins) & (begins < ends[:, None])
    return in_cell * np.diff(cuts) / np.maximum(np.diff(borders), 1)[:, None], in_box.astype(np.float64)
