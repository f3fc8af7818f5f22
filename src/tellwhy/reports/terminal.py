"""Audits and explanations in a terminal. Users' text is never read as markup, and cannot send control codes."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tellwhy.core.explanation import Explanation
from tellwhy.core.notices import is_main_process, printable
from tellwhy.reports import wording
from tellwhy.reports.cases import Case, cell, effect_of
from tellwhy.reports.wording import SCORES, SIGNS, clipped, number

_TONES = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_MOST_ENTRIES = 8
_MOST_CHARACTERS = 600
_TRANSLATION = (("BLEU", "bleu", ".1f"), ("chrF", "chrf", ".1f"), ("Alignment error", "aer", ".3f"))


def _text(words: Any, style: str = "") -> Text:
    return Text(printable(str(words)).encode(errors="backslashreplace").decode(), style)


def _show(console: Console, *parts: Any) -> None:
    """What the stream's encoding lacks becomes a question mark, and not an error after a long run."""
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    lines = "".join(line.rstrip(" ") + "\n" for line in captured.get().split("\n")[:-1])
    console.file.write(lines.encode(console.encoding, "replace").decode(console.encoding))


def print_audit(content: Mapping[str, Any]) -> None:
    """The scores and each explanation's verdict, on standard output. ``content`` is what ``audit.json`` holds."""
    if not is_main_process():
        return
    console = Console(force_jupyter=False)
    for part in content["targets"].values() if "targets" in content else [content]:
        subject = f" of {part['target']}" if "target" in part else ""
        _show(console, _text(f"Audit{subject} on {part['rows']:,} held-out rows", "bold"))
        _show(console, _scores(part) if "headline" in part else _translations(part))
        for name, entry in part["explanations"].items():
            _show(console, "", *_verdict(name, entry, part.get("units", "words")))
            _show(console, *(Padding(_text(line), (0, 0, 0, 2)) for line in _further(entry, part.get("headline"))))
        for method, why in part.get("not_fitted", {}).items():
            _show(console, "", _text(f"{method} was left out. {why}"))
        for note in part.get("notes", ()):
            _show(console, "", _text(f"Note: {note}"))
        _show(console, "")


def _table(*headings: str, caption: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0), caption=caption, caption_justify="left")
    table.add_column("", overflow="fold", max_width=18)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _value(figure: Mapping[str, Any] | None, style: str) -> str:
    return number((figure or {}).get("value"), style)


def _scores(part: Mapping[str, Any]) -> Table:
    key, title, style = SCORES[part["headline"]]
    caption = f"{title}. Own: the model's score. Evaluated: an independent reader's, from the kept values alone. "
    caption += "Random and fixed: controls of the same size."
    table = _table("Kept", "Own", "Evaluated (95%)", "Random", "Fixed", caption=caption)
    if part["full"] or part.get("all_features"):
        own, full = (part.get("all_features") or {}).get(key), (part["full"] or {}).get(key)
        table.add_row("all features", "100%", _value(own, style), wording.estimate(full, style))
    for name, entry in part["explanations"].items():
        own, evaluated = ((entry[reader] or {}).get(key) for reader in ("own", "evaluated"))
        controls = (_value((entry["controls"] or {}).get(control), style) for control in ("random", "fixed"))
        figures = _value(entry["kept"], ".1%"), _value(own, style), wording.estimate(evaluated, style), *controls
        table.add_row(_text(name), *figures)
    return table


def _translations(part: Mapping[str, Any]) -> Table:
    table = _table(*(title for title, _, _ in _TRANSLATION), caption="Brackets give 95% intervals.")
    for name, entry in part["explanations"].items():
        table.add_row(_text(name), *(wording.estimate(entry.get(key), style) for _, key, style in _TRANSLATION))
    return table


def _verdict(name: str, entry: Mapping[str, Any], units: str) -> list[Any]:
    verdict = wording.overall(entry)
    heading = _text(name, "bold") + Text(": ") + Text(f"{SIGNS[verdict]} {verdict}", _TONES[verdict])
    reasons = Table.grid(padding=(0, 2))
    reasons.add_column(no_wrap=True)
    reasons.add_column(no_wrap=True)
    for reason in wording.reasons(entry):
        reasons.add_row(_text(reason.test), Text(reason.verdict, _TONES[reason.verdict]), _text(reason.sentence))
    return [heading, *(Padding(part, (0, 0, 0, 2)) for part in (Text(wording.conclusion(entry, units)), reasons))]


