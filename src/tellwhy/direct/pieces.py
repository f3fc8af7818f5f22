"""Finding few pieces of a text that are enough, given an order. Spans and the sources of answers both build on it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from tellwhy.core import Amount
from tellwhy.direct.effects import mask_of
from tellwhy.direct.oracle import OutOfCalls, Queries, Row
from tellwhy.direct.search import limits_of

DELETED = -1
_FOUND_SINGLY = 3
"""Where more pieces than this are needed together, it is quicker to drop the others."""
Piece = range
"""Neighbouring units."""
Test = Callable[[list[Piece]], Queries[bool]]


class PieceSearch:
    """``sets`` are the evidence, by the round that added it. They are always usable, so any step may stop early.

    Args:
        need: The margin from which the decision counts as holding.
    """

    empty: tuple[float, float]
    """The margin and the output with nothing kept. A search begins by asking for them."""

    def __init__(self, row: Row, keep: Amount | None, need: float) -> None:
        self.row, self.need = row, need
        self.most, self.within = limits_of(row, keep)
        self.sets: list[list[Piece]] = []
        self.support: dict[Piece, float] = {}
        """How much each piece was seen to favour the decision."""

    def rest_holds(self) -> Queries[bool]:
        return (yield from self.row.outcome(~self.mask(self.kept), DELETED))[0] > 0

    @property
    def kept(self) -> list[Piece]:
        return list(chain(*self.sets))

    def mask(self, pieces: list[Piece]) -> np.ndarray:
        return mask_of(self.row, (np.asarray(piece, np.intp) for piece in pieces))

    def outcome(self, pieces: list[Piece]) -> Queries[tuple[float, float]]:
        return self.row.outcome(self.mask(pieces), DELETED)

    def holds(self, pieces: list[Piece]) -> Queries[bool]:
        return (yield from self.outcome(pieces))[0] > self.need

    def sufficient(
        self, order: list[Piece], needed: Sequence[Piece] = (), *, must_hold: bool = False
    ) -> Queries[list[Piece]]:
        """Few pieces with which the decision holds, or failing that the first ones with which it comes nearest.

        The fewest first pieces that hold end in one that is needed. That joins the ``needed``, and the same is done
        with those before.
        """
        if self.empty[0] > 0 and not needed:
            return []
        needed = list(needed)
        margins: dict[int, float] = {}
        if (count := (yield from self._fewest(order, needed, margins))) is None:
            return [] if must_hold else order[: max(margins, key=margins.__getitem__)]
        with suppress(OutOfCalls):
            while count and len(needed) < _FOUND_SINGLY:
                order, needed, count = order[: count - 1], [order[count - 1], *needed], count - 1
                if count:
                    fewest = 0 if (yield from self.holds(needed)) else (yield from self._fewest(order, needed, {}))
                    count = count if fewest is None else fewest
        return (yield from self.pruned(order[:count] + needed, self.holds)) if count else needed

    def _fewest(self, order: list[Piece], beside: list[Piece], margins: dict[int, float]) -> Queries[int | None]:
        """How many of the first pieces must be added for the decision to hold. It doubles them, and then bisects."""
        failed, enough = 0, None
        while failed < len(order) and failed + 1 != enough:
            count = (
                min(len(order), failed + 1 if failed < 3 else 2 * failed) if enough is None else (failed + enough) // 2
            )
            try:
                margins[count], _ = yield from self.outcome(order[:count] + beside)
            except OutOfCalls:
                if enough is None:
                    raise
                break
            failed, enough = (failed, count) if margins[count] > self.need else (count, enough)
        return enough

    def pruned(self, pieces: list[Piece], passes: Test, *, patient: bool = True) -> Queries[list[Piece]]:
        """Drop halves, then quarters and so on, the last first, as long as what is left ``passes``.

        Where many parts were tried and none could go, a ``patient`` search tries single pieces, and any other stops.
        """
        step = len(pieces)
        with suppress(OutOfCalls):
            while step > 1 and len(pieces) > 1:
                step, before = -(-min(step, len(pieces)) // 2), pieces
                for start in reversed(range(0, len(before), step)):
                    rest = pieces[:start] + pieces[start + step :]
                    pieces = rest if rest and (yield from passes(rest)) else pieces
                if pieces is before and len(before) >= (8 if patient else 4) * (step - 1) + 1:
                    step = min(step, 2) if patient else 1
        return pieces
