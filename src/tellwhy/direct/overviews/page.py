"""A finished overview, and its page."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tellwhy.direct.overviews.group_rates import SCALES, ratio_in_words
from tellwhy.direct.overviews.records import EXAMPLES, percent
from tellwhy.direct.overviews.subject import Subject
from tellwhy.direct.overviews.testing import LEAST_EFFECT, Tested
from tellwhy.modalities import view_of
from tellwhy.modalities.patterns.base import Pattern
from tellwhy.reports.saved import Saved

CAUTION = (
    "A person must judge which of these is a shortcut: a model also relies on what it should. "
    "Finding no shortcut does not show that there is none."
)
FAIRNESS = (
    "No figure here can show that a model is fair. Equal rates can hide unequal treatment, labels can be biased, and "
    "other groups were not compared."
)
_CERTAINTIES = {
    "clear": "clearly relied on",
    "probable": "probably relied on",
    "small": "a real but small effect",
    "unsettled": "neither shown nor ruled out",
    "ruled_out": "no large effect",
}
_DRAWN_UNITS = 12
_LONGEST_ID = 20


class Overview(Saved):
    """Reads as the dict that ``overview.json`` holds, and draws its report in a notebook."""

    _json, _format = "overview.json", 1

    def __repr__(self) -> str:
        patterns = self["patterns"]
        lines = [
            f"{number}. {one['sentence']}"
            for number, one in enumerate(patterns, 1)
            if self["suspected"] or one["relied_on"] or _is_open_mark(one)
        ]
        if not any(one["relied_on"] for one in patterns):
            lines.append(f"The model is not shown to rely on any of the patterns that were tested ({len(patterns)}).")
        groups = [*self["subgroup_summaries"].values(), *self["differences"], FAIRNESS] if self["subgroups"] else []
        return "\n".join(filter(None, [self["caveat"], *groups, *lines, CAUTION]))


def _is_open_mark(pattern: dict[str, Any]) -> bool:
    """A mark that is not called relied on, and is not cleared either."""
    return bool(pattern["is_mark"] and pattern["certainty"] in ("small", "unsettled"))


class Exhibit(NamedTuple):
    """What a kind of data's ``pattern`` macro draws. Rows are places in ``pattern.sample``."""

    pattern: Pattern
    examples: list[dict[str, Any]]
    rows: np.ndarray
    """The tested decisions that show it."""
    lacking: np.ndarray
    """Some tested rows that do not."""
    paste: tuple[int, int, str, str] | None
    """A row whose decision followed the pattern, and the pattern's source; and the decisions before and after."""


def _exhibit(subject: Subject, tested: Tested) -> Exhibit:
    pattern, moves, labels, paste = tested.pattern, tested.pasted, subject.class_names, None
    if moves and moves.lenders and (worked := np.flatnonzero(moves.real & ~moves.control)).size:  # type: ignore[operator]
        row, source = moves.rows[worked[0]], moves.lenders[0][worked[0]]
        paste = row, source, labels[subject.own.decided[row]], labels[pattern.label]
    return Exhibit(
        pattern,
        tested.examples(EXAMPLES),
        tested.showing,
        subject.testing[~pattern.shown[subject.testing]][:EXAMPLES],
        paste,
    )


def _row_name(subject: Subject, row: int) -> str:
    """Of a long id, such as a path, only the end."""
    number, *ids = map(str, filter(lambda part: part is not None, subject.named(row).values()))
    return " · ".join([number, *(one if len(one) <= _LONGEST_ID else "…" + one[1 - _LONGEST_ID :] for one in ids)])


def _mended(pattern: dict[str, Any]) -> float:
    errors = pattern["errors"]
    return errors["rows"] * errors["mended"]["value"] if errors["mended"] else 0.0


def overview_page(content: dict[str, Any], subject: Subject, tested: list[Tested]) -> str:
    from tellwhy.reports.plots import effect_by_value
    from tellwhy.reports.render import page, render

    numbered = list(enumerate(content["patterns"], 1))
    relied = [(number, one) for number, one in numbered if one["relied_on"]]
    body = render(
        "direct/overviews/page.html",
        **content,
        numbered=numbered,
        compared=numbered if content["suspected"] else relied,
        relied=relied,
        open_marks=[(number, one) for number, one in numbered if _is_open_mark(one)],
        class_of=lambda number: subject.class_names[tested[number - 1].pattern.label],
        certainties=_CERTAINTIES,
        scale=SCALES[content["effects_in"]],
        ratio_in_words=ratio_in_words,
        fairness=FAIRNESS,
        by_errors=sorted(relied, key=lambda pair: -_mended(pair[1])) if "accuracy" in content else [],
        exhibit=lambda number: _exhibit(subject, tested[number - 1]),
        charts=effect_by_value([unit for unit in content["units"] if unit["by_value"]][:_DRAWN_UNITS]),
        view=view_of(content["kind"]),
        row_name=partial(_row_name, subject),
        percent=percent,
        caution=CAUTION,
        least_effect=LEAST_EFFECT,
    )
    return page("What the model relies on" + (f" for {subject.target}" if subject.target else ""), body)
