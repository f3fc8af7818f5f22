"""The grid of units, and resizing that never carries a value across a cell's border."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from tellwhy.core import InputError, Option
from tellwhy.data.images.pixels import has_depth, widen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Pair = tuple[int, int]
"""Down, then across."""

MAX_SIDE = 4096
MAX_PATCHES = 128 * 128
_PIXEL_UNITS_UP_TO = 28
_USUAL_CELLS = 16
USUAL_SIDE = 64


def border(cell: np.ndarray, length: int | np.ndarray, cells: int) -> np.ndarray:
    """The first pixel of a cell, on a side of ``length`` pixels: the whole number nearest to an even division."""
    return (2 * cell.astype(np.int64) * length + cells) // (2 * cells)


def boxes(sizes: np.ndarray, units: np.ndarray, grid: Pair) -> np.ndarray:
    """[n, 2] widths and heights and [n] units to [n, 4] x, y, w, h."""
    down, across = np.divmod(units, grid[1])
    left, right = (border(across + step, sizes[..., 0], grid[1]) for step in (0, 1))
    top, bottom = (border(down + step, sizes[..., 1], grid[0]) for step in (0, 1))
    return np.stack([left, top, right - left, bottom - top], axis=-1)


@lru_cache(maxsize=256)
def _overlaps(length: int, working: int, cells: int) -> tuple[csr_array, np.ndarray]:
    """[working, length] whole-number overlaps of new pixels with old ones in the same cell, and each row's sum."""
    from scipy.sparse import csr_array

    each = working // cells
    borders = border(np.arange(cells + 1), length, cells)
    # In steps of 1/each of an old pixel, both old and new pixels begin at whole numbers.
    widths = np.repeat(np.diff(borders), each)
    ends = np.cumsum(widths)
    cuts = np.union1d(ends, np.arange(length + 1) * each)
    new, old = np.searchsorted(ends, cuts[:-1], side="right"), cuts[:-1] // each
    return csr_array((np.diff(cuts).astype(np.float64), (new, old)), shape=(working, length)), np.maximum(widths, 1)


def resample(pixels: np.ndarray, shape: Pair, grid: Pair = (1, 1)) -> np.ndarray:
    """[B, H, W, C] to [B, *shape, C]. A new pixel is the mean of the area that it covers, inside its cell's box.

    Sums of whole numbers are exact in float64, so they do not depend on the batch. A cell with an empty box is zero.
    """
    if pixels.shape[1:3] == shape:
        return pixels
    count, height, width, channels = pixels.shape
    (down, tall), (across, wide) = _overlaps(height, shape[0], grid[0]), _overlaps(width, shape[1], grid[1])
    sums = down @ np.ascontiguousarray(widen(pixels).swapaxes(0, 1), np.float64).reshape(height, -1)
    sums = across @ sums.reshape(shape[0], count, width, channels).transpose(2, 1, 0, 3).reshape(width, -1)
    means = sums.reshape(shape[1], count, shape[0], channels).transpose(1, 2, 0, 3) / np.outer(tall, wide)[..., None]
    return np.rint(means).astype(np.uint16) if has_depth(pixels.dtype) else means.astype(np.float32)


def choose_layout(
    shapes: np.ndarray, size: int | None, grid: int | Pair | None, patch: int | None, token: int = 1
) -> tuple[Pair, Pair]:
    """The working shape and the grid, from [n, 2] heights and widths of training images and the user's flags.

    A unit is a whole number of a network's own patches, whose side is ``token``, and by default one of them.
    """
    if grid is not None and patch is not None:
        raise InputError(f"{Option('grid')} and {Option('patch')} both set the size of a unit. Give only one of them.")
    for option, value in (Option("size"), size), (Option("grid"), grid), (Option("patch"), patch):
        given = np.asarray(1 if value is None else value)
        if given.dtype.kind not in "iu" or given.size not in (1, 2) or given.min() < 1:
            raise InputError(f"{option} must be a whole number of at least 1, not {value!r}.")
    small, typical = np.quantile(shapes, [0.05, 0.5], axis=0, method="lower")
    side = np.minimum(typical, USUAL_SIDE) if size is None else np.full(2, size)
    pictures = f"the images ({typical[1]} x {typical[0]} px)"
    if patch is not None:
        if patch > typical.max():
            raise InputError(f"{Option('patch', patch)} is larger than {pictures}. Choose a smaller one.")
        cells = np.maximum((2 * typical + patch) // (2 * patch), 1)
    elif grid is not None:
        cells = np.broadcast_to(grid, 2)
        if (cells > typical).any():
            raise InputError(
                f"{Option('grid', grid)} has more cells than {pictures} have pixels. Choose a smaller one."
            )
    elif token > 1:
        cells = np.minimum(small, -(-side // token))
    else:
        cells = np.minimum(np.minimum(small, side), side if typical.max() <= _PIXEL_UNITS_UP_TO else _USUAL_CELLS)
    if cells.prod() > MAX_PATCHES:
        raise InputError(
            f"A grid of {cells[1]} x {cells[0]} is {cells.prod():,} patches, and the limit is {MAX_PATCHES:,}. Choose "
            f"a smaller {Option('grid')} or a larger {Option('patch')}."
        )
    side = -(-side // (cells * token)) * cells * token
    if side.max() > MAX_SIDE:
        raise InputError(
            f"A working size of {side.max()} px is over the limit of {MAX_SIDE}. Lower {Option('size')}, or use "
            "larger units."
        )
    return (int(side[0]), int(side[1])), (int(cells[0]), int(cells[1]))
