"""A row's waterfall on a page. A page may hold tens of thousands, so they are written here and not by a template."""

from functools import lru_cache
from html import escape

from markupsafe import Markup

from tellwhy.reports.cases import Case
from tellwhy.reports.markup import tone
from tellwhy.reports.waterfall import Waterfall, base_in_words, end_in_words, threshold_in_words
from tellwhy.reports.wording import number


def waterfall_html(case: Case) -> Markup:
    """A table with a line for the base, for each step and for the prediction; and then the other columns, folded."""
    fall, style = Waterfall.of(case), case.effect_style
    scale = 100 / ((fall.high - fall.low) or 1)

    def at(value: float) -> str:
        return f"{scale * (value - fall.low):.1f}%"

    def effect(amount: float) -> str:
        return f'<td class="number {tone(amount)}">{number(amount, style)}'

    def end(kind: str, name: str, words: str, value: float) -> str:
        return (
            f'<tr class="{kind}"><th scope="row">{name} <small><bdi>{escape(words)}</bdi></small>'
            f'<td class="track"><div style="--at:{at(value)}"><b></b></div>'
            f'<td class="number">{number(value, case.scale.style)}'
        )

    lines = [end("base", "Base", base_in_words(case), fall.base)]
    for step in fall.steps:
        name = step.name if step.value is None else f"{_name(step.name)}: <bdi>{escape(step.value)}</bdi>"
        reached = step.start + step.effect
        lines.append(
            f"<tr><td>{f'<mark>{name}</mark>' if step.kept else name}"
            f'<td class="track"><div style="--from:{at(step.start)};--at:{at(reached)}">'
            f'<i class="{tone(step.effect)}"></i></div>{effect(step.effect)}'
        )
    lines.append(end("end", "Prediction", end_in_words(case), fall.end))
    line = "" if fall.threshold is None else f' style="--threshold:{at(fall.threshold)}"'
    note = "" if fall.threshold is None else f" The dashed line is the threshold, {threshold_in_words(case)}."
    up, down = (escape(case.direction(sign)) for sign in (1, -1))
    html = (
        f'<table class="waterfall"{line}><caption><span class="down">◀ <bdi>{down}</bdi></span> · '
        f'<span class="up"><bdi>{up}</bdi> ▶</span>, in {case.effect_unit}.{note}</caption>{"".join(lines)}</table>'
    )
    if fall.others:
        cells = "".join(
            f"<tr><td>{_name(name)}<td><bdi>{escape(value)}</bdi>{effect(amount)}"
            for name, value, amount in fall.others
        )
        summary = f"<summary>{fall.steps[-1].name}</summary>"
        html += f'<details>{summary}<div class="scroll"><table>{cells}</table></div></details>'
    return Markup(html)


@lru_cache(4096)
def _name(column: str) -> str:
    """On a narrow screen it may break after an underscore."""
    return f"<bdi>{escape(column).replace('_', '_<wbr>')}</bdi>"
