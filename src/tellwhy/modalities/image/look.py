"""What the training images look like, roughly, so that very different ones can be noticed."""

from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator

from tellwhy.data.images.pixels import as_float
from tellwhy.modalities.image.grid import resample

_SIDE = 8
_FEWEST_FOR_A_PATTERN = 16


def thumbnails(pixels: np.ndarray) -> np.ndarray:
    """[B, H, W, C] pixels to [B, 64] brightnesses."""
    return as_float(resample(pixels, (_SIDE, _SIDE))).mean(axis=3, dtype=np.float64).reshape(len(pixels), -1)


def _likeness(small: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Each thumbnail's correlation with the pattern."""
    small, pattern = small - small.mean(axis=1, keepdims=True), pattern - pattern.mean()
    return small @ pattern / (np.linalg.norm(small, axis=1) * np.linalg.norm(pattern) + 1e-12)


class Look(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    brightness: tuple[float, float]
    """The least and the greatest mean of a thumbnail."""
    contrast: tuple[float, float]
    """The same for its standard deviation."""
    pattern: tuple[float, ...] = ()
    """The mean thumbnail, where nearly all resemble it. An inverted X-ray is as bright as before, but opposes this."""

    @field_validator("pattern")
    @classmethod
    def _whole(cls, pattern: tuple[float, ...]) -> tuple[float, ...]:
        if len(pattern) not in (0, _SIDE**2):
            raise ValueError(f"a pattern has {_SIDE**2} values")
        return pattern

    @classmethod
    def of(cls, small: np.ndarray) -> Self:
        """From the training images' ``thumbnails``."""
        means, spreads, pattern = small.mean(axis=1), small.std(axis=1), small.mean(axis=0)
        shared = len(small) >= _FEWEST_FOR_A_PATTERN and np.quantile(_likeness(small, pattern), 0.05) > 0
        return cls(
            brightness=(means.min(), means.max()),
            contrast=(spreads.min(), spreads.max()),
            pattern=tuple(pattern.round(6)) if shared else (),
        )

    def oddities(self, small: np.ndarray) -> dict[str, np.ndarray]:
        """For each way of being far from the training images, [n] whether a thumbnail is."""
        means, spreads = small.mean(axis=1), small.std(axis=1)
        low, high = self.brightness
        margin = max(high - low, 0.25)
        odd = {
            "are far brighter than": means > high + margin,
            "are far darker than": means < low - margin,
            "have far less contrast than": spreads < self.contrast[0] / 4,
            "have far more contrast than": spreads > self.contrast[1] * 4 + 1e-3,
        }
        if self.pattern:
            odd = {"look like negatives of": _likeness(small, np.array(self.pattern)) < -0.5, **odd}
        return odd
