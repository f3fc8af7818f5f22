"""For "is there a finding anywhere?": three questions, in place of sufficiency and the leak test.

No small part of a normal case proves it normal, and to show the finding wherever there is one tells the label. So even
perfect evidence fails those two tests.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.target import TargetAudit
from tellwhy.core import Figure, Option, decide, figure
from tellwhy.core.intervals import Mean
from tellwhy.core.notices import as_shown
from tellwhy.reports.wording import estimate

ODDS = 3
"""The evaluator sees the finding where its odds are this many times the base rate's."""
LEAST_ROWS = 20
_MOST_CLASSES_TRIED = 10


class Question(NamedTuple):
    needed: float
    present: bool
    """Whether it is about the rows that have the finding."""
    words: str


QUESTIONS = {
    "finding_shown": Question(0.8, True, "an independent model recognised it from the highlighted {units} alone"),
    "finding_absent": Question(0.9, False, "an independent model rightly saw no sign of it in the highlighted {units}"),
    "finding_removed": Question(
        0.5, True, "an independent model no longer saw it once the highlighted {units} were covered"
    ),
}


class Answer(NamedTuple):
    share: Figure
    rows: int
    groups: int


def _widened(share: Figure, good: np.ndarray, groups: np.ndarray) -> Figure:
    """To Wilson's interval at least. Where nearly all cases agree, resampling them shows no doubt."""
    if share is None:
        return None
    wilson = Mean.of(good.astype(float), groups).share()
    return share | {"low": min(share["low"], wilson["low"]), "high": max(share["high"], wilson["high"])}


class Finding(Check):
    key = "finding"
    tolerances = {name: question.needed for name, question in QUESTIONS.items()} | {"finding_odds": ODDS}

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self.asked = audit.finding

    def _answers(self, candidate: Candidate, rest: Tensor, label: int) -> dict[str, Answer]:
        """Each is over the rows that the evaluator gets right from the whole input, as it can judge only those."""
        audit, context = self.audit, self.context
        line = context.task.mean(context.task.base(context.held.with_targets(audit.gain.y)))[label].logit(1e-6)
        whole, kept, left = (
            (context.task.mean(outputs)[..., label].logit(1e-6) > line + math.log(ODDS)).numpy()
            for outputs in (audit.judged(audit.evaluator.whole), audit.judged(audit.evaluated(candidate)), rest)
        )
        has, answers = decide(audit.gain.y.numpy(), context.scorer.threshold) == label, {}
        for (name, question), good in zip(QUESTIONS.items(), (kept, ~kept, ~left), strict=True):
            among = (has == question.present) & (whole == question.present)
            draws = self.resampler.pooled_means(np.where(among, good, np.nan)).clip(0, 1)
            assert context.held.groups is not None
            groups = np.asarray(context.held.groups)[among[0]]
            share = _widened(figure(draws), good[0][among[0]], groups)
            answers[name] = Answer(share, len(groups), len(set(groups)))
        return answers

    def _rest(self, masks: Tensor) -> Tensor:
        return self.audit.judged(self.audit.evaluator.read(self.context.present - masks))

    def examine(self, candidate: Candidate) -> Findings | None:
        if self.asked is None or candidate.evidence is None or candidate.claim == "decision":
            return None
        label, named = self.audit.target.labels[self.asked], self.audit.target.finding_name(self.asked)
        answers = self._answers(candidate, self._rest(candidate.evidence.masks), self.asked)
        judged = {name: self._judge(QUESTIONS[name], answer, named) for name, answer in answers.items()}
        figures = {name.removeprefix("finding_"): answer.share for name, answer in answers.items()}
        rows = {"rows_with": answers["finding_shown"].rows, "rows_without": answers["finding_absent"].rows}
        return Findings(
            {"finding": {"label": label, "name": named, **figures, **rows}},
            {name: verdict for name, (verdict, _) in judged.items()},
            {name: reason for name, (_, reason) in judged.items()},
        )

    def _judge(self, question: Question, answer: Answer, named: str) -> tuple[str, str]:
        if doubt := self.audit.gain.doubt(len(self.context.held), 0):
            return "inconclusive", doubt
        rows = f"cases {'with' if question.present else 'without'} {named!r}"
        if (share := answer.share) is None or answer.groups < LEAST_ROWS:
            return "inconclusive", f"There are {answer.groups} independent {rows}, and a verdict needs {LEAST_ROWS}."
        needed = question.needed
        verdict = "pass" if share["low"] >= needed else "fail" if share["high"] < needed else "inconclusive"
        return verdict, (
            f"In {estimate(share, '.0%', needed)} of the {answer.rows:,} {rows}, "
            f"{question.words.format(units=self.context.units.plural)}. A pass needs {needed:.0%}. Only those cases "
            "count that it gets right with nothing covered. The interval allows for chance in its training, too."
        )

    def afterthoughts(self, candidate: Candidate, verdicts: dict[str, str]) -> list[str]:
        """Suggest the flag where one class, and no other, would answer all three questions."""
        failed = "fail" in (verdicts.get("sufficiency"), verdicts.get("mask_leak"))
        labels = self.audit.target.labels
        if not failed or candidate.evidence is None or not 0 < len(labels) <= _MOST_CLASSES_TRIED:
            return []
        rest = self._rest(candidate.evidence.masks)
        suited = [
            label
            for place, label in enumerate(labels)
            if all(
                answer.share and answer.groups >= LEAST_ROWS and answer.share["value"] >= QUESTIONS[name].needed
                for name, answer in self._answers(candidate, rest, place).items()
            )
        ]
        return [
            f"This evidence shows {label!r} where it is there, and nothing where it is not. If the task is to find "
            "that anywhere, honest evidence fails these two tests too: audit it with "
            f"{as_shown(Option('finding', label))}."
            for label in suited
            if len(suited) == 1
        ]
