"""Scores: a model's own, and the evaluator's from the evidence, beside controls and at other sizes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tellwhy.audits.candidates import Candidate, ModelAdapter
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.scores import difference, figures
from tellwhy.core import Amount, figure
from tellwhy.fitted.base import MaskSet, top
from tellwhy.fitted.base.units import ceilings
from tellwhy.reports.wording import SCORES, Score

_SHARES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75)


class Scores(Check):
    def examine(self, candidate: Candidate) -> Findings:
        audit, scorer = self.audit, self.audit.scorer(candidate)
        own = {"own": audit.own(candidate), "own_full": audit.own(candidate, full=True)}
        entry: dict[str, Any] = {key: scorer.figures(output) for key, output in own.items() if output is not None}
        if candidate.evidence is None:
            return Findings(entry)
        sizes, draws = candidate.evidence.masks.sum(1), scorer.draws(audit.evaluated(candidate).labels)
        readings = {"random": audit.evaluator.read(audit.controls.random(sizes)), "fixed": audit.fixed(candidate)}
        controls = {key: scorer.draws(reading.labels) for key, reading in readings.items()}
        rivals = {"full": scorer.draws(audit.evaluator.whole.labels), **controls}
        entry |= {
            "kept": self.resampler.mean((sizes / self.context.present.sum(1)).numpy()),
            "kept_units": self.resampler.mean(sizes.numpy()),
            "evaluated": figures(draws),
            # A control is its headline score, with all its scores beside that.
            "controls": {key: (figure(d[scorer.headline]) or {}) | figures(d) for key, d in controls.items()},
            "versus": {key: difference(draws, other) for key, other in rivals.items()},
            "curve": self._curve(candidate.evidence, candidate.adapter),
        }
        return Findings(entry)

    def overall(self) -> dict[str, Any]:
        audit, scorer = self.audit, self.context.scorer
        if own := [
            f"{one.name} {one.threshold:g}" for one in audit.candidates if one.threshold not in (None, scorer.threshold)
        ]:
            audit.notes.append(f"Accuracy is at each model's own threshold: {', '.join(own)}. All else is at 0.5.")
        if audit.size is None:
            return {"full": None}
        random = [audit.controls.random(ceilings(amount, self.context.present)) for amount in self._amounts]
        return {"full": scorer.figures(audit.evaluator.whole.labels), "random_curve": list(map(self._point, random))}

    @cached_property
    def _amounts(self) -> list[Amount]:
        if (count := self.context.units.count) is None:
            return [Amount(share, True) for share in _SHARES[2:]]
        sizes = range(1, count) if count <= 10 else {1, *(Amount(share, True).ceiling(count) for share in _SHARES)}
        return [Amount(size, False) for size in sorted(sizes)]

    def _point(self, masks: Tensor) -> dict[str, Any]:
        kept = float((masks.sum(1) / self.context.present.sum(1)).nanmean())
        return {"kept": kept, "score": self.context.scorer.brief(self.audit.evaluator.read(masks).labels)}

    def _curve(self, evidence: MaskSet, adapter: ModelAdapter | None) -> list[dict[str, Any]]:
        """The evaluated headline score against the share kept."""
        present, family = self.context.present, [evidence.masks]
        for amount in self._amounts if evidence.scores is not None else ():
            assert evidence.scores is not None
            if adapter is None or not adapter.model.explainer.leak_free:
                masks = top(evidence.scores, ceilings(amount, present), present)
            elif amount.value < (adapter.model.explainer.most() or 0):  # It never scored what it did not reveal.
                masks = adapter.explain(amount)[1].masks
            else:
                continue
            if not any(torch.equal(masks, earlier) for earlier in family):
                family.append(masks)
        return sorted(map(self._point, family), key=lambda point: point["kept"])

    @staticmethod
    def every_score(content: Mapping[str, Any]) -> tuple[list[tuple[str, str, Any]], list[Score]]:
        """Whose scores, read by whom, and the scores: every set that the audit has. Then which scores they hold."""
        lines = [
            ("Explained model", "own", content.get("explained_model")),
            ("All features", "own", content.get("all_features")),
            ("All features", "evaluated", content["full"]),
        ]
        for name, entry in content["explanations"].items():
            readers = ("own, from the whole input", "own_full"), ("own", "own"), ("evaluated", "evaluated")
            lines += [(name, reader, entry[key]) for reader, key in readers]
        scored = [(name, reader, scores) for name, reader, scores in lines if scores]
        return scored, [score for key, score in SCORES.items() if any(scores.get(key) for *_, scores in scored)]
