"""How signals are shown: a trace for each channel, with the evidence as bands behind it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from markupsafe import Markup

from tellwhy.core import Inputs, Units
from tellwhy.modalities.signal.encoder import SignalInputs
from tellwhy.modalities.signal.units import Windows
from tellwhy.reports.cases import YELLOW, Case, View
from tellwhy.reports.wording import clipped, joined

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_COLUMNS = 1000
"""A longer trace is drawn as the lowest and the highest value in so many columns, so that no peak is lost."""
_COLUMNS_TO_ZOOM = 4000
"""The channels of a trace that can be zoomed share these, where that gives each more than the usual."""
_LANE = 100
_NAMED_RUNS = 3


def when(units: Windows, start: int, end: int) -> str:
    if not units.rate:
        return f"samples {start:,} to {end:,}"
    return f"{_seconds(units, start)} to {_seconds(units, end)} s"


def _seconds(units: Windows, sample: int) -> str:
    """Rounded to a tenth of a window, or a little finer."""
    rate = units.rate or 1
    return f"{round(sample / rate, max(0, math.ceil(-math.log10(units.window / rate) + 1))):,.10g}"


@lru_cache(64)
def _ticks(first: int, samples: int, rate: float | None, count: int) -> list[tuple[float, str]]:
    """They stop short of the end, which has a label of its own."""
    from matplotlib.ticker import MaxNLocator

    locator, rate = MaxNLocator(count, steps=[1, 2, 5, 10], integer=not rate), rate or 1
    places = map(float, locator.tick_values(first / rate, (first + samples) / rate))
    ticks = [(round(100 * (at * rate - first) / samples, 2), f"{at:,.10g}") for at in places]
    return [tick for tick in ticks if 0 <= tick[0] <= 100 - 110 / count]


class Trace(NamedTuple):
    """A stretch of a signal as paths, in a box of its samples by ``_LANE`` for each channel."""

    first: int
    samples: int
    lines: list[str]
    names: list[str]
    """Each channel's, with its range."""
    ticks: list[tuple[float, str]]
    """A percentage of the width, and its label."""
    axis: str
    end: str
    """The label of the axis's end."""
    fine_ticks: list[tuple[float, str]]
    """For when it is zoomed in on. A trace that cannot be has none."""

    @classmethod
    def of(cls, values: np.ndarray, units: Windows, first: int = 0, zooms: bool = False) -> "Trace":
        samples, values = values.shape[1], values.astype(np.float64)
        columns = max(_COLUMNS, zooms * _COLUMNS_TO_ZOOM // len(values))
        low, high = values.min(1, keepdims=True), values.max(1, keepdims=True)
        heights = np.rint(_LANE * (0.95 - 0.75 * (values - low) / np.where(high > low, high - low, 1))).astype(int)
        lines = [_path(line + _LANE * lane, columns) for lane, line in enumerate(heights)]
        names = [
            f"{name}: {a:.4g} to {b:.4g}" for name, a, b in zip(units.channels, low[:, 0], high[:, 0], strict=True)
        ]
        axis, last = "seconds" if units.rate else "samples", first + samples
        end = f"{_seconds(units, last)} s" if units.rate else f"{last:,}"
        fine = _ticks(first, samples, units.rate, 24) if zooms else []
        return cls(first, samples, lines, names, _ticks(first, samples, units.rate, 6), axis, end, fine)


def _path(heights: np.ndarray, columns: int) -> str:
    at = np.arange(len(heights))
    if len(heights) > 2 * columns:
        starts = np.arange(columns) * len(heights) // columns
        at, heights = starts.repeat(2), np.stack([f.reduceat(heights, starts) for f in (np.minimum, np.maximum)], 1)
    steps = np.diff(np.stack([at, heights.ravel()], 1), axis=0, prepend=0).ravel()
    distinct, places = np.unique(steps, return_inverse=True)
    words = np.array([f"{step: d}" for step in distinct.tolist()], object)
    return "m" + "".join(words[places].tolist()).lstrip()


class SignalView(View):
    template, abreast = "modalities/signal/evidence.html", 0
    key, panels_across = (
        "The evidence is in yellow, and any glance in grey. Each channel is drawn over its own range.",
        1,
    )

    def panel_size(self, case: Case) -> tuple[float, float]:
        return 7.3, 0.5 + min(0.8, 9 / len(case.original)) * len(case.original)

    def draw(self, panel: "SubFigure", case: Case) -> None:
        from tellwhy.reports.charts import COLOURS, INK, QUIET, styled

        units, values = case.explanation.units, case.original
        assert isinstance(units, Windows)
        lanes, rate = panel.subplots(len(values), sharex=True, squeeze=False)[:, 0], units.rate or 1
        marks = [(entry, YELLOW) for entry in case.entries]
        marks += [(entry, COLOURS[5]) for entry in case.against]
        for channel, axes in enumerate(map(styled, lanes)):
            axes.plot(np.arange(values.shape[1]) / rate, values[channel], color=INK, linewidth=0.7)
            axes.set_ylabel(clipped(units.channels[channel], 14), color=QUIET, size=9, rotation=0, ha="right")
            axes.set_xlim(0, values.shape[1] / rate)
            for entry, colour in marks:
                if entry.get("channel", channel) == channel:
                    axes.axvspan(*np.divide(entry["span"], rate), color=colour, alpha=0.45, linewidth=0)
        key = "Yellow is the evidence" + ", and blue counts against" * bool(case.against)
        glance = f". The model also saw {units.a_glance}" * bool(units.glance)
        lanes[-1].set_xlabel(f"{'Seconds' if units.rate else 'Samples'}. {key}{glance}.", color=QUIET, size=9)

    def on_grid(self, values: np.ndarray, units: Units) -> np.ndarray:
        """[N, windows], or by channel [N, channels, windows]."""
        assert isinstance(units, Windows)
        return values.reshape(len(values), -1, units.lanes).swapaxes(1, 2) if units.by_channel else values

    def original_mask(self, case: Case) -> np.ndarray:
        mask = np.zeros(case.original.shape, bool)
        for entry in case.entries:
            mask[entry.get("channel", slice(None)), slice(*entry["span"])] = True
        return mask

    def trace(self, inputs: SignalInputs, row: int, span: Sequence[int] | None = None, zooms: bool = False) -> Trace:
        """The whole record, or a ``span`` with a margin."""
        margin = 0 if span is None else (span[1] - span[0]) // 2
        start, end = (0, None) if span is None else (max(0, span[0] - margin), span[1] + margin)
        return Trace.of(inputs.original(row)[:, min(start, inputs.samples[row] - 1) : end], inputs.units, start, zooms)

    def glance(self, case: Case) -> str:
        """The path around the ranges that the model saw, in the box of the record's ``trace``."""
        inputs, units = case.explanation.inputs, case.explanation.units
        assert isinstance(units, Windows)
        x = inputs.read(case.explanation.rows[[case.row]])[0]
        low, span = x.min(1, keepdims=True), np.ptp(x, 1, keepdims=True).clip(1e-30)
        ranges = (end.reduceat(x, np.arange(0, x.shape[1], units.block), 1) for end in (np.minimum, np.maximum))
        bottoms, tops = (_LANE * (0.95 - 0.75 * (end - low) / span) for end in ranges)
        return "".join(
            f"M{step * units.block} {_LANE * lane + top:.0f}h{units.block}V{_LANE * lane + bottom:.0f}h-{units.block}z"
            for lane, ends in enumerate(zip(tops.tolist(), bottoms.tolist(), strict=True))
            for step, (top, bottom) in enumerate(zip(*ends, strict=True))
        )

    def pasted(self, inputs: SignalInputs, row: int, source: int, kept: np.ndarray) -> tuple[Trace, list[Any]]:
        own, entries = inputs.original(row).astype(np.float64), self._entries(inputs, row, np.flatnonzero(kept))
        lent = inputs.original(source).take(np.arange(own.shape[1]), 1, mode="wrap")
        for entry in entries:
            place = entry.get("channel", slice(None)), slice(*entry["span"])
            own[place] = lent[place]
        return Trace.of(own, inputs.units), entries

    @staticmethod
    def _entries(inputs: Inputs, row: int, kept: np.ndarray) -> list[dict[str, Any]]:
        described = {key: column.tolist() for key, column in inputs.describe(np.full(len(kept), row), kept).items()}
        return [dict(zip(described, values, strict=True)) for values in zip(*described.values(), strict=True)]

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        units = case.explanation.units
        assert isinstance(units, Windows)
        return when(units, *entry["span"]), units.channels[entry["channel"]] if "channel" in entry else ""

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        assert isinstance(units, Windows)
        runs: list[list[int]] = []
        for start, end in sorted(entry["span"] for entry in entries):
            if runs and start <= runs[-1][1]:
                runs[-1][1] = end
            else:
                runs.append([start, end])
        places = joined([when(units, *run) for run in runs]) if len(runs) <= _NAMED_RUNS else f"{len(runs)} places"
        return f"{super().in_words(entries, units)}, at {places}"

    def heat_map(
        self, inputs: Inputs, places: Sequence[int], values: Sequence[float], top: float = 1, *, signed: bool = False
    ) -> Markup:
        from tellwhy.reports.plots import heat_strip

        assert isinstance(inputs, SignalInputs)
        units = inputs.units
        cells = np.zeros(max(units.count, units.count_in(int(inputs.samples.max())), max(places, default=0) + 1))
        cells[np.asarray(places, np.intp)] = values
        lanes = np.pad(cells, (0, -len(cells) % units.lanes)).reshape(-1, units.lanes).T
        end, names = lanes.shape[1] * units.window / (units.rate or 1), units.channels if units.by_channel else ()
        return heat_strip(lanes, end, "seconds" if units.rate else "samples", names, top, signed)

    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], None]:
        assert isinstance(inputs, SignalInputs)
        return {"trace": self.trace(inputs, row)._asdict()}, None

    def marks(self, inputs: Inputs, row: int, kept: np.ndarray) -> list[Any]:
        """Start and end, and any channel."""
        return [[*entry["span"], entry.get("channel")] for entry in self._entries(inputs, row, kept)]


VIEW = SignalView()
