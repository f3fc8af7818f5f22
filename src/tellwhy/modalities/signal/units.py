"""Windows as units."""

from dataclasses import dataclass

from tellwhy.core import Units


@dataclass(frozen=True)
class Windows(Units):
    """Stretches of a signal. A record's length is never hidden.

    Each window has one lane, or one for each channel. Units go by window and then by lane, so padding comes last.
    """

    noun, plural, padded = "window", "windows", True

    window: int
    longest: int
    """In samples."""
    channels: tuple[str, ...]
    by_channel: bool = False
    rate: float | None = None
    glance: int | None = None
    block: int = 1
    """The samples in each step of the glance."""

    @property
    def lanes(self) -> int:
        return len(self.channels) if self.by_channel else 1

    @property
    def count(self) -> int:
        return self.count_in(self.longest)

    @property
    def grid(self) -> tuple[int, int]:
        return self.count // self.lanes, self.lanes

    @property
    def layout(self) -> object:
        return self.window, self.channels, self.by_channel, self.block

    @property
    def glance_size(self) -> str:
        return f"{self.glance}-step"

    def count_in(self, samples: int) -> int:
        return -(-samples // self.window) * self.lanes
