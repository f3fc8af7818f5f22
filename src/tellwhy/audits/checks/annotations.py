"""Agreement with what people marked. It shows whether evidence looks right, and not whether a model relied on it."""

from collections.abc import Iterator
from typing import Any

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Entry, Findings
from tellwhy.audits.target import TargetAudit
from tellwhy.reports.wording import Score, value_of


class Annotations(Check):
    key = "agreement_with_people"

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self.agreement = audit.modality.annotations(audit.options, audit.held)

    def examine(self, candidate: Candidate) -> Findings | None:
        if self.agreement is None or candidate.evidence is None:
            return None
        figures: dict[str, Any] = {}
        for name, (masks, scores) in self.audit.beside_random(candidate.evidence).items():
            figures["rows"], figures[name] = self.agreement(
                masks.numpy(), None if scores is None else scores.numpy(), self.resampler
            )
        return Findings({"agreement_with_people": figures})

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        people = entry["agreement_with_people"]
        key = "inside" if "inside" in people["evidence"] else "precision"
        ours, chance = (value_of(people[mask][key], ".0%") for mask in ("evidence", "random"))
        yield f"{ours} of the evidence lies in what people marked (random: {chance}). That is not faithfulness."
