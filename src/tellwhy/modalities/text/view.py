"""How texts are shown."""

from typing import TYPE_CHECKING, Any

import numpy as np
from rich.text import Text

from tellwhy.core import InputError, Inputs, Units
from tellwhy.modalities.text.pieces import Piece
from tellwhy.reports.cases import Case, View
from tellwhy.reports.terminal import as_text
from tellwhy.reports.wording import clipped, joined, whole_words

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_MOST_CHARACTERS = 600
_MOST_QUOTED = 8
_LONGEST_GAP = 600
"""Characters of unkept text that are shown in one run."""


def _pieces(text: str, entries: list[dict[str, Any]], apart: bool) -> list[Piece]:
    """Kept words with only spaces between them form one run, unless each has a figure of its own, or they stay
    ``apart``."""
    runs: list[tuple[int, int, dict[str, Any]]] = []
    for entry in entries:
        start, end = entry["span"]
        if runs and not entry.keys() & {"weight", "effect"} and not apart and not text[runs[-1][1] : start].strip():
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
    head, tail = (whole_words(text, _LONGEST_GAP // 3, last=last) for last in (False, True))
    return [Piece(head), Piece(text[len(head) : len(text) - len(tail)], omitted=True), Piece(tail)]


class TextView(View):
    template, abreast = "modalities/text/evidence.html", 0
    nothing = "no text at all"
    key, panels_across = "The evidence is marked in the text.", 1

    def page_rows(self, units: Units) -> int:
        return 10_000

    def searchable(self, case: Case) -> dict[str, str]:
        asked = {"prompt": case.record["prompt"], "answer": case.prediction()} if "claims" in case.record else {}
        return (case.original if isinstance(case.original, dict) else {"text": case.original}) | asked

    def panel_size(self, case: Case) -> tuple[float, float]:
        from tellwhy.modalities.text.figure import size_of

        return size_of(self.passages(case))

    def draw(self, panel: "SubFigure", case: Case) -> None:
        from tellwhy.modalities.text.figure import draw

        draw(panel, self.passages(case), case)

    def original_mask(self, case: Case) -> np.ndarray:
        """By character."""
        if isinstance(case.original, dict):
            raise InputError("A query and its text are two strings. Use the spans in to_frame().")
        mask = np.zeros(len(case.original), bool)
        for entry in case.entries:
            mask[slice(*entry["span"])] = True
        return mask

    def passages(self, case: Case) -> dict[str | None, list[Piece]]:
        """The text in runs that are evidence and runs that are not: under None, or by column if there is a query."""
        texts = case.original if isinstance(case.original, dict) else {None: case.original}
        marked = [*case.entries, *(entry | {"against": True} for entry in case.against)]
        spans = [] if case.explanation.of_concepts else sorted(marked, key=lambda entry: entry["span"])
        return {
            column: _pieces(
                text, [entry for entry in spans if entry.get("column") == column], case.explanation.claim == "decision"
            )
            for column, text in texts.items()
        }

    def in_terminal(self, case: Case, coloured: bool) -> Text:
        """Without colour, evidence stands in brackets. Of attention, only the words above the mean weight do."""
        least = sum(entry.get("weight", 0) for entry in case.entries) / max(len(case.entries), 1) - 1e-6
        lines = []
        for column, pieces in self.passages(case).items():
            line = Text() if column is None else Text.assemble(as_text(f"{column}: ", "dim"))
            for place, piece in enumerate(pieces):
                words = whole_words(piece.shown, max(1, _MOST_CHARACTERS - len(line))).replace("\n", " ")
                if piece.entry is not None and "against" not in piece.entry and piece.entry.get("weight", 0) >= least:
                    line.append(as_text(words, "black on yellow") if coloured else as_text(f"[{words}]"))
                else:
                    line.append(as_text(words, "dim" if piece.omitted else ""))
                if len(words) < len(piece.shown) or (len(line) >= _MOST_CHARACTERS and pieces[place + 1 :]):
                    more = sum(len(one.text) for one in pieces[place:]) - len(words) * (not piece.omitted)
                    line.append(f" … {more:,} more characters", "dim")
                    break
            lines.append(line)
        return Text("\n").join(lines)

    def claims_on(self, case: Case, entry: dict[str, Any]) -> list[int]:
        """The numbers of the sentences of an answer that rest on this one."""
        sources = ([one["span"] for one in claim["evidence"]] for claim in case.record["claims"])
        return [number for number, spans in enumerate(sources, 1) if entry["span"] in spans]

    def in_words(self, entries: list[dict[str, Any]], units: Units) -> str:
        quoted = [f"“{clipped(entry['unit'].rstrip(' .') or entry['unit'], 80)}”" for entry in entries[:_MOST_QUOTED]]
        more = len(entries) - len(quoted)
        return joined([*quoted, *([f"{more} more"] if more else [])])

    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], None]:
        return {"text": inputs.original(row)}, None


VIEW = TextView()
