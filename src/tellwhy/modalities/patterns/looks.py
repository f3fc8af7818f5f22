"""Looks that recur wherever they lie. Each is a template of fine detail, matched by correlation at every offset.

A template starts as a window that moved the model, or that stands out. Averaging its best matches then washes out
whatever lay behind it.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import fft, ndimage

from tellwhy.core import cut
from tellwhy.modalities.patterns.base import Roaming, Sample, best_cut, best_split, in_turn
from tellwhy.modalities.patterns.places import LEAST_ROWS, Peak, clearest_first, extent

_SEEDS, _STRIKING_SEEDS = 96, 32
_KEPT = 24, 12, 6
"""Templates after each round of averaging."""
_MOST_AVERAGED = 40
_SAME_ROWS = 0.6
_UNUSUAL = 3
"""In standard deviations."""
_FAINTEST = 0.15
"""The share of a template's greatest energy from which a pixel counts as part of the look."""
_CLEAN_SPLIT = 0.8
"""The share of the match scores' variance that one line must explain in a mark. In normal scores it explains 0.64."""
_SCORES_AT_ONCE = 1 << 22


@dataclass(eq=False)
class Look(Roaming):
    scores: np.ndarray
    clearest: np.ndarray
    """[N, units] its best match alone."""

    @cached_property
    def is_mark(self) -> bool:
        return best_split(self.scores, LEAST_ROWS) >= _CLEAN_SPLIT

    def examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        rows = clearest_first(rows, self.scores)
        return [{"row": row} | extent(self.sample, row, self.clearest[row]) for row in rows.tolist()]


class Template(NamedTuple):
    label: int
    around: np.ndarray
    """[C, 3h, 3w] detail. The template itself is the middle ninth."""
    sources: np.ndarray
    """The rows of which it is the mean."""


