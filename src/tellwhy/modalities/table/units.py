"""Columns as units."""

from dataclasses import dataclass

from tellwhy.core import Units


@dataclass(frozen=True)
class Columns(Units):
    """A whole column is a unit."""

    noun = "column"
    plural = "columns"
    scalar = True
    width: int

    @property
    def count(self) -> int:
        return self.width
