"""Dates as seconds since 1970 in UTC. A cell can be parsed in two ways: month first, and day first."""

import datetime
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:size]: n for n, name in enumerate(_MONTHS.split(), 1) for size in (3, 9)} | {"sept": 9}
_EPOCH = datetime.datetime(1970, 1, 1)

_CLOCK = re.compile(
    r"(?:t|,? |, ?| at )(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)? ?"
    r"(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_FIRST = re.compile(r"(\d{4})(?:([-/.])(\d\d?)\2(\d\d?)|年(\d\d?)月(\d\d?)日|(\d\d)(\d\d)|[-/](\d\d))")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_DAY_NAME = re.compile(r"(\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?([a-z]{3,9})\.?,?[-/ ]?(\d{4}|\d\d)")
_NAME_DAY = re.compile(r"([a-z]{3,9})\.?[-/ ](?:(\d\d?)(?:st|nd|rd|th)?(?:, ?|[-/ ]))?(\d{4})")


def seconds(moment: datetime.date) -> float:
    """A moment with no time zone is taken as UTC, so that the result does not depend on the machine."""
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime(moment.year, moment.month, moment.day)
    offset = moment.utcoffset() or datetime.timedelta()
    return (moment.replace(tzinfo=None) - _EPOCH - offset).total_seconds()


def _day(year: str, month: str | int, day: str) -> float:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return seconds(datetime.date(century + int(year), int(month), int(day)))
    except ValueError:
        return math.nan


def _time_of_day(clock: re.Match[str]) -> float:
    hours, minutes, second = int(clock[1]), int(clock[2]), float((clock[3] or "0").replace(",", "."))
    if hours > (12 if clock[4] else 24) or minutes > 59 or second >= 61:
        return math.nan
    if clock[4]:
        hours = hours % 12 + 12 * (clock[4] == "p")
    zone = (int(clock[6] or 0) * 60 + int(clock[7] or 0)) * (-1 if clock[5] == "-" else 1)
    return (hours * 60 + minutes - zone) * 60 + second


def read_date(text: str) -> tuple[float, float, str]:
    """A cell's value with the month first and with the day first (NaN if it has none), and "." if it has dots."""
    if not 6 <= len(text) <= 60:
        return math.nan, math.nan, ""
    text, time = _WEEKDAY.sub("", " ".join(text.lower().split())), 0.0
    if clock := _CLOCK.search(text):
        text, time = text[: clock.start()], _time_of_day(clock)
    value = math.nan
    if match := _YEAR_FIRST.fullmatch(text):
        month, day, *_ = (*filter(None, match.groups()[2:]), "1")
        value = _day(match[1], month, day)
    elif match := _YEAR_LAST.fullmatch(text):
        one, mark, two, year = match.groups()
        if mark == "/" or len(year) == 4 or len(text) == 8:  # 1.2.10 is a version.
            return _day(year, one, two) + time, _day(year, two, one) + time, "." * (mark == ".")
    elif match := _DAY_NAME.fullmatch(text):
        value = _day(match[3], _MONTH.get(match[2], 0), match[1])
    elif match := _NAME_DAY.fullmatch(text):
        value = _day(match[3], _MONTH.get(match[1], 0), match[2] or "1")
    return value + time, value + time, ""


def read_iso_dates(texts: pa.Array) -> np.ndarray:
    """[n, 2] values of the cells that are in ISO form, parsed all at once. The others are NaN."""
    plain = pc.match_substring_regex(texts, r"^[1-9]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?Z?)?$")
    try:
        micro = pc.if_else(plain, pc.ascii_rtrim(texts, "Z"), pa.scalar(None, texts.type)).cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # A day that does not exist. Reading cell by cell will find it.
        return np.full((len(texts), 2), np.nan)
    values = micro.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    return np.stack([values, values], axis=1)


def moments(values: np.ndarray) -> np.ndarray:
    """Seconds to datetime64, with NaT for NaN."""
    known = ~np.isnan(values)
    micro = np.round(np.where(known, values, 0) * 1e6).astype(np.int64)
    return np.where(known, micro.astype("datetime64[us]"), np.datetime64("NaT", "us"))


def iso(values: np.ndarray) -> np.ndarray:
    """ISO 8601 strings as objects, each with no more detail than it has."""
    texts = np.empty(len(values), dtype=object)
    unit = np.where(values % 86_400 == 0, 0, np.where(values % 1 == 0, 1, 2))
    texts[unit == 0] = np.datetime_as_string(moments(values[unit == 0]), "D")
    texts[unit == 1] = np.datetime_as_string(moments(values[unit == 1]), "s")
    texts[unit == 2] = np.datetime_as_string(moments(values[unit == 2]), "us")
    return texts
