"""Where on a grid a model's decisions come from: windows of each row, pasted into a row of another class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from tellwhy.modalities.patterns.base import USUAL, Finder, Pinned, Sample, best_cut, in_turn

LEAST_ROWS = 5
_PEAKS = 2
_PLACES_OF_A_CLASS = 3
_LARGEST_PLACE = 0.25
_MOST_REFERENCES = 3
_CONTRASTED = 32


class Peak(NamedTuple):
    """A window of one row that raises its class in another."""

    row: int
    gain: float
    centre: tuple[float, float]
    """In cells, down and across."""


def window_sides(grid: tuple[int, int], parts: int) -> np.ndarray:
    """In cells: about that part of each side."""
    return np.minimum(grid, np.maximum(8 // parts, np.rint(np.divide(grid, parts)))).astype(int)


def _windows(grid: tuple[int, int], sides: np.ndarray) -> np.ndarray:
    """[n, down, across] windows that overlap by half."""
    down, across = (
        np.unique([*range(0, cells - side, max(1, side // 2)), cells - side])[:, None] <= np.arange(cells)
        for cells, side in zip(grid, sides, strict=True)
    )
    down, across = (line & (line.cumsum(1) <= side) for line, side in zip((down, across), sides, strict=True))
    return (down[:, None, :, None] & across[None, :, None, :]).reshape(-1, *grid)


def references(sample: Sample, rows: np.ndarray, label: int, count: int) -> np.ndarray:
    """Rows of other classes to paste into: from the half that is nearer to ``label``, where a change shows best."""
    others = rows[sample.own.decided[rows] != label]
    nearest = others[np.argsort(-sample.own.levels[others, label], kind="stable")]
    return sample.dealt(nearest[: -(-len(others) // 2)], count)


class WindowSurvey:
    """As many of ``rows`` as ``calls`` allow, with the classes taken in turn."""

    def __init__(self, sample: Sample, rows: np.ndarray, calls: int) -> None:
        grid, decided = sample.masker.units.grid, sample.own.decided
        assert grid is not None
        self.sample, self.grid = sample, grid
        self._coarse, self._fine = (_windows(grid, window_sides(grid, parts)) for parts in (4, 8))
        self._within = np.einsum("cyx,fyx->cf", self._coarse * 1.0, self._fine * 1.0) == self._fine[0].sum()
        turn = np.empty(len(rows), int)
        for label in np.unique(decided[rows]):
            turn[decided[rows] == label] = np.arange((decided[rows] == label).sum())
        each = len(self._coarse) + _PEAKS * self._within.sum(1).max()
        self.rows = rows[np.argsort(turn, kind="stable")[: max(1, calls // each)]]
        self.coarse_peaks: list[Peak] = []
        self.fine_peaks: list[Peak] = []
        self.heat = np.stack([self._look(row, references(sample, rows, decided[row], 1)[0]) for row in self.rows])
        """[rows, down, across] the mean gain of the windows over each cell."""

    def _gains(self, row: int, host: int, windows: np.ndarray) -> np.ndarray:
        own, count = self.sample.own, len(windows)
        levels = self.sample.mixed(np.full(count, host), windows.reshape(count, -1), np.full(count, row)).levels
        return (levels - own.levels[host])[:, own.decided[row]]

    def _look(self, row: int, host: int) -> np.ndarray:
        gains = self._gains(row, host, self._coarse)
        left = gains.copy()
        for _ in range(_PEAKS):
            if left[best := int(left.argmax())] <= 0:
                break
            left[(self._coarse & self._coarse[best]).any((1, 2))] = 0
            self.coarse_peaks.append(Peak(row, gains[best], _centre(self._coarse[best])))
            if len(inside := self._fine[self._within[best]]):
                finer = self._gains(row, host, inside)
                self.fine_peaks.append(Peak(row, finer.max(), _centre(inside[finer.argmax()])))
        return np.tensordot(gains, self._coarse, 1) / self._coarse.sum(0)

    def regions(self, label: int) -> list[np.ndarray]:
        """[units] masks around the peaks of a class's mean gain, the highest first."""
        if not (ours := self.sample.own.decided[self.rows] == label).any():
            return []
        heat = self.heat[ours].mean(0)
        heat = heat - max(0, np.quantile(heat, 0.25))
        regions: list[np.ndarray] = []
        while len(regions) < _PLACES_OF_A_CLASS and (peak := heat.max()) > 0:
            parts = ndimage.label(heat >= max(peak / 2, np.quantile(heat, 1 - _LARGEST_PLACE)))[0]
            regions.append(region := parts == parts.flat[heat.argmax()])
            heat = np.where(ndimage.binary_dilation(region), 0, heat)
        return [region.ravel() for region in regions]


