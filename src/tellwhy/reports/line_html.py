"""One row of a page's list: a line that opens to its card. The kind of data's template draws the evidence."""

from collections.abc import Iterator
from functools import cache
from html import escape

from tellwhy.reports import checks
from tellwhy.reports.cases import Case, View
from tellwhy.reports.markup import isolated, meter
from tellwhy.reports.render import macros, verdict
from tellwhy.reports.wording import chance, clipped


@cache
def _badge(word: str, label: str) -> str:
    return f"{verdict(word, label)} "


def _row(title: str, thumbnail: str, summary: str, card: str, is_open: bool) -> str:
    name = escape(title).replace("/", "/<wbr>")
    return (
        f'<details class="row"{" open" * is_open}><summary>\n<span class="who">{thumbnail}<bdi>{name}</bdi></span>\n'
        f'{summary}\n</summary>\n<article class="card">\n{card}\n</article></details>'
    )


def skipped_html(title: str, reason: str, is_open: bool) -> str:
    card = (
        f"<p>It has no prediction and no evidence, since it could not be read: {isolated(reason)}. Repair or replace "
        "the file, and explain it again.</p>"
    )
    return _row(title, "", f'<span class="why">{_badge("fail", "could not be read")}</span>', card, is_open)


class LineWriter:
    """The page may have ``several`` targets, and rows that are ``labelled``."""

    def __init__(self, view: View, several: bool, labelled: bool) -> None:
        self.view, self.several, self.labelled = view, several, labelled
        self._kind = macros(view.template, view=view)
        self._shared = macros("reports/templates/evidence.html", view=view)
        self._thumbnail = getattr(self._kind, "thumbnail", lambda case: "")

    def __call__(self, case: Case, target: str, brief: str, is_open: bool) -> str:
        summary = f"{self._answer(case, target)}\n{_why(case, brief)}"
        return _row(case.title, self._thumbnail(case), summary, "\n".join(self._card(case)), is_open)

    def _answer(self, case: Case, target: str) -> str:
        labels, likelihood, odds = case.explanation.labels, case.likelihood, ""
        if likelihood is not None:
            odds = f"<small>Probability of {isolated(labels[1])}</small> " if len(labels) == 2 else ""
            odds += f"{escape(chance(likelihood))}&nbsp;{meter(likelihood)}"
        truth = "" if case.truth is None else f"<small>Label</small> {isolated(case.truth)}"
        return (
            f'<span class="what">{f"<small>{isolated(target)}</small> " * self.several}'
            f"<strong>{isolated(clipped(case.prediction(), 120))}</strong></span>\n"
            f'<span class="odds{" named" * self.several}">{odds}</span>'
        ) + f'\n<span class="truth">{truth}</span>' * self.labelled

    def _card(self, case: Case) -> Iterator[str]:
        record = case.record
        for name, cell in record.get("other_columns", {}).items():
            yield f'<p class="passage" dir="auto"><small>{escape(name)}: </small>{escape(self.view.cell(cell))}</p>'
        if "sentence" in record and "claims" not in record:
            badge = _badge(checks.tone_of(case), checks.verdict_on(case))
            yield f'<p dir="auto">{escape(record["sentence"])}</p>'
            yield f'<p class="note">{badge}{escape(checks.check_of(case))} {escape(checks.flips_of(case))}</p>'
        if codes := record.get("reason_codes"):
            name = "Adverse factors, which did not decide it" if record.get("adverse") is False else "Adverse reasons"
            reasons = "; ".join(f"{at}.&nbsp;{isolated(one['reason'])}" for at, one in enumerate(codes, 1))
            yield f"<p><strong>{name}:</strong> {reasons}</p>"
        if other := case.other:
            (source, prefix), confidence = other, case.confidence(other[1])
            style, verb = ("warning", "Disagrees") if record["disagrees"] else ("note", "Agrees")
            answer = isolated(case.prediction(prefix)) + f" ({isolated(confidence)})" * bool(confidence)
            yield f'<p class="{style}">{verb} with {source}:\n{answer}</p>'
        if case.explanation.of_concepts:
            yield from (self._kind.original(case), self._shared.listed(case))
        else:
            yield self._kind.evidence(case)


def _why(case: Case, brief: str) -> str:
    record, badges = case.record, _badge("fail", "wrong") * bool(case.wrong)
    if not record.get("held", True):
        badges += _badge("fail", "not confirmed" if "claims" in record else f"below the {checks.goal_of(case)} goal")
    if record.get("disagrees"):
        badges += _badge("inconclusive", "disagrees")
    is_needless = record.get("rests_on_context") is False and record["held"]
    brief = brief or ("does not rest on the context" if is_needless else "no evidence")
    return f'<span class="why">{badges}<bdi>{escape(brief)}</bdi></span>'
