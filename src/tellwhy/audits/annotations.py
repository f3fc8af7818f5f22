"""What else the user knows of the held-out rows: subgroups, and the regions or spans that people marked."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.attributions import Outside
from tellwhy.audits.subsets import Known
from tellwhy.core.errors import InputError
from tellwhy.core.notices import notice
from tellwhy.data.images.regions import box_cover, pool_maps
from tellwhy.data.readers import load_numpy
from tellwhy.data.source import Source
from tellwhy.data.tables import keys, ordinals, read_table
from tellwhy.data.tables.dialect import PLAIN
from tellwhy.data.word_scores import read_spans
from tellwhy.options.audit import FindingOptions

_MOST_SUBGROUPS = 30


def check_findings(options: FindingOptions, source: Source, kind: str) -> None:
    """Refuse what can be refused before any training."""
    for option, needs in (("boxes", "image"), ("regions", "image"), ("spans", "text")):
        if getattr(options, option) is not None and kind != needs:
            raise InputError(f"--{option} applies only to {needs} data. Leave it out.")
    for name in [*options.subgroup, *filter(None, [options.spans])]:
        source.column(name)
    for path in filter(None, [options.boxes, options.regions]):
        if not Path(path).is_file():
            raise InputError(f"There is no file at {path}. Check the path.")


def read_context(outside: Outside, options: FindingOptions) -> Known:
    found, held = outside.holdout, outside.held
    source, kind = found.holder.data.source, found.encoder.kind
    inputs: Any = found.holder.inputs(found.encoder)
    check_findings(options, source, kind)
    subgroups = {name: keys(source, name)[held] for name in options.subgroup}
    for name, values in subgroups.items():
        if len(set(values)) > _MOST_SUBGROUPS:
            raise InputError(
                f"The subgroup column {name!r} has {len(set(values)):,} values. Bin it into at most {_MOST_SUBGROUPS}."
            )
    cover = spans = None
    if options.boxes is not None:
        cover = _from_boxes(options.boxes, inputs, held)
    elif options.regions is not None:
        maps = load_numpy(Path(options.regions))
        cover = torch.from_numpy(pool_maps(maps[outside.rows("--regions", len(maps))] > 0, found.encoder.grid)).float()
        cover[cover.sum(1) == 0] = torch.nan
    if options.spans is not None:
        gold = read_spans(source.take(held), options.spans, [inputs.original(row) for row in held])
        spans = [inputs.spans(row) for row in held], gold
    return Known(subgroups, None, cover, spans)


def _from_boxes(path: str, inputs: Any, held: np.ndarray) -> Tensor:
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
