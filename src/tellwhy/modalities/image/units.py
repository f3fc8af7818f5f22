"""Patches, or pixels, as units."""

from dataclasses import dataclass

from tellwhy.core import Units


@dataclass(frozen=True)
class Patches(Units):
    """A cell of a grid over the image is a unit. Cells are numbered row by row."""

    noun = "patch"
    plural = "patches"
    rows: int
    columns: int
    glance: int | None = None

    @property
    def count(self) -> int:
        return self.rows * self.columns

    @property
    def grid(self) -> tuple[int, int]:
        return self.rows, self.columns


@dataclass(frozen=True)
class Pixels(Patches):
    """A grid with one cell for each pixel."""

    noun = "pixel"
    plural = "pixels"
