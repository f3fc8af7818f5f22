"""How many inputs to give a function in one call.

One that loops over its batch loses all of that batch's answers when one request fails, so it should get one input at a
time. One that sends its batch in a single request should get many. Only their times tell them apart.
"""

import math
from collections import Counter

from tellwhy.core.pickling import PickledAsSnapshot

_STEP = 4
_IN_PROPORTION = 2.5
"""A call with four times the inputs that takes this many times as long has gained little from its size."""
_INSTANT, _LONG = 0.05, 10.0
"""Seconds. Calls are never made larger once they are long, so that progress shows and a crash loses little."""
_PATIENCE = 16
"""One timing may be an accident. So a size that gained nothing is tried again after this many calls, then after its
square, and so on."""
_LARGEST = _STEP**10


class Pace(PickledAsSnapshot):
    """Calls start with one input, and grow for as long as that saves time.

    A function that computes, and does not wait, has nothing to lose. Its calls grow in the same way in every run, which
    matters where its rounding depends on the batch.
    """

    def __init__(self) -> None:
        self.size = 1
        self.has_failed = False
        self._seconds: dict[int, float] = {}
        """The usual time of a call of each size."""
        self._calls_to_wait, self._setbacks = Counter[int](), Counter[int]()
        """Both are by size."""

    def record(self, count: int, seconds: float, computing: float) -> None:
        """A call was answered. ``computing`` is the processor time that it took."""
        if count != self.size:
            return
        self._seconds[count] = (seconds + self._seconds.get(count, seconds)) / 2
        is_free = not self.has_failed and (seconds < _INSTANT or computing > 0.6 * seconds)
        if not is_free and not self._gains(count):
            self._shrink()
        elif self._calls_to_wait[count * _STEP]:
            self._calls_to_wait[count * _STEP] -= 1
        elif seconds < _LONG:
            self.size = min(_LARGEST, count * _STEP)

    def failed(self, count: int) -> None:
        """A call failed in passing, perhaps for its size."""
        self.has_failed = True
        while self.size >= count > 1:
            self._shrink()

    def _shrink(self) -> None:
        if not self._gains(self.size):
            self._setbacks[self.size] += self.size in self._seconds
            self._calls_to_wait[self.size] = _PATIENCE ** max(1, self._setbacks[self.size])
        self.size //= _STEP
        while not self._gains(self.size):
            self.size //= _STEP

    def _gains(self, size: int) -> bool:
        return size == 1 or self._seconds.get(size, math.inf) < _IN_PROPORTION * self._seconds[size // _STEP]
