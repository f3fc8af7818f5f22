"""A table's record in plain words, for the person whom the decision is about."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tellwhy.direct.sentences import opening, outcome_of
from tellwhy.reports.wording import joined

_MAIN = 4
_LISTED = 3


class Fact(NamedTuple):
    """A column, or a group of them, as a sentence names it."""

    name: str
    value: str
    effect: float
    """Positive where it supports the prediction."""
    condition: str | None = None
    """Such as "2 or more". None where only the value itself is known to do."""

    def stated(self) -> str:
        return (
            f"{self.name} is {self.value}"
            if self.condition is None
            else f"{self.name} ({self.value}) is {self.condition}"
        )

    def named(self) -> str:
        return f"{self.name} ({self.value})"


def sentence(
    record: Mapping[str, Any], evidence: list[Fact], others: list[Fact], edits: list[tuple[str, str, str]]
) -> str:
    """``evidence`` and ``others`` are strongest first. Only what supports the prediction is given as a reason."""
    parts = [opening(record)]
    causes, provisos = [fact for fact in evidence if fact.effect > 0], [fact for fact in evidence if fact.effect <= 0]
    if causes:
        main = joined([fact.stated() for fact in causes[:_MAIN]])
        parts.append(f"The main reason is that {main}." if len(causes) == 1 else f"The main reasons are that {main}.")
        if smaller := causes[_MAIN:]:
            parts.append(
                f"It also counts that {joined([fact.stated() for fact in smaller])}."
                if len(smaller) <= _LISTED
                else f"{len(smaller)} smaller factors also count."
            )
    elif record["held"] and not evidence:
        parts.append("No particular column is needed for that: the model gives most rows such an answer.")
    if not causes and (supporting := [fact.named() for fact in others if fact.effect > 0][:_LISTED]):
        parts.append(f"What counts most for it is {joined(supporting)}.")
    if provisos:
        limits = [f"{fact.name} is {fact.condition or fact.value}" for fact in provisos]
        parts.append(
            f"This assumes that {joined(limits)}."
            if len(limits) <= _LISTED
            else f"This assumes limits on {len(limits)} other columns."
        )
    if not record["held"]:
        parts.append("That alone does not settle it: other columns matter too.")
    if against := [fact.named() for fact in reversed(others) if fact.effect < 0][:_LISTED]:
        parts.append(f"Against it: {joined(against)}.")
    if edits:
        changed = joined([f"{name} changed from {before} to {after}" for name, before, after in edits])
        parts.append(f"With {changed}, the model would predict {outcome_of(record['change'])}.")
    elif "change" in record:
        parts.append("No allowed change was found that alters the answer.")
    return " ".join(parts)
