"""The boxes and regions that people marked, and how far evidence agrees with them. That is not faithfulness."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Figure, InputError, Resampler, notice, top
from tellwhy.data.readers import load_numpy
from tellwhy.data.tables import keys, ordinals, read_table
from tellwhy.data.tables.dialect import PLAIN
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Agreement
from tellwhy.modalities.image.attributions import pool_maps
from tellwhy.modalities.image.grid import border
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.options import FindingOptions


def read_annotations(options: FindingOptions, held: HeldOut, inputs: ImageInputs) -> Agreement | None:
    if options.boxes is not None:
        cover = _from_boxes(options.boxes, inputs, held.positions)
    elif options.regions is not None:
        maps = load_numpy(Path(options.regions))
        cover = torch.from_numpy(pool_maps(maps[held.rows("--regions", len(maps))] > 0, inputs.grid)).float()
        cover[cover.sum(1) == 0] = torch.nan
    else:
        return None
    marked = int(cover[:, 0].isfinite().sum())
    return lambda evidence, resampler: (marked, with_regions(*evidence, cover, resampler))


def with_regions(masks: Tensor, scores: Tensor | None, cover: Tensor, resampler: Resampler) -> dict[str, Figure]:
    """``cover`` is [n, U], each unit's share inside people's regions, and NaN in rows that nobody marked.

    ``inside`` is the share of the evidence that lies in a region. ``hit_rate`` is how often the best-scored units lie
    at least half inside; without scores, all the kept units count as tied for best.
    """
    best = masks
    if scores is not None:
        highest = (scores * top(scores, 1, masks)).sum(1, keepdim=True)
        best = masks * (scores >= highest)
    hits = (cover >= 0.5).float() + 0 * cover
    inside, hit = ((kept * values).sum(1) / kept.sum(1).clamp_min(1) for kept, values in ((masks, cover), (best, hits)))
    return {"inside": resampler.mean(inside.numpy()), "hit_rate": resampler.mean(hit.numpy())}


def _from_boxes(path: str, inputs: ImageInputs, held: np.ndarray) -> Tensor:
    """Boxes are matched to images by path, or failing that by file name."""
    if inputs.paths is None:
        raise InputError("--boxes names image files, and these images came as an array. Give --regions in its place.")
    table = read_table(path, expect=["x", "y", "w", "h"])
    corners = np.stack([ordinals(table, name, PLAIN) for name in "xywh"], 1)
    if len(blank := np.argwhere(np.isnan(corners))):
        raise InputError(f"{table.where(blank[0, 0])}: the box lacks its {'xywh'[blank[0, 1]]}. Give x, y, w and h.")
    by_path: dict[Path, list[np.ndarray]] = defaultdict(list)
    by_name: dict[str, list[np.ndarray]] = defaultdict(list)
    for name, box in zip(keys(table, "image" if table.has("image") else table.frame.columns[0]), corners, strict=True):
        file = table.folder / PureWindowsPath(name or "").as_posix()
        (by_path[file.resolve()] if file.is_file() else by_name[file.name]).append(box)
    cover = torch.full((len(held), inputs.grid[0] * inputs.grid[1]), torch.nan)
    for place, row in enumerate(held):
        if boxes := by_path.get(inputs.paths[row].resolve()) or by_name.get(inputs.paths[row].name):
            cover[place] = torch.from_numpy(box_cover(inputs, row, boxes))
    if not (matched := int(cover[:, 0].isfinite().sum())):
        raise InputError(f"No box in {path} belongs to a held-out image. Check the paths in its first column.")
    notice(f"{matched:,} held-out images have boxes.")
    return cover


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
