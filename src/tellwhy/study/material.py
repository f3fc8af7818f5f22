"""What a study is made from, and the little of it that a reader may see."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image

from tellwhy.core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tellwhy.core.rows import Inputs


@dataclass(frozen=True)
class Material:
    """Held-out rows and each method's evidence for them. Every array has one entry for each of ``rows``."""

    kind: Literal["image", "table", "text"]
    inputs: Inputs
    rows: np.ndarray
    """[n] rows of ``inputs``, from which cases are drawn."""
    classes: Sequence[str] | np.ndarray
    groups: np.ndarray
    units: np.ndarray
    """[n] how many units each row has."""
    masks: dict[str, np.ndarray]
    """For each method, [n, most units] booleans. Entries past a row's last unit are padding."""
    ids: Sequence[Any] | np.ndarray | None = None
    """The user's name for each row. It appears in the results, and never reaches a reader."""

    def __post_init__(self) -> None:
        if self.kind not in ("image", "table", "text"):
            raise InputError(f"A study shows images, tables or text, not {self.kind!r}.")
        count = len(self.rows)
        for name in ("classes", "groups", "units", "ids"):
            if (given := getattr(self, name)) is not None and len(given) != count:
                raise InputError(f"There are {len(given)} {name} for {count} held-out rows. Give one for each row.")
        most = int(np.max(self.units, initial=0))
        for name, mask in self.masks.items():
            if mask.dtype != bool or mask.ndim != 2 or len(mask) != count or mask.shape[1] < most:
                raise InputError(
                    f"The masks of {name!r} are {mask.dtype} of shape {mask.shape}. "
                    f"Give booleans of shape ({count}, {most})."
                )

    def shown(self, at: int) -> tuple[dict[str, Any], bytes | None]:
        """The case at position ``at`` as a reader gets it, with its PNG if it is an image."""
        if self.kind == "table":
            # Only the units: whatever else the row holds, such as its label or its id, stays out of the study.
            cells = self._describe(at, np.arange(self.units[at]))
            pairs = zip(cells["unit"], cells["value"], strict=True)
            return {"cells": [[str(name), _cell(value)] for name, value in pairs]}, None
        original = self.inputs.original(int(self.rows[at]))
        if self.kind == "text":
            return {"text": original}, None
        return {"size": list(original.size)}, _bare_png(original)

    def marks(self, at: int, kept: np.ndarray) -> list[Any]:
        """The units ``kept`` of a case as cell numbers, ``[x, y, w, h]`` boxes or ``[start, end]`` spans."""
        if self.kind == "table" or not len(kept):
            return kept.tolist()
        return np.asarray(self._describe(at, kept)["box" if self.kind == "image" else "span"]).tolist()

    def _describe(self, at: int, units: np.ndarray) -> dict[str, Any]:
        return self.inputs.describe(np.full(len(units), self.rows[at]), units)


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _bare_png(image: Image.Image) -> bytes:
    """The pixels alone, at their own size: no EXIF, comment or profile survives the trip through an array."""
    pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()
