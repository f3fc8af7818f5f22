"""An audit in a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tellwhy.audits.checks import CHECKS
from tellwhy.audits.report import CONCLUSIONS
from tellwhy.core import is_main_process
from tellwhy.fitted.standalone import StandaloneModel, family_of
from tellwhy.reports import wording
from tellwhy.reports.terminal import as_text, show
from tellwhy.reports.verdicts import answer
from tellwhy.reports.wording import SCORES, SIGNS, value_of

_TONES = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def print_audit(content: Mapping[str, Any]) -> None:
    """The scores and each explanation's verdict, on standard output. ``content`` is what ``audit.json`` holds."""
    if not is_main_process():
        return
    console = Console(force_jupyter=False)
    for part in content["targets"].values() if "targets" in content else [content]:
        subject = f" of {part['target']}" if "target" in part else ""
        show(console, as_text(f"Audit{subject} on {part['rows']:,} held-out rows", "bold"))
        for name, caveat in part.get("stand_ins", {}).items():
            show(console, as_text(f"{name}: {caveat}", "yellow"))
        if warning := (part.get("evaluator") or {}).get("warning"):
            show(console, as_text(warning, "yellow"))
        if "verdicts_about" in part and part["verdicts_about"] != part["against"]:
            show(console, as_text(f"Scores are against the labels. The verdicts are about {part['verdicts_about']}."))
        family = None if "headline" in part else _family(part)
        show(console, _scores(part) if family is None else _own_scores(part, family))
        for name, entry in part["explanations"].items():
            show(console, "", *_verdict(name, part, CONCLUSIONS if family is None else family.conclusions))
            show(console, *(Padding(as_text(line), (0, 0, 0, 2)) for line in _further(entry, part.get("headline"))))
        for method, why in part.get("not_fitted", {}).items():
            show(console, "", as_text(f"{method} was left out. {why}"))
        for note in part.get("notes", ()):
            show(console, "", as_text(f"Note: {note}"))
        show(console, "")


def _table(*headings: str, caption: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0), caption=caption, caption_justify="left")
    table.add_column("", overflow="fold", max_width=18)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _scores(part: Mapping[str, Any]) -> Table:
    key, title, style, _ = SCORES[part["headline"]]
    read = "and the glance" if part.get("glance") else "alone"
    caption = f"{title}. Own: the model's score. Evaluated: an independent evaluator's, from the kept values {read}. "
    caption += "Random and fixed: controls of the same size."
    table = _table("Kept", "Own", "Evaluated (95%)", "Random", "Fixed", caption=caption)
    if part["full"] or part.get("all_features"):
        own, full = (part.get("all_features") or {}).get(key), (part["full"] or {}).get(key)
        table.add_row("all features", "100%", value_of(own, style), wording.estimate(full, style))
    for name, entry in part["explanations"].items():
        own, evaluated = ((entry[source] or {}).get(key) for source in ("own", "evaluated"))
        controls = (value_of((entry["controls"] or {}).get(control), style) for control in ("random", "fixed"))
        figures = value_of(entry["kept"], ".1%"), value_of(own, style), wording.estimate(evaluated, style), *controls
        table.add_row(as_text(name), *figures)
    return table


def _family(part: Mapping[str, Any]) -> type[StandaloneModel]:
    return family_of(part["kind"])


def _own_scores(part: Mapping[str, Any], family: type[StandaloneModel]) -> Table:
    table = _table(*(title for title, _, _ in family.scores), caption="Brackets give 95% intervals.")
    for name, entry in part["explanations"].items():
        table.add_row(as_text(name), *(wording.estimate(entry.get(key), style) for _, key, style in family.scores))
    return table


def _verdict(name: str, part: Mapping[str, Any], conclusions: Mapping[tuple[str, str], str]) -> list[Any]:
    given = answer(part, name, conclusions)
    heading = (
        as_text(name, "bold") + Text(": ") + Text(f"{SIGNS[given.verdict]} {given.verdict}", _TONES[given.verdict])
    )
    reasons = Table.grid(padding=(0, 2))
    reasons.add_column(no_wrap=True)
    reasons.add_column(no_wrap=True)
    for reason in given.deciding + given.others:
        reasons.add_row(reason.test.name, Text(reason.verdict, _TONES[reason.verdict]), as_text(reason.sentence))
    parts: list[Any] = [as_text(given.conclusion), reasons, as_text(f"Next: {given.next_step}")]
    parts += [as_text(given.caveat)] * (name not in part.get("stand_ins", {}))
    return [heading, *(Padding(one, (0, 0, 0, 2)) for one in parts)]


def _further(entry: Mapping[str, Any], headline: str | None) -> Iterator[str]:
    """The remarks, and a line for each finding that the user asked for."""
    yield from entry.get("remarks", ())
    for check in CHECKS:
        if check.key and headline and entry.get(check.key):
            yield from check.lines(entry, SCORES[headline])