class Matcher:
    """``values`` are [N, C, H, W], with a whole number of pixels to a cell. ``sides`` are a template's, in cells."""

    def __init__(self, sample: Sample, rows: np.ndarray, values: np.ndarray, sides: np.ndarray) -> None:
        grid = sample.masker.units.grid
        assert grid is not None
        self.sample, self.rows, self.cell = sample, rows, np.array(values.shape[2:]) // grid
        self.size: tuple[int, int] = tuple((sides * self.cell).tolist())
        self.detail = values - ndimage.gaussian_filter(values, (0, 0, *np.divide(self.size, 8)))
        self._padded = [
            fft.next_fast_len(side + 2 * size, real=True)
            for side, size in zip(values.shape[2:], self.size, strict=True)
        ]
        self._spectra, self._energy = (
            fft.rfft2(part, self._padded, workers=-1)
            for part in (self.detail, np.square(self.detail).sum(1, keepdims=True))
        )
        self._middle = np.zeros((3 * self.size[0], 3 * self.size[1]), np.float32)
        self._middle[self.size[0] : 2 * self.size[0], self.size[1] : 2 * self.size[1]] = 1
        self._middle_lengths = self._lengths(self._middle)

    def _around(self, row: int, centre: Any) -> np.ndarray:
        (height, width), (y, x) = self.size, map(int, centre)
        padded = np.pad(self.detail[row], ((0, 0), (2 * height, 2 * height), (2 * width, 2 * width)))
        y, x = y + 2 * height - 3 * height // 2, x + 2 * width - 3 * width // 2
        return padded[:, y : y + 3 * height, x : x + 3 * width]

    def _correlated(self, spectra: np.ndarray, filters: np.ndarray) -> np.ndarray:
        """[rows, filters, H, W] with each [C, 3h, 3w] filter centred on each pixel, and zeros beyond the edge."""
        (height, width), (down, across) = filters.shape[2:], self._padded
        filters = np.pad(filters, ((0, 0), (0, 0), (0, down - height), (0, across - width)))
        theirs = fft.rfft2(np.roll(filters, (-(height // 2), -(width // 2)), (2, 3))).conj()
        products = reduce(np.add, (spectra[:, at, None] * theirs[:, at] for at in range(filters.shape[1])))
        return fft.irfft2(products, self._padded, workers=-1)[..., : self.detail.shape[2], : self.detail.shape[3]]

    def _lengths(self, window: np.ndarray) -> np.ndarray:
        """[N, 1, H, W] of the detail in the window about each pixel; and more, so that what is flat matches nothing."""
        energy = self._correlated(self._energy, window[None, None]).clip(0)
        return np.sqrt(energy + np.median(energy[self.rows, :, ::4, ::4]) + 1e-6)

    def _scores(self, filters: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        filters = filters / np.sqrt(np.square(filters).sum((1, 2, 3), keepdims=True)).clip(1e-12)
        return self._correlated(self._spectra[rows], filters) / lengths[rows]

    def _best(self, templates: list[Template], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[templates, rows] each best match's score, and [templates, rows, 2] its centre."""
        filters = np.stack([one.around for one in templates]) * self._middle
        runs = cut(rows, max(1, _SCORES_AT_ONCE // (len(filters) * self.detail[0, 0].size)), None)
        maps = (self._scores(filters, run, self._middle_lengths).reshape(len(run), len(filters), -1) for run in runs)
        best = [(some.max(2), some.argmax(2)) for some in maps]
        scores, places = (np.concatenate(parts).T for parts in zip(*best, strict=True))
        return scores, np.stack(np.divmod(places, self.detail.shape[3]), -1)

    def _refined(self, templates: list[Template], most: int) -> list[Template]:
        """The templates that best part their class from the rest, each averaged anew over its matches."""
        decided, found = self.sample.own.decided[self.rows], []
        for one, scores, centres in zip(templates, *self._best(templates, self.rows), strict=True):
            fair = ~np.isin(self.rows, one.sources) | (len(one.sources) > 1)  # A seed matches itself, however odd.
            line, quality = best_cut(scores[fair], decided[fair] == one.label, LEAST_ROWS)
            order = np.argsort(-scores, kind="stable")
            if len(matched := order[(scores[order] > line) & (decided[order] == one.label)]) > 1:
                found.append(
                    (
                        quality,
                        one.label,
                        set(matched.tolist()),
                        matched[: min(_MOST_AVERAGED, 8 * len(one.sources))],
                        centres,
                    )
                )
        kept: list[tuple[int, set[int], Template]] = []
        for _, label, rows, best, centres in sorted(found, key=lambda one: -one[0]):
            if len(kept) < most and all(len(rows & other) < _SAME_ROWS * len(rows | other) for _, other, _ in kept):
                kept.append((label, rows, self._mean(label, self.rows[best], centres[best])))
        return [template for *_, template in kept]

    def _mean(self, label: int, rows: np.ndarray, centres: np.ndarray) -> Template:
        """Moved by up to half its size, onto where the matches have most in common."""
        mean = np.stack(list(map(self._around, rows, centres))).mean(0)
        energy, size = ndimage.uniform_filter(np.square(mean).sum(0), self.size), np.array(self.size)
        near = energy[size[0] : 2 * size[0], size[1] : 2 * size[1]]
        move = np.array(np.unravel_index(near.argmax(), near.shape)) - size // 2
        centres = (centres + move).clip(0, np.array(self.detail.shape[2:]) - 1)
        return Template(label, np.stack(list(map(self._around, rows, centres))).mean(0), rows)

    def _support(self, template: Template) -> np.ndarray:
        """[3h, 3w] the pixels that belong to the look, which may be fewer than the template's, or more."""
        height, width = self.size
        energy = ndimage.gaussian_filter(np.square(template.around).sum(0), np.divide(self.size, 12))
        middle = np.s_[height : 2 * height, width : 2 * width]
        parts = ndimage.label(energy >= _FAINTEST * energy[middle].max())[0]
        return np.isin(parts, parts[middle][parts[middle] > 0])

    def _cells(self, hits: np.ndarray, support: np.ndarray) -> np.ndarray:
        """[n, units] those that the support touches, when it is centred on any of the [n, H, W] ``hits``."""
        spectra = fft.rfft2(hits[:, None].astype(np.float32), self._padded)
        turned = np.roll(support[::-1, ::-1].astype(np.float32), [1 - side % 2 for side in support.shape], (0, 1))
        covered = self._correlated(spectra, turned[None, None])
        cells = covered.reshape(len(hits), -1, self.cell[0], covered.shape[3] // self.cell[1], self.cell[1])
        return cells.max((2, 4)).reshape(len(hits), -1) > 0.5

    def _look(self, template: Template) -> Look:
        sample, every = self.sample, np.arange(len(self.detail))
        support = self._support(template)
        window = ndimage.binary_dilation(support, iterations=-(-max(self.size) // 8)).astype(np.float32)
        maps = self._scores((template.around * window)[None], every, self._lengths(window))[:, 0]
        scores = maps.max((1, 2))
        ours, known = sample.own.decided[self.rows] == template.label, scores[self.rows]
        # A faint copy scores far below the clear ones, and yet far above what the other classes' rows do.
        usual = np.median(known[~ours])
        line = min(
            best_cut(known, ours, LEAST_ROWS)[0],
            usual + _UNUSUAL * np.quantile(np.abs(known[~ours] - usual), 0.68) + 1e-4,
        )
        shown = scores > line
        masks, clearest = np.zeros((2, len(every), sample.masker.units.count or 0), bool)
        if shown.any():
            found = maps[shown]
            best = np.arange(found[0].size) == found.reshape(len(found), -1).argmax(1)[:, None]
            masks[shown], clearest[shown] = (
                self._cells(found > line, support),
                self._cells(best.reshape(found.shape), support),
            )
        return Look(sample, "look", "wherever it lies", template.label, shown, masks, scores, clearest, lettered=True)

    def _striking(self) -> list[Template]:
        """The windows with most detail for their place. A weak shortcut is seldom what moves the model most."""
        lengths = self._middle_lengths[self.rows, 0]
        excess = (lengths / np.median(lengths, 0)).reshape(len(lengths), -1)
        decided, ranked = self.sample.own.decided[self.rows], np.argsort(-excess.max(1), kind="stable")
        chosen = in_turn(ranked[decided[ranked] == label].tolist() for label in np.unique(decided))[:_STRIKING_SEEDS]
        centres = (divmod(excess[at].argmax(), lengths.shape[2]) for at in chosen)
        return [
            Template(int(decided[at]), self._around(self.rows[at], centre), self.rows[[at]])
            for at, centre in zip(chosen, centres, strict=True)
        ]

    def looks(self, peaks: list[Peak]) -> list[Look]:
        decided, ranked = self.sample.own.decided, sorted(peaks, key=lambda peak: -peak.gain)
        seeds = in_turn([one for one in ranked if decided[one.row] == label] for label in np.unique(decided))[:_SEEDS]
        templates = [
            Template(int(decided[row]), self._around(row, self.cell * centre), np.array([row]))
            for row, _, centre in seeds
        ] + self._striking()
        for most in _KEPT:
            templates = self._refined(templates, most) if templates else []
        return list(map(self._look, templates))
