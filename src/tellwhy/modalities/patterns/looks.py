"""Looks that recur wherever they lie. Each is a template of fine detail, matched by correlation at every offset.

A template starts as a window that moved the teacher. Averaging its best matches then washes out whatever lay behind it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from tellwhy.modalities.patterns.base import Roaming, Sample, best_cut, in_turn
from tellwhy.modalities.patterns.places import LEAST_ROWS, Peak, extent

_SEEDS = 96
_KEPT = 24, 12, 6
"""Templates after each round of averaging."""
_MOST_AVERAGED = 40
_SAME_ROWS = 0.6
_UNUSUAL = 3
"""In standard deviations."""
_FAINTEST = 0.15
"""The share of a template's greatest energy from which a pixel counts as part of the look."""
_SCORES_AT_ONCE = 1 << 20


@dataclass(eq=False)
class Look(Roaming):
    scores: np.ndarray
    clearest: np.ndarray
    """[N, units] its best match alone."""

    def examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        rows = rows[np.argsort(-self.scores[rows], kind="stable")]
        return [{"row": row} | extent(self.sample, row, self.clearest[row]) for row in rows.tolist()]


class Template(NamedTuple):
    label: int
    around: Tensor
    """[C, 3h, 3w] detail. The template itself is the middle ninth."""
    sources: np.ndarray
    """The rows of which it is the mean."""


class Matcher:
    """``values`` are [N, C, H, W], with a whole number of pixels to a cell. ``sides`` are a template's, in cells."""

    def __init__(self, sample: Sample, rows: np.ndarray, values: np.ndarray, sides: np.ndarray) -> None:
        grid = sample.fills.units.grid
        assert grid is not None
        self.sample, self.rows, self.cell = sample, rows, np.array(values.shape[2:]) // grid
        self.size: tuple[int, int] = tuple((sides * self.cell).tolist())
        self.detail = torch.from_numpy(values - ndimage.gaussian_filter(values, (0, 0, *np.divide(self.size, 8))))
        # A match may hang over the edge by half. Position (y, x) is then the match that is centred on that pixel.
        height, width = self.size
        padded = functional.pad(self.detail, (width // 2, -(-width // 2), height // 2, -(-height // 2)))
        self._spectra, self._padded = torch.fft.rfft2(padded), padded.shape[2:]
        energy = ndimage.uniform_filter(self.detail.square().sum(1, keepdim=True).numpy(), (1, 1, *self.size))
        self._lengths = torch.from_numpy(energy.clip(0) + np.median(energy[rows]) + 1e-8).mul(height * width).sqrt()

    def _around(self, row: int, centre: Any) -> Tensor:
        (height, width), (y, x) = self.size, map(int, centre)
        padded = functional.pad(self.detail[row], (2 * width, 2 * width, 2 * height, 2 * height))
        y, x = y + height - height // 2, x + width - width // 2
        return padded[:, y : y + 3 * height, x : x + 3 * width]

    def _scores(self, templates: list[Template], rows: np.ndarray) -> Tensor:
        """[rows, templates, H, W] correlations, damped where the row is flat."""
        height, width = self.size
        filters = torch.stack([one.around[:, height : 2 * height, width : 2 * width] for one in templates])
        spectra = torch.fft.rfft2(functional.normalize(filters.flatten(1)).view_as(filters), self._padded).conj()
        products = sum(self._spectra[rows, at, None] * spectra[:, at] for at in range(filters.shape[1]))
        return torch.fft.irfft2(products, self._padded)[..., :-height, :-width] / self._lengths[rows]

    def _best(self, templates: list[Template], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[templates, rows] each best match's score, and [templates, rows, 2] its centre."""
        runs = np.array_split(
            rows, min(len(rows), -(-len(rows) * len(templates) * self.detail[0, 0].numel() // _SCORES_AT_ONCE))
        )
        best = [self._scores(templates, run).flatten(2).max(2) for run in runs]
        scores, places = (torch.cat(parts).T.numpy() for parts in zip(*best, strict=True))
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
        mean = torch.stack(list(map(self._around, rows, centres))).mean(0)
        energy, size = ndimage.uniform_filter(mean.square().sum(0).numpy(), self.size), np.array(self.size)
        near = energy[size[0] : 2 * size[0], size[1] : 2 * size[1]]
        move = np.array(np.unravel_index(near.argmax(), near.shape)) - size // 2
        centres = (centres + move).clip(0, np.array(self.detail.shape[2:]) - 1)
        return Template(label, torch.stack(list(map(self._around, rows, centres))).mean(0), rows)

    def _support(self, template: Template) -> np.ndarray:
        """[3h, 3w] the pixels that belong to the look, which may be fewer than the template's, or more."""
        height, width = self.size
        energy = ndimage.gaussian_filter(template.around.square().sum(0).numpy(), np.divide(self.size, 12))
        middle = np.s_[height : 2 * height, width : 2 * width]
        parts = ndimage.label(energy >= _FAINTEST * energy[middle].max())[0]
        return np.isin(parts, parts[middle][parts[middle] > 0])

    def _cells(self, hits: Tensor, support: np.ndarray) -> np.ndarray:
        """[n, units] those that the support touches, when it is centred on any of the [n, H, W] ``hits``."""
        from scipy.signal import fftconvolve

        (top, left), (height, width) = np.array(self.size) + np.array(self.size) // 2, hits.shape[1:]
        covered = fftconvolve(hits.float().numpy(), support[None].astype(np.float32), axes=(1, 2))
        covered = torch.from_numpy(covered[:, top : top + height, left : left + width].copy())
        return functional.max_pool2d(covered, self.cell.tolist()).flatten(1).numpy() > 0.5

    def _look(self, template: Template) -> Look:
        sample, every = self.sample, np.arange(len(self.detail))
        maps = torch.cat([self._scores([template], run)[:, 0] for run in np.array_split(every, -(-len(every) // 64))])
        scores = maps.amax((1, 2)).numpy()
        ours, known = sample.own.decided[self.rows] == template.label, scores[self.rows]
        # A faint copy scores far below the clear ones, and yet far above what the other classes' rows do.
        usual = np.median(known[~ours])
        line = min(
            best_cut(known, ours, LEAST_ROWS)[0],
            usual + _UNUSUAL * np.quantile(np.abs(known[~ours] - usual), 0.68) + 1e-4,
        )
        shown, support = scores > line, self._support(template)
        masks, clearest = np.zeros((2, len(every), sample.fills.units.count or 0), bool)
        if shown.any():
            found = maps[torch.from_numpy(shown)]
            best = functional.one_hot(found.flatten(1).argmax(1), found[0].numel()).view_as(found)
            masks[shown], clearest[shown] = self._cells(found > line, support), self._cells(best, support)
        return Look(sample, "look", "anywhere", template.label, shown, masks, scores, clearest, lettered=True)

    def looks(self, peaks: list[Peak]) -> list[Look]:
        decided, ranked = self.sample.own.decided, sorted(peaks, key=lambda peak: -peak.gain)
        seeds = in_turn([one for one in ranked if decided[one.row] == label] for label in np.unique(decided))[:_SEEDS]
        templates = [
            Template(int(decided[row]), self._around(row, self.cell * centre), np.array([row]))
            for row, _, centre in seeds
        ]
        for most in _KEPT:
            templates = self._refined(templates, most) if templates else []
        return list(map(self._look, templates))
