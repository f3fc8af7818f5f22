"""A table's record in plain words, for the person whom the decision is about."""

import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any, NamedTuple

from tellwhy.direct.sentences import opening, outcome_of
from tellwhy.reports.wording import in_a_list, joined, only_bound, readable

_MAIN = 4
_LISTED = 3
_MANY_DIGITS = re.compile(r"[1-9](?=\d*\.)[\d.]{5}|\.0*[1-9]\d{4}")
_EDIT_DIGITS = 6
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
    sets_apart: bool = False
    """Whether the condition can stand as the reason, beside the value."""

    def stated(self) -> str:
        """As a cause. A wide range, and other categories that would do as well, are left out: they are not why."""
        if self.condition is None or not self.sets_apart:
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
        return ("not " if len(others) == 1 else "neither ") + " nor ".join(map(in_a_list, others))
    if len(categories) > _LISTED:
        return f"{in_a_list(categories[0])} or one of {len(categories) - 1} others"
    return joined(list(map(in_a_list, categories)), "or")


def edit_in_words(before: Any, after: Any) -> tuple[str, str]:
    """The new value is rounded away from the old one, since it is often the very first to pass a tree's threshold."""
    falls = isinstance(before, int | float) and isinstance(after, float) and after < before
    return _in_full(before), _in_full(after, ROUND_FLOOR if falls else ROUND_CEILING)


def _in_full(cell: Any, rounding: str | None = None) -> str:
    """An amount keeps its cents."""
    if not isinstance(cell, float):
        return readable(cell)
    number = Decimal(repr(cell))
    if abs(cell) < 1e15:
        number = number.quantize(Decimal(10) ** min(-2, number.adjusted() + 1 - _EDIT_DIGITS), rounding)
    return f"{float(number):,}".removesuffix(".0") if abs(cell) >= 10_000 else str(float(number)).removesuffix(".0")


def _within_bounds(record: Mapping[str, Any]) -> str | None:
    """For a value that may move one way only, what its reasons are reasons for."""
    low, high = record.get("bounds", (None, None))
    if "decision" in record or (low is None) == (high is None):
        return None
    return f"It is at {'least' if high is None else 'most'} {only_bound(record)} mainly because"


def sentence(
    record: Mapping[str, Any], evidence: list[Fact], others: list[Fact], edits: list[tuple[str, str, str]] | None
) -> str:
    """Only what supports the prediction is given as a reason, and no stronger support is passed over.

    ``evidence`` is strongest first, and ``others`` are outside it. ``edits`` is None where no change was looked for.
    """
    parts = [opening(record)]
    ranked = sorted(evidence + others, key=lambda fact: -fact.effect)
    causes, provisos = [fact for fact in evidence if fact.effect > 0], [fact for fact in evidence if fact.effect <= 0]
    minor = _MINOR * ranked[0].effect if causes else 0.0
    against = [fact for fact in reversed(ranked) if fact.effect < -minor][:_LISTED]
    if causes:
        main = [fact for fact in ranked[: min(len(causes), _MAIN)] if fact.effect >= minor]
        reasons = f"The main {'reason is' if len(main) == 1 else 'reasons are'} that"
        parts.append(f"{_within_bounds(record) or reasons} {joined([fact.stated() for fact in main])}.")
        if len(smaller := [fact for fact in causes if fact not in main]) > _LISTED:
            parts.append(f"{len(smaller)} smaller factors also count.")
        elif smaller:
            factors = "A smaller factor is" if len(smaller) == 1 else "Smaller factors are"
            parts.append(f"{factors} {joined([fact.named() for fact in smaller])}.")
    elif record["held"] and not evidence:
        parts.append("No particular column is needed for that: the model gives most rows such an answer.")
    if not causes and (supporting := [fact.named() for fact in ranked if fact.effect > 0][:_LISTED]):
        parts.append(f"What counts most for it is {joined(supporting)}.")
    if provisos := [fact for fact in provisos if fact.condition or fact not in against]:
        limits = [f"{fact.name} is {fact.condition or readable(fact.value)}" for fact in provisos]
        parts.append(
            f"This assumes that {joined(limits)}."
            if len(limits) <= _LISTED
            else f"This assumes limits on {len(limits)} other columns."
        )
    if not record["held"]:
        parts.append("That alone does not settle it: other columns matter too.")
    if against:
        parts.append(f"Against it: {joined([fact.named() for fact in against])}.")
    if edits:
        changed = joined([f"{name} changed from {before} to {after}" for name, before, after in edits])
        parts.append(f"With {changed}, the model would predict {outcome_of(record['change'])}.")
    elif edits is not None:
        parts.append("No allowed change was found that alters the answer.")
    return " ".join(parts)
