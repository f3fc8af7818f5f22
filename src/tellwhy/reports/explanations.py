"""Explanations as a page, or as part of a notebook: which units are used, and then the rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from tellwhy.core import Explanation
from tellwhy.reports.cases import Case, View
from tellwhy.reports.render import page, render
from tellwhy.reports.summary import summary_of

_MOST_UNITS = 15


def explanations_page(
    targets: Mapping[str, Explanation],
    view: View,
    most_rows: int,
    total: int,
    warnings: Sequence[str] = (),
    groups: np.ndarray | None = None,
    notebook: bool = False,
) -> str:
    """The first ``most_rows`` of ``total`` rows. For a notebook, a fragment whose style reaches nothing else."""
    parts = {name: _Part(explanation, view, most_rows) for name, explanation in targets.items()}
    patients: dict[object, list[int]] = defaultdict(list)
    for row in range(len(next(iter(parts.values())).cases)):
        patients[row if groups is None or groups[row] is None else groups[row]].append(row)
    shown = {"parts": parts, "patients": patients, "total": total, "view": view, "warnings": warnings}
    body = render("reports/templates/explanations.html", notebook=notebook, **shown)
    if notebook:
        return str(render("reports/templates/fragment.html", body=body))
    direct = any(explanation.claim == "decision" for explanation in targets.values())
    return page("Reasons for your model's predictions" if direct else "Explanations for " + ", ".join(targets), body)


class _Part:
    def __init__(self, explanation: Explanation, view: View, most_rows: int) -> None:
        self.explanation, self.view = explanation, view
        self.cases = [Case(explanation, row) for row in range(min(most_rows, len(explanation)))]
        self.concepts, units = explanation.of_concepts, explanation.units
        self.noun, self.plural = ("concept", "concepts") if self.concepts else (units.noun, units.plural)
        self.mean_kept = len(explanation.positions) / max(len(explanation), 1)
        self.not_held = int(np.sum(np.logical_not(explanation.columns.get("held", True))))
        self.disagreeing = int(np.sum(explanation.columns.get("disagrees", 0)))

    @cached_property
    def _usage(self) -> pd.DataFrame:
        """Where every unit is listed in every row, how often says nothing: weight or size of effect sets the order."""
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
        return max(0, len(self._usage) - _MOST_UNITS)

    def maps(self) -> dict[str, Markup]:
        """Where the units are places, the usage over their grid, by caption."""
        grid, usage = self.explanation.units.grid, self._usage
        if self.concepts or grid is None:
            return {}
        heat_map = partial(self.view.heat_map, self.explanation.inputs)
        maps = {f"Share of rows that keep each {self.noun}": heat_map(usage["unit"], usage["share"])}
        if "mean_effect" in usage:
            maps["Mean effect, where kept"] = heat_map(usage["unit"], usage["mean_effect"], signed=True)
        return maps
