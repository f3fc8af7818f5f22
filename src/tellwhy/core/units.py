"""Units: the parts of a row that evidence can point at, such as columns, patches or words."""

from abc import ABC, abstractmethod
from typing import ClassVar


class Units(ABC):
    """Subclasses are frozen dataclasses."""

    noun: ClassVar[str]
    plural: ClassVar[str]
    scalar: ClassVar[bool] = False
    """Whether each unit is one number, so that ``x`` is [B, U]."""
    padded: ClassVar[bool] = False
    """Whether some rows may have fewer units than ``count``, or at ``explain`` more."""
    glance: int | None = None
    """The side of a coarse view of the whole row, which no mask hides and which counts as evidence."""

    @property
    @abstractmethod
    def count(self) -> int | None:
        """Units in every row, or None where rows differ."""

    @property
    def grid(self) -> tuple[int, int] | None:
        """Where the units are places: how many there are down and across."""
        return None

    @property
    def layout(self) -> object:
        """Equal for models whose evidence can be compared."""
        return self.grid or (self.noun, self.count)

    @property
    def glance_size(self) -> str:
        return f"{self.glance} x {self.glance}"

    @property
    def a_glance(self) -> str:
        article = "an" if self.glance in (11, 18) or str(self.glance).startswith("8") else "a"
        return f"{article} {self.glance_size} glance"
