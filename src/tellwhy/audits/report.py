"""``report.html``: an audit's verdicts, the figures behind them, and examples."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from markupsafe import Markup

from tellwhy.reports import wording
from tellwhy.reports.cases import Case
from tellwhy.reports.explanations import DRAWING
from tellwhy.reports.plots import heat_map, score_curve
from tellwhy.reports.render import page, render
from tellwhy.reports.wording import SCORES

_BESIDE_HEADLINE = {"auroc": "accuracy", "accuracy": "auroc", "r2": "rmse", "map": "mrr"}
_OPEN_COLUMNS = 10
"""A table with more columns than this folds away those that no explanation kept."""
_MOST_COLUMNS = 20
_WALKED_ROWS = 4


def report(parts: list[tuple[dict[str, Any], dict[str, Any]]]) -> str:
    """One offline page from each target's part of ``audit.json`` and its exhibits."""
    targets = [_Target(content, exhibits) for content, exhibits in parts]
    title = "Audit of the evidence for " + ", ".join(str(target.content["target"]) for target in targets)
    return page(title, render("reports/templates/report.html", targets=targets, wording=wording, **DRAWING))


class _Example:
    """One held-out row, as each explanation sees it."""

    def __init__(self, cases: dict[str, Case], truth: Any) -> None:
        self.cases, self.first = cases, next(iter(cases.values()))
        self.truth = self.first.label(truth)

    def columns(self) -> tuple[list[tuple[str, Any, list[Any]]], dict[str, Any]]:
        """A table row's name, value and each explanation's entry (or None) for the open cells; and the folded cells."""
        entries = [{entry["unit"]: entry for entry in case.entries} for case in self.cases.values()]
        cells = {name: value for case in self.cases.values() for name, value in case.original.items()}
        places = [{name: place for place, name in enumerate(kept)} for kept in entries]
        best = {name: min(found[name] for found in places if name in found) for kept in entries for name in kept}
        shown = set(cells if len(cells) <= _OPEN_COLUMNS else sorted(best, key=best.__getitem__)[:_MOST_COLUMNS])
        lines = [(name, value, [kept.get(name) for kept in entries]) for name, value in cells.items() if name in shown]
        return lines, {name: value for name, value in cells.items() if name not in shown}


class _Target:
    def __init__(self, content: dict[str, Any], exhibits: dict[str, Any]) -> None:
        self.content, self.exhibits = content, exhibits
        self.entries: dict[str, dict[str, Any]] = content["explanations"]
        self.judged = self.having("evaluated")
        self.headline = SCORES[content["headline"]]
        self.pair = self.headline, SCORES[_BESIDE_HEADLINE[self.headline.key]]

    def having(self, key: str) -> dict[str, dict[str, Any]]:
        return {name: entry for name, entry in self.entries.items() if entry.get(key)}

    @cached_property
    def score_lines(self) -> list[tuple[str, str, Mapping[str, Any]]]:
        """Whose scores, read by whom, and the scores: every set that the audit has."""
        content = self.content
        lines = [
            ("Explained model", "own", content.get("explained_model")),
            ("All features", "own", content.get("all_features")),
            ("All features", "evaluated", content["full"]),
        ]
        for name, entry in self.entries.items():
            readers = ("own, from the whole input", "own_full"), ("own", "own"), ("evaluated", "evaluated")
            lines += [(name, reader, entry[key]) for reader, key in readers]
        return [(name, reader, scores) for name, reader, scores in lines if scores]

    @property
    def scores(self) -> list[wording.Score]:
        return [score for key, score in SCORES.items() if any(line.get(key) for *_, line in self.score_lines)]

    @cached_property
    def curve(self) -> Markup | None:
        return score_curve(self.content)

    def usage_map(self, name: str) -> Markup:
        usage = self.entries[name]["usage"]
        return heat_map(self.content["grid"], [use["unit"] for use in usage], [use["share"] for use in usage])

    @cached_property
    def examples(self) -> list[_Example]:
        return [
            _Example({name: Case(found, row) for name, found in self.exhibits["examples"].items()}, truth)
            for row, truth in enumerate(self.exhibits["truth"])
        ]

    @property
    def walks(self) -> dict[str, list[_Example]]:
        """For each explanation that has steps, a few of the examples, spread over their classes."""
        few = self.examples[:: max(1, len(self.examples) // (_WALKED_ROWS - 1))][:_WALKED_ROWS]
        return {name: few for name in self.entries if few and few[0].cases[name].steps}

    def sections(self) -> dict[str, Markup]:
        """The findings that belong to one kind of claim."""
        found = {}
        for name, entry in self.entries.items():
            if entry["claim"] == "additive":
                from tellwhy.reports import senn

                found[name] = senn.section(name, entry, self.exhibits["sections"][name])
            elif entry["claim"] == "attention":
                from tellwhy.audits.checks.attention import section as attention

                found[name] = attention.section(name, entry, self.exhibits["sections"][name])
        return found
