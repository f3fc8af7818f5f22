"""Tables of people's boxes, as they are published."""

import re
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tellwhy.core import InputError
from tellwhy.data.labels import key_of
from tellwhy.data.source import Source
from tellwhy.data.tables import keys, ordinals, read_table
from tellwhy.data.tables.cells import listed
from tellwhy.data.tables.dialect import PLAIN
from tellwhy.data.targets import Target

_SIZES = ("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height")
_CORNERS = ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom")
_RENAMED = {"infiltrate": "infiltration"}
"""NIH's boxes and its labels differ in this one name."""


class Boxes(NamedTuple):
    folder: Path
    images: np.ndarray
    boxes: np.ndarray
    """[n, 4] x, y, w, h."""
    are_all: bool
    """Whether they are the whole table's, and not one finding's."""


def read_boxes(path: str, target: Target, findings: Collection[str]) -> Boxes:
    """Where a column names any of the ``findings``, only the target's. A line with no numbers at all has no box."""
    table = read_table(path, expect=list(dict.fromkeys(chain(*_SIZES, *_CORNERS))))
    names = {re.sub(r"^bbox|[^a-z0-9]", "", name.lower()): name for name in table.names}
    if (form := next((form for form in (*_SIZES, *_CORNERS) if set(form) <= names.keys()), None)) is None:
        raise InputError(
            f"{path} has the columns {listed(table.names, 12)}. Name a box's x, y, w and h, or its x_min, y_min, x_max "
            "and y_max."
        )
    columns = [names[name] for name in form]
    boxes = np.stack([ordinals(table, name, PLAIN) for name in columns], 1)
    boxes[:, 2:] -= np.nan_to_num(boxes[:, :2]) if form in _CORNERS else 0
    given = ~np.isnan(boxes).all(1)
    if len(blank := np.argwhere(np.isnan(boxes) & given[:, None])):
        raise InputError(
            f"{table.where(blank[0, 0])}: the box lacks its {columns[blank[0, 1]]}. Give all four numbers."
        )
    if len(wrong := np.argwhere(boxes[:, 2:] < 0)):
        raise InputError(f"{table.where(wrong[0, 0])}: the box ends before it begins. Check {listed(columns)}.")
    images = "image" if table.has("image") else table.names[0]
    own = _of_finding(table, [name for name in table.names if name not in (images, *columns)], target, findings)
    given = given if own is None else given & own
    return Boxes(table.folder, keys(table, images)[given], boxes[given], own is None)


def _of_finding(table: Source, columns: list[str], target: Target, findings: Collection[str]) -> np.ndarray | None:
    ours = {key_of(name) for name in (target.name, *target.labels[1:]) if not name.isdecimal()}
    known = ours | set(map(key_of, findings))
    for column in columns if target.outputs == 2 else ():
        named = [_RENAMED.get(key := key_of(cell or ""), key) for cell in keys(table, column)]
        if known.intersection(named):
            return np.isin(named, list(ours))
    return None
