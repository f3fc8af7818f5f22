"""Explanations in a terminal. Users' text is never read as markup, and cannot send control codes."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tellwhy.core import Explanation, printable
from tellwhy.reports import checks
from tellwhy.reports.cases import Case, View
from tellwhy.reports.waterfall import Waterfall, base_in_words, end_in_words
from tellwhy.reports.wording import clipped, number

_MOST_ENTRIES = 8


def as_text(words: Any, style: str = "") -> Text:
    return Text(printable(str(words)).encode(errors="backslashreplace").decode(), style)


def show(console: Console, *parts: Any) -> None:
    """What the stream's encoding lacks becomes a question mark, and not an error after a long run."""
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    lines = "".join(line.rstrip(" ") + "\n" for line in captured.get().split("\n")[:-1])
    console.file.write(lines.encode(console.encoding, "replace").decode(console.encoding))


def print_explanations(
    targets: Mapping[str, Explanation], view: View, most_rows: int, caveat: str | None = None
) -> None:
    """The first rows, on standard error: highlighted text, or the kept units with their effects."""
    console = Console(stderr=True, force_jupyter=False)
    if caveat:
        show(console, as_text(caveat, "yellow"), "")
    for name, explanation in targets.items():
        for row in range(min(most_rows, len(explanation))):
            case = Case(explanation, row)
            coloured = console.color_system is not None and not console.no_color
            drawn = None if explanation.of_concepts else view.in_terminal(case, coloured)
            parts = [_waterfall(case) if case.attributed else _listed(case, view) if drawn is None else drawn]
            if "sentence" in case.record:
                parts.append(as_text(case.record["sentence"]))
            if "holds" in case.record and "claims" not in case.record:  # An answer's sentence has its checks.
                checked = f"{checks.verdict_on(case)}. {checks.check_of(case)}"
                parts.append(as_text(checked, {"pass": "green", "fail": "red"}.get(checks.tone_of(case), "yellow")))
            show(console, _heading(name, case), *(Padding(part, (0, 0, 0, 2)) for part in parts), "")


def _heading(target: str, case: Case) -> Text:
    heading = as_text(f"{case.title}: {target} = {case.prediction()}", "bold")
    if case.confidence():
        heading = Text.assemble(heading, as_text(f" ({case.confidence()})"))
    if case.record.get("disagrees") and case.other:
        source, prefix = case.other
        heading = Text.assemble(heading, as_text(f"  ! {source} gives {case.prediction(prefix)}", "yellow"))
    return heading


def _grid() -> Table:
    """For a name, a detail and a number."""
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(overflow="fold")
    table.add_column(justify="right", no_wrap=True)
    return table


def _scale(case: Case) -> str:
    return "" if case.outcome is None else clipped(f"{case.effect_unit} of {case.outcome}", 32)


def _waterfall(case: Case) -> Table:
    table, fall = _grid(), Waterfall.of(case)
    table.add_row("base", as_text(_scale(case) or base_in_words(case), "dim"), number(fall.base, case.scale.style))
    for step in fall.steps:
        name = as_text(clipped(step.name, 32), "bold" if step.kept else "")
        table.add_row(name, as_text(clipped(step.value or "", 32)), number(step.effect, case.effect_style))
    table.add_row("prediction", as_text(clipped(end_in_words(case), 40), "dim"), number(fall.end, case.scale.style))
    return table


def _listed(case: Case, view: View) -> Table | Text:
    if not case.entries:
        return Text("Nothing was kept.")
    table = _grid()
    for entry in case.entries[:_MOST_ENTRIES]:
        name, detail = (entry["unit"], "") if case.explanation.of_concepts else view.entry_in_words(case, entry)
        effect = number(entry.get("effect"), case.effect_style) if case.signed else ""
        table.add_row(as_text(clipped(str(name), 32)), as_text(clipped(detail, 32)), effect)
    if (more := len(case.entries) - _MOST_ENTRIES) > 0:
        table.add_row(Text(f"and {more:,} more", "dim"))
    if "glance" in case.record:
        table.add_row("the glance", f"{case.explanation.units.glance_size}; it gives the base")
    if "base" in case.record:
        table.add_row(Text("base", "dim"), as_text(_scale(case), "dim"), number(case.base, case.effect_style))
    return table
