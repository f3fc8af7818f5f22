"""The shell that every page shares, and the templates that fill it. Whatever is not ``Markup`` is escaped."""

import re
from collections.abc import Mapping
from itertools import cycle
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tellwhy.reports import checks, markup, wording

_TABLE = re.compile(r"<table(.*?)(<tbody>.*?</table>)", re.DOTALL)
_HEADING, _CELL = re.compile(r"<th\b[^>]*>(.*?)</th>", re.DOTALL), re.compile(r"<t[hd]\b")


def interval(figure: Mapping[str, Any] | None, style: str = ".3f", line: float | None = None) -> Markup:
    """For a table's cell: the value, with its interval in small type beneath."""
    if not figure or figure.get("value") is None:
        return Markup(wording.ABSENT)
    ends = wording.ends(figure, style := wording.style_of(figure, style, line))
    return wording.number(figure["value"], style) + (Markup(" <small>{}</small>").format(ends) if ends else Markup())


def verdict(word: str, label: str | None = None) -> Markup:
    """A badge that tells a verdict by its word and its sign, as well as by its colour."""
    return Markup('<span class="badge {}"><span aria-hidden="true">{}</span> {}</span>').format(
        word, wording.SIGNS[word], label or word
    )


def stackable(section: Markup) -> Markup:
    """Its tables with each cell labelled by its column's heading, so that a phone can show a row as a block."""

    def labelled(table: re.Match[str]) -> str:
        if len(headings := _HEADING.findall(table[1])) < 3:
            return table[0]
        labels = cycle(Markup(re.sub("<br>|<small>", " ", heading)).striptags() for heading in headings)
        body = _CELL.sub(lambda cell: cell[0] + str(Markup(' data-label="{}"').format(next(labels))), table[2])
        return f"<table data-stacks{table[1]}{body}"

    return Markup(_TABLE.sub(labelled, str(section)))


_TEMPLATES = Environment(
    loader=PackageLoader("tellwhy", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"interval": interval, "estimate": wording.estimate, "number": wording.number, "verdict": verdict}
_TEMPLATES.filters["stackable"] = stackable
_TEMPLATES.globals |= {"checks": checks, "markup": markup, "wording": wording}


def render(template: str, /, **values: Any) -> Markup:
    """Fill a template, which is named by its path in the package."""
    return Markup(_TEMPLATES.get_template(template).render(values))


def macros(template: str, /, **values: Any) -> Any:
    """A template's macros as functions, for drawing many things without reading it again."""
    return _TEMPLATES.get_template(template).make_module(values)


def page(title: str, body: Markup) -> str:
    """A whole HTML file that can ask for nothing outside itself. ``body`` brings its own heading."""
    return str(render("reports/templates/page.html", title=title, body=body)) + "\n"


def framed(whole_page: str) -> str:
    """For a notebook, in which the page's script gets a document of its own."""
    frame = '<iframe title="tellwhy" sandbox="allow-scripts" style="width:100%;height:48rem;border:0" srcdoc="{}">'
    return str(Markup(frame + "</iframe>").format(whole_page))
