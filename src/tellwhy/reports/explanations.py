"""Explanations as a page, or as part of a notebook: what they claim, which units are used, and the list of rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np
import pandas as pd
from markupsafe import Markup

from tellwhy.core import Explanation, notice
from tellwhy.reports.attributions import Attributions
from tellwhy.reports.beeswarm import Beeswarm, Swarm, beeswarm_of
from tellwhy.reports.cases import Case, View
from tellwhy.reports.render import page, render
from tellwhy.reports.review import PER_PAGE, Review
from tellwhy.reports.summary import attributed_summary, summary_of

_MOST_UNITS = 15
_MOST_SWARMS = 10
_IN_A_NOTEBOOK = 10


class Piece(Protocol):
    """Some rows' explanations."""

    @property
    def targets(self) -> Mapping[str, Explanation]: ...
    @property
    def skipped(self) -> Sequence[Mapping[str, Any]]: ...
    @property
    def skipped_files(self) -> Sequence[str | None]: ...
    @property
    def caveat(self) -> str | None: ...


def explanations_page(first: Piece, rest: Iterable[Piece], view: View) -> str:
    most = view.page_rows(next(iter(first.targets.values())).units)
    shown = _Shown(first, view, most if most <= 1000 else max(1000, most // len(first.targets)))
    for piece in rest:
        shown.add(piece)
    if (total := shown.review.total) > shown.review.most:
        notice(f"The page holds the {shown.review.most:,} rows most worth a look, of {total:,}. A .csv holds them all.")
    direct = any(explanation.claim == "decision" for explanation in first.targets.values())
    title = "Reasons for your model's predictions" if direct else "Evidence for " + ", ".join(first.targets)
    return page(title, shown.render(notebook=False))


def explanations_fragment(piece: Piece, view: View) -> str:
    """The first rows, for a notebook: it has no script, and its style reaches nothing else."""
    shown = _Shown(piece, view, _IN_A_NOTEBOOK, _IN_A_NOTEBOOK)
    return str(render("reports/templates/fragment.html", body=shown.render(notebook=True)))


class _Shown:
    def __init__(self, first: Piece, view: View, most: int, only_first: int | None = None) -> None:
        self.view, self.caveat, self.skipped = view, first.caveat, 0
        self.parts = {name: _Part(explanation, view) for name, explanation in first.targets.items()}
        self.review = Review(first.targets, view, most)
        self.add(first, only_first)

    def add(self, piece: Piece, only_first: int | None = None) -> None:
        skipped = [{**record, "file": file} for record, file in zip_longest(piece.skipped, piece.skipped_files)]
        self.review.add(piece.targets, skipped, only_first)
        self.skipped += len(piece.skipped)
        for name, explanation in piece.targets.items():
            self.parts[name].count(explanation)

    def render(self, notebook: bool) -> Markup:
        tops = {
            column: max((part.top(column) for part in self.parts.values()), default=1)
            for column in ("share", "mean_effect")
        }
        per_page = len(self.review.lines) if notebook else PER_PAGE
        return render(
            "reports/templates/explanations.html", notebook=notebook, tops=tops, per_page=per_page, **vars(self)
        )


class _Part:
    """One target. Its counts are of all the rows, and its usage of the first piece's."""

    def __init__(self, explanation: Explanation, view: View) -> None:
        self.explanation, self.view, self.counts = explanation, view, Counter[str]()
        self.first = Case(explanation, 0) if len(explanation) else None
        self.concepts, units = explanation.of_concepts, explanation.units
        self.noun, self.plural = ("concept", "concepts") if self.concepts else (units.noun, units.plural)
        self.on_grid = not self.concepts and units.grid is not None
        self.attributions = Attributions(explanation) if "attributions" in explanation.columns else None

    def count(self, piece: Explanation) -> None:
        error = piece.about.get("error", np.zeros(0)) if piece.labels else np.zeros(0)
        self.counts.update(
            rows=len(piece),
            kept=int(Attributions(piece).kept.sum()) if self.attributions else piece.units_kept,
            unheld=int(np.sum(np.logical_not(piece.columns.get("held", True)))),
            disagrees=int(np.sum(piece.columns.get("disagrees", 0))),
            labelled=int(np.isfinite(error).sum()),
            wrong=int((error == 1).sum()),
        )

    @cached_property
    def _usage(self) -> pd.DataFrame:
        """Where every unit is listed in every row, how often says nothing: weight or size of effect sets the order."""
        if self.attributions:
            usage, factors = attributed_summary(self.attributions, self.view, _MOST_UNITS), self.attributions.factors
            return usage.assign(title=[factors[at].title for at in usage.index])
        explanation, usage = self.explanation, summary_of(self.explanation, self.view)
        for field, name in ("weight", "attention"), ("contribution", "size"):
            if field in explanation.evidence:
                totals = pd.Series(np.abs(explanation.evidence[field])).groupby(explanation.evidence["unit"]).sum()
                usage[name] = usage["unit"].map(totals / (totals.sum() or 1))
                usage = usage.sort_values(name, ascending=False, kind="stable")
        return usage

    @property
    def usage(self) -> list[dict[Any, Any]]:
        return self._usage.head(_MOST_UNITS).to_dict("records")

    @property
    def unlisted(self) -> int:
        return max(0, len(self.explanation.factors or self._usage) - _MOST_UNITS)

    @property
    def moved(self) -> str:
        """What a positive effect raises."""
        if len(labels := self.explanation.labels) == 2:
            return f"the probability of {labels[1]}"
        return "the predicted class" if labels else "the prediction"

    @cached_property
    def beeswarm(self) -> Beeswarm:
        assert self.attributions is not None
        return beeswarm_of(self.attributions, self._usage.index[:_MOST_SWARMS].tolist())

    @property
    def swarms(self) -> list[tuple[dict[Any, Any], Swarm]]:
        return list(zip(self.usage, self.beeswarm.swarms, strict=False))

    def top(self, column: str) -> float:
        return float(np.nanmax(np.abs(self._usage[column].to_numpy()), initial=0)) if column in self._usage else 0

    def map_of(self, column: str, top: float) -> Markup:
        usage, signed = self._usage, column != "share"
        return self.view.heat_map(self.explanation.inputs, usage["unit"], usage[column], top or 1, signed=signed)