def _further(entry: Mapping[str, Any], headline: str | None) -> Iterator[str]:
    """A line for each finding that the user asked for."""
    if fidelity := (entry.get("fidelity") or {}).get("evaluated"):
        if "agreement" in fidelity:
            yield f"The evidence gives the explained model's class in {wording.estimate(fidelity['agreement'], '.1%')}."
        else:
            yield f"RMSE from the explained model's values: {wording.estimate(fidelity['rmse'], 'auto')}."
    if people := entry.get("agreement_with_people"):
        key = "inside" if "inside" in people["evidence"] else "precision"
        ours, chance = (_value(people[mask][key], ".0%") for mask in ("evidence", "random"))
        yield f"{ours} of the evidence lies in what people marked (random: {chance}). That is not faithfulness."
    if seeds := entry.get("across_seeds"):
        yield f"Overlap across seeds: {_value(seeds['overlap'], '.2f')} (random: {_value(seeds['random'], '.2f')})."
    for column, groups in (entry.get("subgroups") or {}).items():
        key, title, style = SCORES[str(headline)]
        scores = [f"{value} {_value(group['evaluated'].get(key), style)}" for value, group in groups.items()]
        more = ", ..." if len(scores) > _MOST_ENTRIES else "."
        yield f"Evaluated {title} by {column}: {', '.join(scores[:_MOST_ENTRIES])}{more}"


def print_explanations(targets: Mapping[str, Explanation], most_rows: int = 5) -> None:
    """The first rows, on standard error: highlighted text, or the kept units with their effects."""
    if not is_main_process():
        return
    console = Console(stderr=True, force_jupyter=False)
    for name, explanation in targets.items():
        for row in range(min(most_rows, len(explanation))):
            case = Case(explanation, row)
            coloured = console.color_system is not None and not console.no_color
            evidence = _highlighted(case, coloured) if case.form == "span" else _listed(case)
            _show(console, _heading(name, case), Padding(evidence, (0, 0, 1, 2)))


def _heading(target: str, case: Case) -> Text:
    heading = _text(f"{case.title}: {target} = {case.prediction()}", "bold")
    if not case.regression:
        heading = Text.assemble(heading, _text(f" ({case.confidence()})"))
    if case.record.get("disagrees") and case.other:
        source, prefix = case.other
        heading = Text.assemble(heading, _text(f"  ! {source} gives {case.prediction(prefix)}", "yellow"))
    return heading


def _highlighted(case: Case, coloured: bool) -> Text:
    """Without colour, evidence stands in brackets. Of attention, only the words above the mean weight do."""
    least = sum(entry.get("weight", 0) for entry in case.entries) / max(len(case.entries), 1) - 1e-6
    lines = []
    for column, pieces in case.passages().items():
        line = Text() if column is None else Text.assemble(_text(f"{column}: ", "dim"))
        for piece in pieces:
            words = piece.text.replace("\n", " ")
            if piece.entry is not None and piece.entry.get("weight", 0) >= least:
                line += _text(words, "black on yellow") if coloured else _text(f"[{words}]")
            else:
                line += _text(words, "dim" if piece.omitted else "")
        if (more := len(line) - _MOST_CHARACTERS) > 0:
            line = line[:_MOST_CHARACTERS] + Text(f" … {more:,} more characters", "dim")
        lines.append(line)
    return Text("\n").join(lines)


def _listed(case: Case) -> Table | Text:
    if not case.entries:
        return Text("Nothing was kept.")
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    table.add_column(justify="right", no_wrap=True)
    noun = case.explanation.extras.get("noun", "unit")
    for entry in case.entries[:_MOST_ENTRIES]:
        name, detail = entry["unit"], cell(entry["value"]) if case.form == "value" else ""
        if case.form == "box":
            name, detail = f"{noun} {name}", "x {}, y {}, {} by {}".format(*entry["box"])
        effect = number(effect_of(entry), case.effect_style) if case.signed else ""
        table.add_row(_text(clipped(str(name), 32)), _text(clipped(detail, 32)), effect)
    if (more := len(case.entries) - _MOST_ENTRIES) > 0:
        table.add_row(Text(f"and {more:,} more", "dim"))
    if "base" in case.record:
        scale = "" if case.regression else clipped(f"log-odds of {case.record['effects_on']}", 32)
        table.add_row(Text("base", "dim"), _text(scale, "dim"), number(case.record["base"], case.effect_style))
    return table
