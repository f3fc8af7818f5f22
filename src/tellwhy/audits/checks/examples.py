"""Some held-out rows as each explanation sees them. They are in the report alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check
from tellwhy.audits.target import TargetAudit
from tellwhy.core import Explanation
from tellwhy.data.splits import strata_of
from tellwhy.fitted import explaining
from tellwhy.options.commands import ExplainOptions
from tellwhy.reports.cases import Case
from tellwhy.reports.wording import chance, number
from tellwhy.results.about import files_of

_EXAMPLES = 10
_WALKED_ROWS = 4
_CLEAR_DIRECTION, _NEARLY_ALL = 0.6, 0.9


class Example(NamedTuple):
    cases: dict[str, Case]
    truth: object
    explained: str | None
    """The explained model's own prediction, in words."""
    directions: dict[str, str]
    """For each explanation with signs: which way a positive one pushes."""

    @property
    def first(self) -> Case:
        return next(iter(self.cases.values()))


class Examples(Check):
    folded = False

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self.rows = self._draw()
        truths = audit.target.predictions(self.context.held.y[self.rows].numpy()).tolist()
        self.examples = [
            Example({}, truth, self._explained(row), {}) for row, truth in zip(self.rows, truths, strict=True)
        ]

    def _explained(self, row: int) -> str | None:
        audit = self.audit
        if audit.explained is None or audit.asked is None:
            return None
        mean = audit.explained[[row]].numpy()
        (prediction,) = audit.target.predictions(mean, audit.asked.threshold).tolist()
        if self.context.task.regression:
            return number(prediction, "auto")
        if mean.shape[1] == 2:
            return f"{prediction} ({chance(mean[0, 1])} chance of {audit.target.labels[1]})"
        return f"{prediction} ({chance(mean.max())})"

    def _direction_of_scores(self, values: np.ndarray) -> str:
        """Somebody else's scores do not say what they are for. Their totals show it, if they follow the predictions."""
        audit, totals, labels = self.audit, values.sum(1), self.audit.target.labels
        mean = self.context.task.mean(audit.evaluator.whole.labels[0]) if audit.explained is None else audit.explained
        if values.min() >= 0:
            return "the scores are sizes, with no direction"
        if mean.shape[1] <= 2 and np.ptp(totals) and np.ptp(predicted := mean[:, -1].numpy()):
            agreement = spearmanr(totals, predicted).statistic
            if abs(agreement) >= _CLEAR_DIRECTION:
                ways = [f"towards {label}" for label in labels] or ["the prediction down", "the prediction up"]
                return f"+ pushes {ways[int(agreement > 0)]}, to judge by the scores' totals"
        if labels and (totals > 0).mean() >= _NEARLY_ALL:
            return "+ pushes towards the row's predicted class, to judge by the scores' totals"
        return "the scores' totals do not show which way + pushes, so check what they were made for"

    def _draw(self) -> np.ndarray:
        """Random held-out rows, as evenly over the classes as they allow. They are not chosen for looking good."""
        strata = strata_of(self.context.held.y.numpy())
        order = np.random.default_rng(self.audit.loop.seed).permutation(len(strata))
        turn = np.zeros(len(order), int)
        for stratum in np.unique(strata):
            turn[strata[order] == stratum] = np.arange((strata == stratum).sum())
        chosen = order[np.argsort(turn, kind="stable")[:_EXAMPLES]]
        return chosen[np.argsort(strata[chosen], kind="stable")]

    def examine(self, candidate: Candidate) -> None:
        shown = self.context.held.index[self.rows]
        explanation = self._explanation(candidate, shown).named({"row": self.audit.held.data.numbers[shown]})
        about = files_of(
            self.audit.held.data.source.take(shown), self.audit.modality.settings, type(self.audit.modality)
        )
        explanation = replace(explanation, about=about, unread=self.audit.unread)
        direction = None if candidate.values is None else self._direction_of_scores(candidate.values)
        for row, example in enumerate(self.examples):
            case = example.cases[candidate.name] = Case(explanation, row)
            if case.signed:
                example.directions[candidate.name] = direction or f"+ pushes {case.direction(1)}"

    def _explanation(self, candidate: Candidate, shown: np.ndarray) -> Explanation:
        """A model's own; or somebody's masks, with the evaluator's prediction from them."""
        audit, adapter, options = self.audit, candidate.adapter, ExplainOptions(threshold=candidate.threshold)
        if adapter is not None:
            return explaining.explain_rows(
                adapter.model.explainer, adapter.model.target, adapter.rows.inputs, shown, options
            )
        assert candidate.evidence is not None
        mean = self.context.task.mean(audit.evaluated(candidate).labels[0, self.rows]).numpy()
        columns = explaining.answer_columns(mean, audit.target, candidate.threshold)
        listed = audit.explanation(candidate.evidence, self.rows)
        scores = (
            {} if candidate.values is None else {"effect": candidate.values[self.rows][listed.owners, listed.positions]}
        )
        return replace(
            listed, columns=columns, evidence={**listed.evidence, **scores}, labels=tuple(audit.target.labels)
        )

    @property
    def walks(self) -> dict[str, list[Example]]:
        """For each explanation that has steps, a few of the examples, spread over their classes."""
        few = self.examples[:: max(1, len(self.examples) // (_WALKED_ROWS - 1))][:_WALKED_ROWS]
        return {name: few for name, case in few[0].cases.items() if case.steps}
