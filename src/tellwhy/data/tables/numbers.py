"""Numbers as people write them. A cell can be parsed in two ways: with a decimal point, or a decimal comma."""

import math
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SIGN = r"(?:US|CA|AU|NZ|HK|[ACR])?\$|[€£¥₹₩₽₺₪₫₴฿¢%]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr\.?|zł|Kč"
_DRESSED = re.compile(
    rf"([-+]?) ?({_SIGN})? ?([-+]?)([0-9.,](?:[0-9.,' ]*[0-9.])?(?:[eE][-+]?[0-9]+)?) ?({_SIGN})?(-?)"
)
_BRACKETED = re.compile(rf"({_SIGN})? ?\( ?([^-+].*?) ?\) ?({_SIGN})?")
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "’": "'", "\0": None})
_LONGEST = 400


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    groups = rf"[1-9][0-9]{{0,2}}([{thousands}' ])[0-9]{{3}}(?:\1[0-9]{{3}})*"
    lakhs = rf"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}" if thousands == "," else groups
    tail = "*" if decimal == "." else "+"
    return re.compile(
        rf"(?:(?:{groups}|{lakhs}|[0-9]+)(?:[{decimal}][0-9]{tail})?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )


_POINT, _COMMA = _grammar(".", ","), _grammar(",", ".")
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ",' "), str.maketrans(",", ".", ".' ")


def read_number(text: str) -> tuple[float, float, str]:
    """A cell's value with a decimal point and with a decimal comma (NaN if it has none), and its currency or % sign."""
    nothing = math.nan, math.nan, ""
    if len(text) > _LONGEST:
        return nothing
    if not text.isascii() or "\0" in text:
        # Only digits and spaces are normalised in full: 10² must not become 102.
        plain = (
            str(unicodedata.decimal(c)) if c.isdecimal() else c if c.isnumeric() else unicodedata.normalize("NFKC", c)
            for c in text.translate(_TYPOGRAPHY)
        )
        text = "".join(plain)
    text = text.strip()
    if text.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf, math.inf, ""
    if "(" in text and (bracketed := _BRACKETED.fullmatch(text)):
        text = "-" + "".join(bracketed.groups(""))
    if not (match := _DRESSED.fullmatch(text)):
        return nothing
    before, prefix, inner, digits, suffix, after = match.groups("")
    if len(before + inner + after) > 1 or (prefix and suffix):
        return nothing
    sign = -1.0 if before + inner + after == "-" else 1.0
    point = float(digits.translate(_FROM_POINT)) if _POINT.fullmatch(digits) else math.nan
    comma = float(digits.translate(_FROM_COMMA)) if _COMMA.fullmatch(digits) else math.nan
    return sign * point, sign * comma, prefix or suffix


def read_plain_numbers(texts: pa.Array) -> np.ndarray:
    """[n, 2] values of the cells that are plain numbers, parsed all at once. The others are NaN."""

    def where(pattern: str, cells: pa.Array) -> np.ndarray:
        chosen = pc.if_else(pc.match_substring_regex(texts, pattern), cells, pa.scalar(None, cells.type))
        return chosen.cast(pa.float64()).to_numpy(zero_copy_only=False)

    point = where(r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$", texts)
    comma = where(r"^-?([0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})([eE][-+]?[0-9]{1,2})?$", pc.replace_substring(texts, ".", ""))
    return np.stack([point, comma], axis=1)
