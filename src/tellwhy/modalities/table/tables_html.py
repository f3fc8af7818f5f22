"""The tables of a fitted model's row. A page may hold tens of thousands, so they are not written by a template."""

from collections.abc import Mapping
from functools import lru_cache
from html import escape
from typing import Any

from markupsafe import Markup

from tellwhy.reports.cases import Case, View
from tellwhy.reports.markup import effect, isolated, meter


@lru_cache(4096, typed=True)
def _line(name: str, value: Any) -> str:
    return f"<tr><td>{isolated(name)}</td><td>{isolated(View.cell(value))}</td></tr>"


@lru_cache(4096, typed=True)
def _marked(name: str, value: Any) -> str:
    return f"{isolated(name)}: <mark>{isolated(View.cell(value))}</mark>"


def folded_html(cells: Mapping[str, Any]) -> Markup:
    if not cells:
        return Markup()
    lines = "".join(map(_line, cells, cells.values()))
    return Markup(
        f"<details><summary>{len(cells)} other column{'s' * (len(cells) > 1)}</summary>\n"
        f'<div class="scroll"><table><tbody>\n{lines}</tbody></table></div></details>'
    )


def steps_html(case: Case) -> Markup:
    heading, lines = "Prediction" if case.regression else f"Probability of {case.record['effects_on']}", []
    for entries, change, reached in case.steps:
        shown = "<br>".join([_marked(entry["unit"], entry["value"]) for entry in entries])
        lines.append(
            "<tr><td>" + (shown or '<span class="quiet">Nothing yet</span>') + "</td>\n"
            f'<td class="number">{escape(case.reading(reached))}</td>'
            f"{'' if case.regression else f'<td>{meter(reached)}</td>'}\n"
            f'<td class="number">{"" if change is None else effect(case, change)}</td></tr>\n'
        )
    return Markup(
        f'<div class="scroll"><table>\n<thead><tr><th>Revealed, in order</th><th class="number">{isolated(heading)}'
        f'</th>{"" if case.regression else "<th></th>"}<th class="number">Effect, in<br>{case.effect_unit}</th></tr>'
        f"</thead>\n<tbody>\n{''.join(lines)}</tbody></table></div>"
    )
