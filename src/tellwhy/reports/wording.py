"""Figures in words, the same on a page and in a terminal."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tellwhy.data.tables.cells import spelling

ABSENT = "–"
_ROUNDING, _MOST_FURTHER_DIGITS = 1e-9, 4
SIGNS = {"pass": "✓", "fail": "✕", "inconclusive": "?"}


class Score(NamedTuple):
    key: str
    name: str
    style: str = ".3f"
    meaning: str = ""


SCORES = {
    score.key: score
    for score in (
        Score(
            "auroc", "AUROC", meaning="how often a row of a class outranks one that is not: 0.5 by chance, 1 at best"
        ),
        Score("accuracy", "Accuracy", ".1%"),
        Score("r2", "R²", meaning="the share of the variance that is predicted: 0 for the mean, 1 at best"),
        Score("rmse", "RMSE", "auto", "the typical error, in the target's own units"),
        Score("map", "MAP", meaning="the mean precision at each relevant answer: 1 at best"),
        Score("mrr", "MRR", meaning="the mean of one over the rank of the first relevant answer"),
        Score("p@1", "P@1"),
        Score("p@5", "P@5"),
        Score("average_precision", "Average precision"),
        Score("log_loss", "Log loss"),
        Score("calibration", "Calibration error"),
    )
}


def number(value: float | None, style: str = ".3f") -> str:
    """``style`` is a format such as ``.1%`` or ``+.3f``, or ``auto`` for a quantity that may be of any size."""
    if value is None or not math.isfinite(value):
        return ABSENT
    sign = "+" if style.startswith("+") else ""
    if (style := style.removeprefix(sign)) == "auto":
        style = ",.0f" if 999.5 <= abs(value) < 1e15 else ".4g"
    keeps_minus = sign and value < -_ROUNDING  # Otherwise a small negative number would get a plus.
    text = format(float(value), f"{sign}{'' if keeps_minus else 'z'}{style}")
    return "−" + text[1:] if text.startswith("-") else text


def telling_apart(style: str, line: float | None, *values: float | None) -> str:
    """``style``, with as many more decimals as it takes for no value to be rounded onto a line that it is not on."""
    if line is None or not (parts := re.fullmatch(r"(.*\.)(\d+)([f%])", style)):
        return style
    apart = [value for value in values if value is not None and abs(value - line) > _ROUNDING]
    for digits in range(int(parts[2]), int(parts[2]) + _MOST_FURTHER_DIGITS + 1):
        plain = f"z.{digits}{parts[3]}"
        if all(format(value, plain) != format(line, plain) for value in apart):
            break
    return f"{parts[1]}{digits}{parts[3]}"


def style_of(figure: Mapping[str, Any], style: str, line: float | None = None) -> str:
    """For a figure that is judged against a ``line``. A signed one is judged against zero."""
    line = 0 if line is None and style.startswith("+") else line
    return telling_apart(style, line, *(figure.get(key) for key in ("value", "low", "high")))


def chance(probability: float) -> str:
    """A probability is never rounded to certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def share(value: float) -> str:
    """Of checks. It is rounded down, so that a figure which misses a line never seems to meet it."""
    return f"{math.floor(100 * value + 1e-9)}%"


def readable(cell: Any, digits: int = 4) -> str:
    """Whole numbers keep every digit, and others are rounded."""
    if cell is None or isinstance(cell, str):
        return "blank" if cell is None else cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and abs(cell) < 10**digits:
        return f"{cell:.{digits}g}"
    return f"{cell:,.0f}" if abs(cell) >= 10_000 else f"{cell:.0f}"


def in_a_list(cell: Any, digits: int = 4) -> str:
    """A category that could be read as two is quoted."""
    text = readable(cell, digits)
    return f"“{text}”" if isinstance(cell, str) and re.search(r",| (n?or|and) ", text) else text


def range_in_words(low: Any, high: Any, is_date: bool) -> str | None:
    more, less = ("later", "earlier") if is_date else ("more", "less")
    if low is None or high is None:
        return (
            None
            if low is high
            else f"{readable(high, 8)} or {less}"
            if low is None
            else f"{readable(low, 8)} or {more}"
        )
    return None if low == high else f"between {readable(low, 8)} and {readable(high, 8)}"


def asks_about_another_class(record: Mapping[str, Any]) -> bool:
    return "effects_on" in record and record["effects_on"] != spelling(record["prediction"])


def aim_of(record: Mapping[str, Any]) -> str:
    """What the evidence must be enough for."""
    if "versus" in record:
        return "that preference"
    return "that class" if asks_about_another_class(record) else "this answer"


def staying(record: Mapping[str, Any]) -> str:
    """Completes "the prediction ..."."""
    if "versus" in record:
        return f"puts {record['effects_on']} above {record['versus']}"
    if "bounds" not in record:
        return f"is {record['effects_on']}" if asks_about_another_class(record) else "stays the same"
    low, high = record["bounds"]
    if low is None or high is None:
        return f"stays {'below' if low is None else 'above'} {only_bound(record)}"
    return f"stays within {number(record['tolerance'], 'auto')}"


def only_bound(record: Mapping[str, Any]) -> str:
    """Of a value that may move one way. It is rounded outwards, so that what is said of it stays true."""
    low, high = record["bounds"]
    if "decision" in record or not record.get("tolerance"):
        return number(high if low is None else low, "auto")
    step = 10.0 ** (math.floor(math.log10(record["tolerance"])) - 1)
    return readable((math.ceil(high / step) if low is None else math.floor(low / step)) * step, 8)


def joined(parts: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def ends(figure: Mapping[str, Any], style: str = ".3f") -> str:
    """The interval alone, or nothing where there is none."""
    low, high = figure.get("low"), figure.get("high")
    return "" if low is None or high is None else f"{number(low, style)} to {number(high, style)}"


def estimate(figure: Mapping[str, Any] | None, style: str = ".3f", line: float | None = None) -> str:
    """For a sentence: ``0.912 (0.901 to 0.923)``."""
    if not figure or figure.get("value") is None:
        return ABSENT
    reach = ends(figure, style := style_of(figure, style, line))
    return number(figure["value"], style) + (f" ({reach})" if reach else "")


def value_of(figure: Mapping[str, Any] | None, style: str) -> str:
    return number((figure or {}).get("value"), style)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def whole_words(text: str, most: int, *, last: bool = False) -> str:
    """Up to ``most`` characters from the start, or the ``last`` ones. A word is cut only if there is no other."""
    if len(text) <= most:
        return text
    if last:
        return whole_words(text[-most - 1 :][::-1], most)[::-1]
    return text[: max(text.rfind(space, 0, most + 1) for space in " \n\t") + 1 or most].removesuffix(" ")[:most]


_BESIDE_HEADLINE = {"auroc": "accuracy", "accuracy": "auroc", "r2": "rmse", "map": "mrr"}


def leading_scores(headline: str) -> tuple[Score, Score]:
    return SCORES[headline], SCORES[_BESIDE_HEADLINE[headline]]
