"""What is marked on an image, in a page and in a file alike: the evidence, its regions, and the graded map."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tellwhy.data.tables.cells import spelling
from tellwhy.modalities.image.inputs import ImageInputs
from tellwhy.reports.cases import Case

Box = Sequence[int]
Edge = tuple[int, int, int, int]
Size = tuple[int, int]
"""Width, then height."""
_NUMBERS_APART = 1 / 7
"""Of an image's longer side."""


class Region(NamedTuple):
    """Connected patches of evidence."""

    number: int
    corner: tuple[int, int]
    """Where its number is drawn: the top left of one of its patches, since its bounding box's corner may be far off."""
    area: float
    effect: float
    """On the same class as the case's other effects."""


def inputs_of(case: Case) -> tuple[ImageInputs, int]:
    inputs = case.explanation.inputs
    assert isinstance(inputs, ImageInputs)
    return inputs, int(case.explanation.rows[case.row])


def size_of(case: Case) -> Size:
    inputs, row = inputs_of(case)
    return int(inputs.sizes[row][0]), int(inputs.sizes[row][1])


def boxes_of(entries: Iterable[Mapping[str, Any]]) -> list[Box]:
    return [entry["box"] for entry in entries]


def outline(boxes: Iterable[Box]) -> list[Edge]:
    """The border of some cells of one grid, as x, y, x, y: every side that two of them do not share."""
    sides = Counter(
        side
        for x, y, w, h in boxes
        for side in ((x, y, x + w, y), (x, y + h, x + w, y + h), (x, y, x, y + h), (x + w, y, x + w, y + h))
    )
    return [side for side, count in sides.items() if count % 2]


def mask_of(boxes: Iterable[Box], size: Size) -> np.ndarray:
    mask = np.zeros(size[::-1], bool)
    for x, y, w, h in boxes:
        mask[y : y + h, x : x + w] = True
    return mask


def regions_of(case: Case) -> list[Region]:
    """Strongest first. A fitted model's evidence has none."""
    regions: list[Region] = []
    for region in case.record.get("regions", ()):
        boxes = boxes_of(entry for entry in case.entries if entry["region"] == region["region"])
        corner = free_corner(boxes, [other.corner for other in regions], _NUMBERS_APART * max(size_of(case)))
        regions.append(Region(region["region"], corner, region["area"], case.sign * region.get("effect", np.nan)))
    return regions


def free_corner(boxes: Iterable[Box], taken: Sequence[tuple[int, int]], apart: float) -> tuple[int, int]:
    """The first top left corner, in reading order, that lies so far from those ``taken``; or else the farthest."""
    corners = sorted(((x, y) for x, y, _, _ in boxes), key=lambda corner: corner[::-1])
    return max(corners, key=lambda corner: min([apart, *(math.dist(corner, other) for other in taken)]))


def map_title(case: Case) -> str | None:
    """What the graded map shows. None where it would only be the evidence, blurred."""
    if case.explanation.heat is None and not (case.signed and case.entries):
        return None
    supported = "the prediction" if case.regression else _explained_class(case)
    if case.explanation.heat is not None:
        return f"Support for {supported}"
    return f"Kept {case.explanation.units.plural}' effects {'on' if case.regression else 'towards'} {supported}"


def heatmap(case: Case, size: Size) -> np.ndarray:
    """float32 [height, width] from 0 to 1, interpolated between the patches' centres."""
    grid = Image.fromarray(_strengths(case).astype(np.float32).reshape(inputs_of(case)[0].grid))
    return np.asarray(grid.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)


def _explained_class(case: Case) -> str:
    """A fitted model's effects are on the positive class, whichever it predicts."""
    predicted = spelling(case.record["prediction"])
    return case.record.get("effects_on", predicted) if case.explanation.claim == "decision" else predicted


def _strengths(case: Case) -> np.ndarray:
    """[patches] the search's own map; or else the effects that favour the prediction; or else the mask."""
    explanation = case.explanation
    if explanation.heat is not None:
        return explanation.heat[case.row]
    effects = np.array([entry.get("effect", 1.0) for entry in case.entries])
    if case.signed and not case.regression:
        effects = np.maximum(0, effects if case.outcome in (None, _explained_class(case)) else -effects)
    strengths = np.zeros(explanation.units.count or 0)
    strengths[case.positions] = np.abs(effects)
    return strengths / (strengths.max() or 1)
