"""``report.html``: an audit's verdicts, and a section for each finding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from tellwhy.audits.checks import CHECKS
from tellwhy.audits.checks.base import Check
from tellwhy.audits.target import TargetAudit
from tellwhy.modalities import view_of
from tellwhy.reports import verdicts, wording

CONCLUSIONS = {key: words for check in CHECKS for key, words in check.conclusions.items()}


@dataclass(frozen=True)
class TargetReport:
    audit: TargetAudit
    checks: list[Check]
    content: dict[str, Any]
    """The target's part of ``audit.json``."""

    def answer(self, name: str) -> verdicts.Answer:
        return verdicts.answer(self.content, name, CONCLUSIONS)

    def sections(self, *, folded: bool) -> Iterator[Markup]:
        from tellwhy.reports import plots
        from tellwhy.reports.render import render

        content, view = self.content, view_of(self.audit.modality.kind)
        pair = wording.leading_scores(content["headline"])
        shared = {"content": content, "units": content["units"], "headline": pair[0], "pair": pair, "view": view}
        for check in (check for check in self.checks if check.folded == folded):
            template = type(check).__module__.removeprefix("tellwhy.").replace(".", "/") + ".html"
            if entries := {
                name: entry for name, entry in content["explanations"].items() if not check.key or entry.get(check.key)
            }:
                yield render(template, check=check, entries=entries, plots=plots, **shared)


def report_page(targets: list[TargetReport]) -> str:
    from tellwhy.reports.render import page, render

    title = "Audit of the evidence for " + ", ".join(target.audit.target.name for target in targets)
    return page(title, render("audits/report.html", targets=targets))
