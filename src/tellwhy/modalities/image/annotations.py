"""The boxes and regions that people marked, and how far evidence agrees with them. That is not faithfulness."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option, notice
from tellwhy.data.images.boxes import read_boxes
from tellwhy.data.readers import load_numpy
from tellwhy.modalities.annotations import Agreement, with_regions
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.image.attributions import pool_maps
from tellwhy.modalities.image.grid import border
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.options import FindingOptions


def read_annotations(options: FindingOptions, held: HeldOut, inputs: ImageInputs) -> Agreement | None:
    if options.boxes is not None:
        if (cover := _from_boxes(options.boxes, inputs, held)) is None:
            return None
    elif options.regions is not None:
        maps = load_numpy(Path(options.regions))
        cover = pool_maps(maps[held.rows(Option("regions"), len(maps))] > 0, inputs.grid).astype(float)
        cover[cover.sum(1) == 0] = np.nan
    else:
        return None
    marked = int(np.isfinite(cover[:, 0]).sum())
    return lambda masks, scores, resampler: (marked, with_regions(masks, scores, cover, resampler))


def _from_boxes(path: str, inputs: ImageInputs, held: HeldOut) -> np.ndarray | None:
    """Boxes are matched to images by path, or failing that by file name, with its ending or without."""
    if inputs.paths is None:
        raise InputError(
            f"{Option('boxes')} names image files, and these images came as an array. Give {Option('regions')} in its "
            "place."
        )
    by_path: dict[Path, list[np.ndarray]] = defaultdict(list)
    by_name: dict[str, list[np.ndarray]] = defaultdict(list)
    folder, names, boxes, are_all = read_boxes(path, held.target, held.findings)
    for name, box in zip(names, boxes, strict=True):
        file = folder / PureWindowsPath(name or "").as_posix()
        (by_path[file.resolve()] if file.is_file() else by_name[file.name]).append(box)
    cover = np.full((len(held.positions), inputs.grid[0] * inputs.grid[1]), np.nan)
    for place, row in enumerate(held.positions):
        file = inputs.paths[row]
        if own := by_path.get(file.resolve()) or by_name.get(file.name) or by_name.get(file.stem):
            cover[place] = box_cover(inputs, row, own)
    if not (matched := int(np.isfinite(cover[:, 0]).sum())) and are_all:
        raise InputError(f"No box in {path} belongs to a held-out image. Check the paths in its first column.")
    notice(f"{matched:,} held-out images have boxes{'' if are_all else f' for {held.target.name!r}'}.")
    return cover if matched else None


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


def _strips(length: int, cells: int, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut a side wherever a cell or a box begins or ends. Returns each strip's share of each cell, and of each box."""
    borders = border(np.arange(cells + 1), length, cells)
    cuts = np.unique(np.clip(np.concatenate([borders, starts, ends]), 0, length))
    begins = cuts[:-1]
    in_cell = (borders[:-1, None] <= begins) & (begins < borders[1:, None])
    in_box = (starts[:, None] <= begins) & (begins < ends[:, None])
    return in_cell * np.diff(cuts) / np.maximum(np.diff(borders), 1)[:, None], in_box.astype(np.float64)
