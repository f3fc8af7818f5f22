"""A table's record in plain words, for the person whom the decision is about."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tellwhy.direct.sentences import opening, outcome_of
from tellwhy.reports.wording import joined, readable

_MAIN = 4
_LISTED = 3
_MANY_DIGITS = re.compile(r"[1-9](?=\d*\.)[\d.]{5}|\.0*[1-9]\d{4}")
_MINOR = 0.15
"""What counts for less than this share of the strongest reason is not a main reason, nor worth a mention against."""


class Fact(NamedTuple):
    """A column, or a group of them, as a sentence names it."""

    name: str
    value: Any
    effect: float
    """Positive where it supports the prediction."""
    condition: str | None = None
    """Such as "2 or more". None where only the value itself is known to do."""
    is_range: bool = False

    def stated(self) -> str:
        """As a cause. Other categories that would do as well are left out, since they are not why."""
        if self.condition is None or not self.is_range:
            return f"{self.name} is {readable(self.value)}"
        # With fewer digits than the range has, a value could seem to lie outside it.
        digits = 8 if isinstance(self.value, float) and _MANY_DIGITS.search(self.condition) else 4
        return f"{self.name} ({readable(self.value, digits)}) is {self.condition}"

    def named(self) -> str:
        return f"{self.name} ({readable(self.value)})"


def categories_in_words(categories: tuple[Any, ...], others: list[Any]) -> str | None:
    """``others`` are the background's categories that are not among them."""
    if len(categories) == 1:
        return None
    if 0 < len(others) < min(len(categories), _LISTED):
        return "not " + " or ".join(map(readable, others))
    named = list(map(readable, categories[:_LISTED]))
    return f"{', '.join(named[:-1])} or {named[-1]}" if len(categories) <= _LISTED else f"{named[0]} or the like"


def _within_bounds(record: Mapping[str, Any]) -> str | None:
    """For a value that may move one way only, what its reasons are reasons for. The bound is rounded outwards."""
    low, high = record.get("bounds", (None, None))
    if "decision" in record or (low is None) == (high is None):
        return None
    step = 10.0 ** (math.floor(math.log10(record["tolerance"])) - 1)
    if high is None:
        return f"It is at least {readable(math.floor(low / step) * step, 8)} mainly because"
    return f"It is at most {readable(math.ceil(high / step) * step, 8)} mainly because"


def sentence(
    record: Mapping[str, Any], evidence: list[Fact], others: list[Fact], edits: list[tuple[str, str, str]]
) -> str:
    """``evidence`` and ``others`` are strongest first. Only what supports the prediction is given as a reason."""
    parts = [opening(record)]
    causes, provisos = [fact for fact in evidence if fact.effect > 0], [fact for fact in evidence if fact.effect <= 0]
    minor = _MINOR * causes[0].effect if causes else 0.0
    if causes:
        main = [fact.stated() for fact in causes[:_MAIN] if fact.effect >= minor]
        reasons = f"The main {'reason is' if len(main) == 1 else 'reasons are'} that"
        parts.append(f"{_within_bounds(record) or reasons} {joined(main)}.")
        if len(smaller := causes[len(main) :]) > _LISTED:
            parts.append(f"{len(smaller)} smaller factors also count.")
        elif smaller:
            factors = "A smaller factor is" if len(smaller) == 1 else "Smaller factors are"
            parts.append(f"{factors} {joined([fact.named() for fact in smaller])}.")
    elif record["held"] and not evidence:
        parts.append("No particular column is needed for that: the model gives most rows such an answer.")
    if not causes and (supporting := [fact.named() for fact in others if fact.effect > 0][:_LISTED]):
        parts.append(f"What counts most for it is {joined(supporting)}.")
    if provisos:
        limits = [f"{fact.name} is {fact.condition or readable(fact.value)}" for fact in provisos]
        parts.append(
            f"This assumes that {joined(limits)}."
            if len(limits) <= _LISTED
            else f"This assumes limits on {len(limits)} other columns."
        )
    if not record["held"]:
        parts.append("That alone does not settle it: other columns matter too.")
    if against := [fact.named() for fact in reversed(others) if fact.effect < -minor][:_LISTED]:
        parts.append(f"Against it: {joined(against)}.")
    if edits:
        changed = joined([f"{name} changed from {before} to {after}" for name, before, after in edits])
        parts.append(f"With {changed}, the model would predict {outcome_of(record['change'])}.")
    elif "change" in record:
        parts.append("No allowed change was found that alters the answer.")
    return " ".join(parts)
