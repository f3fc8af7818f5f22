"""One row's attributions as steps from the base to the prediction. Pages, figures and terminals all draw this."""

from typing import NamedTuple, Self

import numpy as np

from tellwhy.reports.attributions import value_of
from tellwhy.reports.cases import Case
from tellwhy.reports.wording import number, readable

_STEPS, _MOST_STEPS = 8, 15
"""The largest effects that get a step of their own, and how many may once the evidence has joined them."""
_NEGLIGIBLE = 1e-3
"""An effect under this share of the largest joins the other columns."""


class Step(NamedTuple):
    name: str
    value: str | None
    """None for the step that stands for all the other columns."""
    effect: float
    start: float
    kept: bool
    """Whether it is in the evidence."""


class Waterfall(NamedTuple):
    base: float
    steps: list[Step]
    end: float
    threshold: float | None
    """Where the user's threshold lies on the scale."""
    others: list[tuple[str, str, float]]
    """The name, value and effect of each factor without a step of its own, largest first."""
    low: float
    high: float
    """The least and the most that is drawn."""

    @classmethod
    def of(cls, case: Case) -> Self:
        explanation, factors = case.explanation, case.explanation.factors
        by_column = (case.sign * explanation.columns["attributions"][case.row] + 0.0).tolist()
        effects = (
            by_column
            if len(factors) == len(by_column)
            else [sum(map(by_column.__getitem__, factor.columns)) for factor in factors]
        )
        cells, evidence, sizes = case.cells, set(case.positions), np.abs(effects)
        order, least = np.argsort(-sizes, kind="stable").tolist(), _NEGLIGIBLE * sizes.max()
        kept = [at for at in order if factors[at].columns[0] in evidence][:_MOST_STEPS]
        largest = [at for at in order[: _STEPS + (len(order) == _STEPS + 1)] if sizes[at] > least and at not in kept]
        shown = {*kept, *largest[: _MOST_STEPS - len(kept)]}
        steps, others, reached = [], [], case.base
        for at in order:
            name, value = factors[at].title, readable(value_of(factors[at], cells), 6)
            if at in shown:
                steps.append(Step(name, value, effects[at], reached, at in kept))
                reached += effects[at]
            else:
                others.append((name, value, effects[at]))
        if others:
            rest = sum(effect for _, _, effect in others)
            steps.append(Step(f"{len(others):,} other column{'s' * (len(others) > 1)}", None, rest, reached, False))
            reached += rest
        given = case.record["settings"]["threshold"]
        line = np.nan if given is None or case.scale.placed is None else case.scale.placed(given)
        threshold = None if np.isnan(line) else line
        places = [*(step.start for step in steps), reached, *([] if threshold is None else [threshold])]
        return cls(case.base, steps, reached, threshold, others, min(places), max(places))


def base_in_words(case: Case) -> str:
    """What the base comes to as a prediction. It is empty where that is the same number, or cannot be told."""
    if case.scale.predicted is None:
        return ""
    return case.reading(case.scale.predicted(case.base))


def end_in_words(case: Case) -> str:
    """The model's own answer, which the steps reach."""
    if case.regression:
        return case.prediction() if case.scale.predicted else ""
    if case.likelihood is None:
        return case.prediction()
    chances, record = case.record["probabilities"], case.record
    classes = [case.outcome] if len(chances) == 2 else filter(None, [record["effects_on"], record.get("versus")])
    return ", and ".join(f"{case.reading(chances[label])} probability of {label}" for label in classes)


def threshold_in_words(case: Case) -> str:
    given = case.record["settings"]["threshold"]
    return f"{given:,.15g}" if case.regression else number(100 * given, ".6g") + "%"
