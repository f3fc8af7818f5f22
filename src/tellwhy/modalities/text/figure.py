"""A text in a matplotlib figure. Its type is of fixed width, so that marks can be placed by counting characters."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from matplotlib.figure import SubFigure

from tellwhy.modalities.text.pieces import Piece
from tellwhy.reports.cases import YELLOW, Case
from tellwhy.reports.charts import COLOURS, INK, QUIET

Passages = Mapping[str | None, list[Piece]]
Run = tuple[int, int, str, Piece]
"""Its line, its column, its words, and the piece that they are part of."""

_COLUMNS, _MOST_LINES = 92, 40
_SIZE = 9
_ADVANCE, _LEADING = 0.602 * _SIZE, 1.7 * _SIZE
"""In points, for DejaVu Sans Mono."""
_WORD = re.compile(rf"\s+|\S{{1,{_COLUMNS}}}")


def _words(passages: Passages) -> Iterator[Run]:
    line = 0
    for name, pieces in passages.items():
        column = 0
        for piece in [Piece(f"{name}: ")] * (name is not None) + pieces:
            for word in (" " if word.isspace() else word for word in _WORD.findall(piece.shown)):
                if column + len(word) > _COLUMNS and word != " ":
                    line, column = line + 1, 0
                yield line, column, word, piece
                column += len(word)
        line += 1


def _lines(passages: Passages) -> list[list[Run]]:
    """One more than are drawn, where the text runs on."""
    return [list(runs) for _, runs in islice(groupby(_words(passages), lambda run: run[0]), _MOST_LINES + 1)]


def size_of(passages: Passages) -> tuple[float, float]:
    return _COLUMNS * _ADVANCE / 72 + 0.4, (len(_lines(passages)) + 1.5) * _LEADING / 72


def draw(panel: SubFigure, passages: Passages, case: Case) -> None:
    axes = panel.subplots()
    axes.set_axis_off()
    heaviest = max((entry.get("weight", 0) for entry in case.entries), default=0) or 1

    def write(line: int, column: int, words: str, colour: str, mark: dict[str, Any] | None = None) -> None:
        box = None if mark is None else {"boxstyle": "square,pad=0.08", "linewidth": 0, **mark}
        place = column * _ADVANCE, -(line + 0.8) * _LEADING
        look: dict[str, Any] = {"family": "DejaVu Sans Mono", "size": _SIZE, "color": colour, "bbox": box}
        axes.annotate(words, (0, 1), place, "axes fraction", "offset points", in_layout=False, **look)

    lines = _lines(passages)
    for runs in lines[:_MOST_LINES]:
        for _, same in groupby(runs, lambda run: id(run[3])):
            (line, column, first, piece), *rest = same
            words = first + "".join(run[2] for run in rest)
            mark = None if piece.entry is None else _mark(piece.entry, heaviest)
            indent = len(words) - len(words.lstrip())
            write(line, column + indent, words.strip(), QUIET if piece.omitted else INK, mark)
    if len(lines) > _MOST_LINES:
        write(_MOST_LINES, 0, "… The text runs on. A page shows all of it.", QUIET)
    if case.signed and "base" in case.record:
        dashed = " Dashed: what counts against." * bool(case.against)
        write(len(lines), 0, f"Orange pushes {case.direction(1)}, and blue {case.direction(-1)}.{dashed}", QUIET)


def _mark(entry: Mapping[str, Any], heaviest: float) -> dict[str, Any]:
    if "against" in entry:
        return {"facecolor": "none", "edgecolor": COLOURS[int(entry["effect"] > 0)], "linewidth": 1, "linestyle": "--"}
    if "effect" in entry:
        return {"facecolor": COLOURS[int(entry["effect"] > 0)], "alpha": 0.3}
    return {"facecolor": YELLOW, "alpha": 0.7 * entry.get("weight", heaviest) / heaviest}
