"""What the user gave us, read but not yet typed or encoded."""

import difflib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from tellwhy.core import InputError, notice, warn

IMAGE_SUFFIXES: tuple[str, ...] = (".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif")
IMAGE_SUFFIXES += (".pgm", ".ppm", ".dcm", ".dicom")


@dataclass(frozen=True)
class Source:
    frame: pd.DataFrame
    """Columns have unique string names, and the index runs from 0. Cells from a text file are still strings."""
    name: str = "the data"
    lines: np.ndarray | None = None
    """Each row's number in its file, as an editor or a spreadsheet would show it."""
    folder: Path = field(default_factory=Path)
    """Image paths are relative to this."""
    pixels: np.ndarray | None = None
    """One image for each row, where images came as an array."""

    given: Any = None
    """What the user passed, whole, for a model that expects its own types."""
    reported: bool = True
    """Whether the user gets notices about these rows. False for rows that we made, or that are only being previewed."""

    def unreported(self) -> Self:
        return replace(self, reported=False)

    def notice(self, message: str) -> None:
        if self.reported:
            notice(message)

    def warn(self, message: str) -> None:
        if self.reported:
            warn(message)

    def __len__(self) -> int:
        return len(self.frame)

    def where(self, row: int) -> str:
        """Name a row in a message."""
        return f"{self.name}, row {row}" if self.lines is None else f"{self.name}, line {self.lines[row]}"

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def has(self, column: str) -> bool:
        return column in self.frame.columns

    def column(self, name: str) -> pd.Series:
        """A column, or an error that lists the ones there are."""
        if self.has(name):
            return self.frame[name]
        names = self.names
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
        remedy = f"Did you mean {close[0]!r}?" if close else f"Its columns are {listed or 'none'}."
        if all(map(self.has, name.split(","))):
            remedy = "Repeat the option for each column."
        raise InputError(f"{self.name} has no column {name!r}. {remedy}")

    def take(self, rows: np.ndarray) -> Self:
        lines = None if self.lines is None else self.lines[rows]
        pixels = None if self.pixels is None else self.pixels[rows]
        return replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), lines=lines, pixels=pixels)
