"""Figures and verdicts in words, the same on a page and in a terminal."""

import math
from collections.abc import Mapping
from typing import Any

ABSENT = "–"
SIGNS = {"pass": "✓", "fail": "✕", "inconclusive": "?"}


def number(value: float | None, style: str = ".3f") -> str:
    """``style`` is a format such as ``.1%`` or ``+.3f``. A value that rounds to zero has no minus sign."""
    if value is None or not math.isfinite(value):
        return ABSENT
    sign = "+" if style.startswith("+") else ""
    text = format(float(value), f"{sign}z{style.removeprefix(sign)}")
    return "−" + text[1:] if text.startswith("-") else text


def ends(figure: Mapping[str, Any], style: str = ".3f") -> str:
    """The interval alone, or nothing where there is none."""
    low, high = figure.get("low"), figure.get("high")
    return "" if low is None or high is None else f"{number(low, style)} to {number(high, style)}"


def estimate(figure: Mapping[str, Any] | None, style: str = ".3f") -> str:
    """For a sentence: ``0.912 (0.901 to 0.923)``."""
    if not figure or figure.get("value") is None:
        return ABSENT
    reach = ends(figure, style)
    return number(figure["value"], style) + (f" ({reach})" if reach else "")
