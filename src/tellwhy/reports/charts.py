"""Charts as inline SVG, whose words stay real text. Nothing here touches pyplot or its global state."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness."""
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
INK, QUIET, LINE = "#1c222b", "#59626f", "#dde1e6"
_SETTINGS: Any = {
    "svg.hashsalt": "tellwhy",
    "svg.fonttype": "none",
    "svg.image_inline": True,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
}
_THEMED = {INK: "var(--ink)", "#000000": "var(--ink)", QUIET: "var(--quiet)", LINE: "var(--line)"}
"""The colours that follow a page into its dark theme."""
_STYLE, _COLOUR = re.compile(r'<[^>]* style="[^"]*"'), re.compile("#[0-9a-f]{6}")
_UNDRAWABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_NOT_FOR_A_PAGE = re.compile(r'^.*?(?=<svg)|<style.*?</style>| xmlns(:xlink)?="[^"]*"|(?<=<g) id="[^"]*"', re.DOTALL)


def chart(width: float = 4.4, height: float = 3.4) -> tuple[Figure, Axes]:
    """A figure of so many inches with one pair of axes, in the pages' style."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, styled(figure.subplots())


def styled(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(QUIET)
    axes.tick_params(colors=QUIET, labelsize=9)
    axes.grid(color=LINE, linewidth=0.6)
    axes.set_axisbelow(True)
    return axes


def printed(words: str) -> str:
    """Without the characters that XML forbids and fonts lack. A tick's label needs it, as each drawing sets it anew."""
    return _UNDRAWABLE.sub(" ", words)


def drawable(text: Text) -> None:
    text.set(parse_math=False, usetex=False, text=printed(text.get_text()))


@contextmanager
def plain_text(figure: Figure) -> Iterator[None]:
    """While the figure is drawn in here, a dollar sign is a dollar sign."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for text in figure.findobj(Text):
            drawable(text)
        yield


def svg(figure: Figure, label: str = "Chart") -> Markup:
    """The same figure gives the same bytes. No text is read as mathtext, so a log axis needs a plain formatter."""
    text = io.StringIO()
    with plain_text(figure):
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    drawing = _NOT_FOR_A_PAGE.sub("", text.getvalue()).removeprefix("<svg")
    drawing = _STYLE.sub(lambda style: _COLOUR.sub(lambda own: _THEMED.get(own[0], own[0]), style[0]), drawing)
    start = Markup('<div class="scroll"><svg class="chart" style="--width: {:.0f}px" role="img" aria-label="{}"')
    return start.format(96 * figure.get_figwidth(), label) + Markup(drawing + "</div>")
