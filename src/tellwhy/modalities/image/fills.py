"""Neutral fills: images that show no object, and stand in for the hidden part of one.

Each is made from the image's own numbers, so it is on the right scale whatever that is.
"""

from collections.abc import Callable

import numpy as np

from tellwhy.modalities.image.forms import FILL_SIDE, resized

MEAN_IMAGE = "the mean image"

Fill = Callable[[np.ndarray, tuple[int, int]], np.ndarray]
"""From [H, W, C] numbers and the grid."""


def _blur(patches: int) -> Fill:
    """It keeps one value for each square of so many patches a side, and at most what the usual grid would."""
    return lambda values, grid: resized(values, *np.clip(np.array(grid) // patches, 1, 16 // patches).tolist())


def _mean_colour(values: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    return values.mean((0, 1), keepdims=True)


def _noise(side: int, strength: float) -> Fill:
    """Around the mean colour, and varying as the image's own colours do, so that a grey image stays grey."""

    def fill(values: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
        mean = _mean_colour(values, grid)
        colours = (values - mean).reshape(-1, values.shape[2]).astype(np.float64)
        variances, axes = np.linalg.eigh(colours.T @ colours / len(colours))
        noise = np.random.default_rng(side).standard_normal((*np.minimum(values.shape[:2], side), len(axes)))
        made = mean + strength * noise @ (axes * np.sqrt(variances.clip(0))) @ axes.T
        return made.clip(values.min((0, 1)), values.max((0, 1)))

    return fill


FOR_CHECKS: dict[str, Fill] = {"blurred": _blur(5), "the mean colour": _mean_colour, "smooth noise": _noise(7, 0.7)}
FOR_SEARCH: dict[str, Fill] = {"a colour wash": _noise(3, 1), "a light blur": _blur(3), "noise": _noise(FILL_SIDE, 0.5)}
