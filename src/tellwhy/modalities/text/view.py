"""How texts are shown."""

from typing import Any, NamedTuple

from rich.text import Text

from tellwhy.core import Inputs, Units
from tellwhy.reports.cases import Case, View, effect_of
from tellwhy.reports.terminal import as_text
from tellwhy.reports.wording import clipped, joined

_MOST_CHARACTERS = 600
_MOST_QUOTED = 8
_LONGEST_GAP = 600
"""Characters of unkept text that are shown in one run."""


class Piece(NamedTuple):
    text: str
    entry: dict[str, Any] | None = None
    """The evidence that this run of text is, if it is any."""
    omitted: bool = False
    """The text stands for a long run that is not shown."""


def _pieces(text: str, entries: list[dict[str, Any]]) -> list[Piece]:
    """Kept words with only spaces between them form one run, unless each has a figure of its own."""
    runs: list[tuple[int, int, dict[str, Any]]] = []
    for entry in entries:
        start, end = entry["span"]
        if runs and "weight" not in entry and effect_of(entry) is None and not text[runs[-1][1] : start].strip():
            start = runs.pop()[0]
        runs.append((start, end, entry))
    pieces, done = [], 0
    for start, end, entry in runs:
        pieces += [*_gap(text[done:start]), Piece(text[start:end], entry)]
        done = end
    return pieces + _gap(text[done:])


def _gap(text: str) -> list[Piece]:
    if len(text) <= _LONGEST_GAP:
        return [Piece(text)] if text else []
    edge = _LONGEST_GAP // 3
    left_out = Piece(f" … {len(text) - 2 * edge:,} characters not shown … ", omitted=True)
    return [Piece(text[:edge]), left_out, Piece(text[-edge:])]


class TextView(View):
    template, abreast = "modalities/text/evidence.html", 0

    def passages(self, case: Case) -> dict[str | None, list[Piece]]:
        """The text in runs that are evidence and runs that are not: under None, or by column if there is a query."""
        texts = case.original if isinstance(case.original, dict) else {None: case.original}
        spans = [] if case.explanation.of_concepts else sorted(case.entries, key=lambda entry: entry["span"])
        return {
            column: _pieces(text, [entry for entry in spans if entry.get("column") == column])
            for column, text in texts.items()
        }

    def in_terminal(self, case: Case, coloured: bool) -> Text:
        """Without colour, evidence stands in brackets. Of attention, only the words above the mean weight do."""
        least = sum(entry.get("weight", 0) for entry in case.entries) / max(len(case.entries), 1) - 1e-6
        lines = []
        for column, pieces in self.passages(case).items():
            line = Text() if column is None else Text.assemble(as_text(f"{column}: ", "dim"))
            for piece in pieces:
                words = piece.text.replace("\n", " ")
                if piece.entry is not None and piece.entry.get("weight", 0) >= least:
                    line += as_text(words, "black on yellow") if coloured else as_text(f"[{words}]")
                else:
                    line += as_text(words, "dim" if piece.omitted else "")
            if (more := len(line) - _MOST_CHARACTERS) > 0:
                line = line[:_MOST_CHARACTERS] + Text(f" … {more:,} more characters", "dim")
            lines.append(line)
        return Text("\n").join(lines)

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        quoted = [f"“{clipped(entry['unit'], 80)}”" for entry in entries[:_MOST_QUOTED]]
        more = len(entries) - len(quoted)
        return joined([*quoted, *([f"{more} more"] if more else [])])

    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], None]:
        return {"text": inputs.original(row)}, None


VIEW = TextView()
