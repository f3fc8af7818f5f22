"""The fewest, and then the smallest, edits that change a decision. Each value is one that a background row has.

Two searches run, since each finds what the other cannot. A beam follows the model's slope from the row. Where the model
is flat there, as rules are, edits are pruned from the nearest background rows that get another decision.
"""

from contextlib import suppress

import numpy as np

from tellwhy.core import cut
from tellwhy.direct.oracle import OutOfCalls, Queries, Question, Row

_VALUES = 10
_CATEGORIES = 40
_BEAM = 4
_EDITS_FOLLOWED = 64
_NEIGHBOURS = 96
_LONGEST_BEAM = 8
_CELLS_IN_A_QUESTION = 1 << 23
_KEPT = -1

Edits = np.ndarray
"""[..., sets of tied units] the background row that each value is taken from, or ``_KEPT``."""


class Changes:
    def __init__(self, row: Row, shifts: np.ndarray) -> None:
        """``shifts`` are as ``AllowedEdits.shifts`` gives them."""
        self.row, self.shifts = row, shifts
        if row.masker.ties is not None:
            self.shifts = np.stack([_joint(self.shifts[:, row.masker.ties == at]) for at in range(row.count)], 1)
        self.best: Edits | None = None

    def find(self) -> Queries[Edits | None]:
        limit = self.row.limit
        for step, share in (self._follow_slope, 0.6), (self._from_neighbours, 0.85), (self._shrink, 1):
            self.row.limit = int(share * limit)
            with suppress(OutOfCalls):
                yield from step()
        return self.best

    def _margins(self, edits: Edits) -> Queries[np.ndarray]:
        """Any of these that changes the decision, and costs less than the best so far, becomes the best."""
        if len(edits) > self.row.left:
            raise OutOfCalls
        if not len(edits):
            return np.zeros(0)
        self.row.spent += len(edits)
        margins = (yield Question(self.row.units(edits == _KEPT), self.row.units(edits.clip(0)))).margin
        changing = np.vstack([edits[margins <= 0], *([] if self.best is None else [self.best])])
        if (counts := (changing != _KEPT).sum(1)).any():
            fewest = changing[counts == counts[counts > 0].min()]
            self.best = fewest[self._distance(fewest).argmin()].copy()
        return margins

    def _distance(self, edits: Edits) -> np.ndarray:
        return np.where(edits == _KEPT, 0, np.abs(self.shifts[edits, np.arange(self.row.count)])).sum(-1)

    def _choices(self, unit: int) -> tuple[np.ndarray, np.ndarray]:
        """Each distinct value's shift, in rising order, and a background row that has it."""
        shifts, background_rows = np.unique(self.shifts[:, unit], return_index=True)
        allowed = np.abs(shifts) > 0
        return shifts[allowed], background_rows[allowed]

    def _with(self, edits: Edits, units: np.ndarray, background_rows: np.ndarray) -> Edits:
        """One copy of ``edits`` for each further edit."""
        copies = np.tile(edits, (len(background_rows), 1))
        copies[np.arange(len(background_rows)), units] = background_rows
        return copies

    def _follow_slope(self) -> Queries[None]:
        most = max(2, min(self.row.left // 2, _CELLS_IN_A_QUESTION // self.row.count) // self.row.count)
        offers = [self._choices(unit)[1] for unit in range(self.row.count)]
        offers = [_spread(some, min(most, _CATEGORIES if len(some) <= _CATEGORIES else _VALUES)) for some in offers]
        units, background_rows = np.repeat(np.arange(self.row.count), list(map(len, offers))), np.concatenate(offers)
        edits = self._with(np.full(self.row.count, _KEPT, np.int16), units, background_rows)
        margins = yield from self._margins(edits)
        # Each unit's most telling values go on, so that no one unit fills the list.
        order = np.lexsort([margins, units])
        place = np.arange(len(order)) - np.searchsorted(units[order], units[order])
        useful = np.lexsort([margins[order], place])[: max(_EDITS_FOLLOWED, 2 * min(self.row.count, 100))]
        units, background_rows = units[order][useful], background_rows[order][useful]
        for _ in range(_LONGEST_BEAM - 1):
            if self.best is not None or not len(edits) or not np.ptp(margins):
                return
            order = np.argsort(margins, kind="stable")
            firsts = np.sort(np.unique(edits[order] != _KEPT, axis=0, return_index=True)[1])[:_BEAM]
            free = edits[order[firsts]][:, units] == _KEPT
            edits = np.vstack(
                [
                    self._with(one, units[ok], background_rows[ok])
                    for one, ok in zip(edits[order[firsts]], free, strict=True)
                ]
            )
            margins = yield from self._margins(edits)

    def _from_neighbours(self) -> Queries[None]:
        if self.best is not None and (self.best != _KEPT).sum() <= 2:
            return
        nearest = np.argsort(np.abs(self.shifts).sum(1, where=~np.isnan(self.shifts)), kind="stable").astype(np.int16)
        for rows in cut(nearest, _NEIGHBOURS, None):
            some = np.where(np.abs(self.shifts[rows]) > 0, rows[:, None], np.int16(_KEPT))
            changing = some[(yield from self._margins(some)) <= 0][:2]
            for one in changing:
                yield from self._prune(one)
            if len(changing) or self.best is not None:
                break
        if self.best is not None:
            yield from self._prune(self.best)

    def _prune(self, edits: Edits) -> Queries[None]:
        """Undo edits, the most needless first, while the decision stays changed."""
        while (units := np.flatnonzero(edits != _KEPT)).size > 1:
            margins = yield from self._margins(self._with(edits, units, np.full(len(units), _KEPT)))
            needless = units[np.argsort(margins, kind="stable")[: np.count_nonzero(margins <= 0)]]
            if not len(needless):
                return
            fewer = np.tile(edits, (len(needless), 1))
            fewer[:, needless] = np.where(np.tri(len(needless), dtype=bool), _KEPT, edits[needless])
            changed = (yield from self._margins(fewer)) <= 0
            edits = fewer[max(0, int(np.append(changed, False).argmin()) - 1)]

    def _shrink(self) -> Queries[None]:
        """Bring each edit as near to the row's own value as will do, the largest first."""
        if self.best is None:
            return
        for unit in np.argsort(-np.abs(self.shifts[self.best, np.arange(self.row.count)]), kind="stable"):
            shifts, background_rows = (
                self._choices(unit) if self.best[unit] != _KEPT else (np.zeros(0), np.zeros(0, int))
            )
            near = 0.0
            for _ in range(3):
                if self.best[unit] == _KEPT:
                    break
                now = self.shifts[self.best[unit], unit]
                between = np.flatnonzero((shifts * np.sign(now) > near) & (np.abs(shifts) < abs(now)))
                tried = _spread(between, 16)
                margins = yield from self._margins(
                    self._with(self.best, np.full(len(tried) + 1, unit), np.append(background_rows[tried], _KEPT))
                )
                short = np.abs(shifts[tried])[margins[:-1] > 0]
                near = short[short < abs(self.shifts[self.best[unit], unit])].max(initial=near)


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _joint(shifts: np.ndarray) -> np.ndarray:
    """Of units that are edited together. One that may not be edited forbids the others too."""
    # The weights differ a little, so that each one-hot category has a shift of its own.
    return (
        shifts[:, 0]
        if shifts.shape[1] == 1
        else np.abs(shifts) @ np.linspace(0.5, 0.51, shifts.shape[1], dtype=np.float32)
    )
