"""Fidelity: how closely the evidence reproduces the model that is being explained."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Entry, Findings
from tellwhy.audits.context import Gain
from tellwhy.audits.scores import Scorer
from tellwhy.core import figure, warn
from tellwhy.reports.wording import Score, estimate

_TRAILING = 0.02


class Fidelity(Check):
    key = "fidelity"

    def examine(self, candidate: Candidate) -> Findings | None:
        audit = self.audit
        if audit.explained is None:
            return None
        if audit.labelled and candidate.adapter is not None and candidate.adapter.model.facts.explains_a_model:
            self._warn_if_trailing(audit.own(candidate, full=True), self.context.task.output(audit.explained))
        if candidate.evidence is None:
            return None
        readers = {"evaluated": audit.evaluated(candidate).reference, "own": audit.own(candidate)}
        scorer = audit.scorer(candidate)
        measure = partial(self._fidelity, explained=audit.explained, scorer=scorer)
        return Findings({"fidelity": {key: None if out is None else measure(out) for key, out in readers.items()}})

    def overall(self) -> dict[str, Any]:
        audit, context = self.audit, self.context
        caveats = {
            one.name: one.adapter.model.caveat for one in audit.candidates if one.adapter and one.adapter.model.caveat
        }
        stand_ins = {"stand_ins": caveats} if caveats else {}
        if audit.explained is None or not audit.labelled:
            return stand_ins
        return stand_ins | {"explained_model": context.scorer.figures(context.task.output(audit.explained))}

    def _warn_if_trailing(self, own: Tensor | None, explained: Tensor) -> None:
        scorer = self.context.scorer
        ours, theirs = None if own is None else scorer.brief(own), scorer.brief(explained)
        if ours and theirs and ours["value"] < theirs["value"] - _TRAILING:
            self.audit.notes.append(
                f"From the whole input, tellwhy's reader scores {ours['value']:.3f} ({scorer.headline}) and the "
                f"explained model {theirs['value']:.3f}. The evidence may miss what only that model sees."
            )
            warn(self.audit.notes[-1])

    def _fidelity(self, output: Tensor, explained: Tensor, scorer: Scorer) -> dict[str, Any]:
        task, resampler = self.context.task, self.resampler
        retained = {"retained": figure(Gain(self.context, task.output(explained), explained).retained(output))}
        draws = replace(scorer, y=explained).draws(output, brief=True)
        if task.regression:
            return retained | {"rmse": figure(draws["rmse"])}
        divergence = resampler.pooled_means(task.divergence(output, explained).numpy()).clip(0)
        return retained | {"agreement": figure(draws["accuracy"]), "kl": figure(divergence)}

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        if "agreement" in (fidelity := entry["fidelity"]["evaluated"]):
            agreement = estimate(fidelity["agreement"], ".1%")
            yield f"From the evidence, the evaluator guesses the explained model's class in {agreement}."
        else:
            yield f"RMSE from the explained model's values: {estimate(fidelity['rmse'], 'auto')}."
