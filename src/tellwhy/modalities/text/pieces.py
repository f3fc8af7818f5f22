"""A text cut into marked and unmarked pieces, for pages and figures."""

from typing import Any, NamedTuple


class Piece(NamedTuple):
    text: str
    entry: dict[str, Any] | None = None
    """The evidence that this run of text is, if it is any."""
    omitted: bool = False
    """It is a long run that is folded away."""

    @property
    def shown(self) -> str:
        return f" … {len(self.text):,} more characters … " if self.omitted else self.text