def _centre(window: np.ndarray) -> tuple[float, float]:
    down, across = np.argwhere(window).mean(0) + 0.5
    return down, across


def clearest_first(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """By the order that they come in and that of their [N] scores, together."""
    by_score = np.argsort(-scores[rows], kind="stable").argsort()
    return rows[np.argsort(by_score + np.arange(len(rows)), kind="stable")]


def extent(sample: Sample, row: int, units: np.ndarray) -> dict[str, list[int]]:
    """The ``box``, or the ``span``, around some of a row's units."""
    described = sample.masker.inputs.describe(np.full(units.sum(), row), np.flatnonzero(units))
    if "span" in described:
        return {"span": [int(described["span"].min()), int(described["span"].max())]}
    start, end = described["box"][:, :2].min(0), (described["box"][:, :2] + described["box"][:, 2:]).max(0)
    return {"box": [*start.tolist(), *(end - start).tolist()]}


@dataclass(eq=False)
class Place(Pinned):
    """A row shows it where its content there, pasted into a few fixed rows, raises the class beyond a line."""

    scores: np.ndarray

    @classmethod
    def at(cls, sample: Sample, rows: np.ndarray, units: np.ndarray, name: str, label: int, calls: int) -> "Place":
        """``rows`` lend the fixed rows, and set the line."""
        every = np.arange(len(sample.own.decided))
        hosts = references(sample, rows, label, int(np.clip(calls // len(every), 1, _MOST_REFERENCES)))
        scores = np.mean([sample.mixed(0 * every + host, units, every).levels[:, label] for host in hosts], 0)
        line, _ = best_cut(scores[rows].round(4), sample.own.decided[rows] == label, LEAST_ROWS)
        return cls(sample, "place", name, label, scores.round(4) > line, units, scores)

    @property
    def carriers(self) -> np.ndarray:
        """Where no row's content raises the class, reliance is tested with that of the class's own rows."""
        return self.shown if self.shown.any() else self.sample.own.decided == self.label

    @property
    def is_usual(self) -> bool:
        """Where about half of the rows show it: whether it stands out from its surroundings less than the rest do."""
        masker = self.sample.masker
        if abs(self.shown.mean() - 0.5) > USUAL - 0.5:
            return super().is_usual
        near = ndimage.binary_dilation(self.units.reshape(masker.units.grid or -1)).ravel()
        shown, others = (
            masker.inputs.unit_values(np.flatnonzero(side)[:_CONTRASTED])[:, near].std(1).mean()
            for side in (self.shown, ~self.shown)
        )
        return bool(shown < others)

    def examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        rows = clearest_first(rows, self.scores)
        return [{"row": row} | extent(self.sample, row, self.units) for row in rows.tolist()]


def find_places(finder: Finder, most: int, name: Callable[[np.ndarray], str]) -> tuple[WindowSurvey, list[Place]]:
    """A survey with two thirds of the finder's calls, and with the rest its best places. ``name`` says where one is."""
    sample, rows = finder.sample, finder.rows
    survey = WindowSurvey(sample, rows, 2 * finder.calls // 3)
    regions = in_turn([(units, label) for units in survey.regions(label)] for label in finder.classes)[:most]
    places = (
        Place.at(sample, rows, units, name(units), label, finder.calls // 3 // len(regions)) for units, label in regions
    )
    return survey, [replace(place, lettered=True) for place in places]
