"""A signal's patterns: a shape wherever it appears, or a stretch of time. A user may suspect a stretch."""

import re
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option
from tellwhy.modalities.patterns.base import Finder, Pattern, in_turn
from tellwhy.modalities.patterns.looks import Matcher
from tellwhy.modalities.patterns.places import Place, find_places
from tellwhy.modalities.signal.masker import SignalMasker
from tellwhy.modalities.signal.view import when

_POINTS = 1024
"""Shapes are matched on about this many points of a record."""
_MOST_PLACES = 4
_SPAN = re.compile(r"\s*(\d+)\s*[:,]\s*(\d+)\s*")


class SignalFinder(Finder):
    usual_rows, usual_calls, least_calls_a_row = 600, 50_000, 40

    @property
    def masker(self) -> SignalMasker:
        assert isinstance(self.sample.masker, SignalMasker)
        return self.sample.masker

    def candidates(self) -> list[Pattern]:
        survey, places = find_places(self, _MOST_PLACES, self._where)
        values, windows = self._values(), self.masker.units.grid[0]
        short, long = (
            Matcher(self.sample, self.rows, values, np.array([-(-windows // parts), 1])).looks(survey.fine_peaks)
            for parts in (20, 8)
        )
        return in_turn([short, long, places])

    def _values(self) -> np.ndarray:
        """[N, channels in a lane, points, lanes], each channel on one scale, and each record's end drawn out."""
        inputs, units = self.masker.inputs, self.masker.units
        windows = units.grid[0]
        length, count = windows * units.window, windows * min(units.window, -(-_POINTS // windows))
        starts = np.arange(count) * length // count

        def points(row: int) -> np.ndarray:
            x = inputs.read(np.array([row]))[0]
            x = np.pad(x - x.mean(1, keepdims=True), ((0, 0), (0, length - x.shape[1])), "edge")
            return np.add.reduceat(x, starts, 1) / np.diff(starts, append=length).astype(np.float32)

        values = np.stack(list(map(points, range(len(inputs)))))
        values /= np.sqrt(np.square(values).mean((0, 2), keepdims=True)).clip(1e-30)
        return np.ascontiguousarray(values.swapaxes(1, 2)[:, None] if units.by_channel else values[..., None])

    def _where(self, kept: np.ndarray) -> str:
        units = self.masker.units
        windows = np.flatnonzero(kept) // units.lanes
        return f"at {when(units, windows[0] * units.window, min(units.longest, (windows[-1] + 1) * units.window))}"

    def suspected(self, given: Any) -> list[Pattern]:
        if not (span := _SPAN.fullmatch(str(given))):
            raise InputError(
                f"{Option('suspect')} is {str(given)[:40]!r}. Give a stretch of the signal as START:END, in samples."
            )
        units, (start, end) = self.masker.units, map(int, span.groups())
        begins = np.arange(units.count) // units.lanes * units.window
        kept = (begins < end) & (begins + units.window > start) & (start < end)
        if not kept.any() or kept.all():
            raise InputError(
                f"{Option('suspect', given)} covers {'all' if kept.any() else 'none'} of the signal. Mark a part."
            )
        name, calls = f"what lies at {when(units, start, end)}", self.calls // len(self.classes)
        return [Place.at(self.sample, self.rows, kept, name, label, calls) for label in self.classes]
