"""The contract of a finding."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.target import TargetAudit
from tellwhy.reports.wording import Score

Entry = Mapping[str, Any]
"""One explanation's part of ``audit.json``."""


@dataclass(frozen=True)
class Findings:
    figures: dict[str, Any]
    """JSON, for the explanation's entry."""
    verdicts: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """One plain sentence for each verdict."""
    remarks: list[str] = field(default_factory=list)
    """Sentences to be read beside the verdicts."""


class Check:
    """One finding about one target. Its section of the report is the ``.html`` file of the same name beside it.

    Every check is made before anything is trained, so ``__init__`` is the place to read, and refuse, a user's file.
    """

    key: ClassVar[str | None] = None
    """Its template's ``entries`` are those that have this figure. With none of them, it has no section."""
    folded: ClassVar[bool] = True
    """Its section is among the statistics, which a reader opens."""
    tolerances: ClassVar[Mapping[str, float]] = {}
    conclusions: ClassVar[Mapping[tuple[str, str], str]] = {}
    """For a method's own claim: each (test, verdict) as the start of the sentence that sums an explanation up."""

    def __init__(self, audit: TargetAudit) -> None:
        self.audit, self.context, self.resampler = audit, audit.context, audit.context.resampler

    def examine(self, candidate: Candidate) -> Findings | None:
        """None where it does not apply."""
        return None

    def afterthoughts(self, candidate: Candidate, verdicts: dict[str, str]) -> list[str]:
        """Remarks, once every check has given its verdicts."""
        return []

    def overall(self) -> dict[str, Any]:
        """Figures for the top of ``audit.json``, once every candidate has been examined."""
        return {}

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        """For the terminal, of an entry that has ``key``."""
        return iter(())
