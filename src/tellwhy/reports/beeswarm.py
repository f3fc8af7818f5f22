"""A beeswarm for a page: a line for each column, with a dot for each row at its attribution."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tellwhy.reports.attributions import Attributions, as_numbers, sample_of

_MOST_DOTS = 800
_WIDTH, _HEIGHT = 1000, 30
"""Of the box that a line's paths are drawn in."""
_BINS = 120
_SHADES = 5


class Swarm(NamedTuple):
    paths: list[tuple[str, str]]
    """A shade, from 0 for the column's lowest values or "none" for categories and blanks, and its dots."""
    numeric: bool


class Beeswarm(NamedTuple):
    swarms: list[Swarm]
    ticks: list[tuple[float, float]]
    """A percentage of the width, and the effect there."""
    zero: float
    rows: int


def beeswarm_of(attributions: Attributions, chosen: list[int]) -> Beeswarm:
    """``chosen`` are the factors to draw."""
    rows = sample_of(attributions.explanation, _MOST_DOTS)
    effects, values = attributions.effects[rows][:, chosen], attributions.values(rows)[:, chosen]
    low, high = min(effects.min(), 0), max(effects.max(), 0)
    span = (high - low) or 1
    swarms = []
    for across, cells in zip((effects.T - low) / span, values.T, strict=True):
        dots = np.array(list(map("M{} {}h0".format, np.rint(_WIDTH * across).astype(int), _heights(across))))
        numbers = as_numbers(cells)
        shades = np.full(len(rows), -1) if numbers is None else _shades(numbers)
        paths = [(str(shade) if shade >= 0 else "none", "".join(dots[shades == shade])) for shade in np.unique(shades)]
        swarms.append(Swarm(paths, numbers is not None))
    step = next(size for size in np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(span / 4)) if span / size <= 4)
    ticks = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return Beeswarm(swarms, [(100 * (at - low) / span, at) for at in ticks.tolist()], -100 * low / span, len(rows))


def _heights(across: np.ndarray) -> list[int]:
    """Dots that fall together are stacked above and below the line in turn."""
    bins, order = np.rint(_BINS * across), np.random.default_rng(0).permutation(len(across))
    places = np.empty(len(across))
    places[order] = pd.Series(order).groupby(bins[order]).cumcount()
    offsets = np.ceil(places / 2) * np.where(places % 2, 1, -1)
    return np.rint(_HEIGHT / 2 + offsets * min(2.5, 0.38 * _HEIGHT / max(offsets.max(), 1))).astype(int).tolist()


def _shades(numbers: np.ndarray) -> np.ndarray:
    """By rank, so that a few extreme values do not take the whole range of colour. A blank gets -1."""
    ranks = pd.Series(numbers).rank()
    shares = ((ranks - ranks.min()) / ((ranks.max() - ranks.min()) or 1)).to_numpy()
    return np.where(np.isnan(shares), -1, np.nan_to_num(shares * _SHADES).clip(max=_SHADES - 1)).astype(int)
