"""Agreement across seeds: the overlap with the same method fitted again, and with random masks of those sizes."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tellwhy.audits.candidates import Candidate, ModelAdapter
from tellwhy.audits.checks.base import Check, Entry, Findings
from tellwhy.audits.checks.differences import jaccard
from tellwhy.fitted.model import train_explainer
from tellwhy.reports.wording import Score, value_of


class Seeds(Check):
    key = "across_seeds"

    def examine(self, candidate: Candidate) -> Findings | None:
        adapter, evidence, audit = candidate.adapter, candidate.evidence, self.audit
        if adapter is None or evidence is None or audit.options.seeds == 1:
            return None
        others = [
            self._refitted(adapter, step).explain(candidate.size)[1].masks for step in range(1, audit.options.seeds)
        ]
        chance = [audit.controls.random(masks.sum(1)) for masks in others]
        overlap, random = (
            self.resampler.mean(np.mean([jaccard(evidence.masks, masks) for masks in family], 0))
            for family in (others, chance)
        )
        return Findings({"across_seeds": {"other_seeds": len(others), "overlap": overlap, "random": random}})

    def _refitted(self, adapter: ModelAdapter, step: int) -> ModelAdapter:
        model, audit = adapter.model, self.audit
        loop = copy.copy(audit.loop)
        loop.seed, loop.overrides = model.settings.seed + step, model.settings.overrides()
        training = replace(audit.context_for(adapter).training, loop=loop)
        if model.facts.explains_a_model and audit.explained_train is not None:
            training = replace(training, train=training.train.with_targets(audit.explained_train))
        factory = model.factory.covering(training.train.inputs)
        head = replace(model.heads[0], explainer=train_explainer(factory, model.target.outputs, training))
        return replace(adapter, model=replace(model, heads=[head]))

    @staticmethod
    def lines(entry: Entry, headline: Score) -> Iterator[str]:
        overlap, random = (value_of(entry["across_seeds"][key], ".2f") for key in ("overlap", "random"))
        yield f"Overlap across seeds: {overlap} (random: {random})."
