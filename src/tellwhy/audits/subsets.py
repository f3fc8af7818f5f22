"""The audit of explanations that point at some of the input's units: ours or anyone's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tellwhy.audits.agreement import jaccard, with_regions
from tellwhy.audits.checks import leak, sufficiency
from tellwhy.audits.checks.eraser import eraser
from tellwhy.audits.context import Findings
from tellwhy.audits.controls import Controls
from tellwhy.audits.evaluator import Evaluator
from tellwhy.audits.scores import Draws, difference, figures
from tellwhy.audits.spans import span_agreement
from tellwhy.core.budget import Amount
from tellwhy.core.intervals import figure
from tellwhy.core.units import top

_SHARES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75)


@dataclass(frozen=True)
class Highlight:
    """One explanation of the held-out rows."""

    masks: Tensor
    """[n, most units]"""
    scores: Tensor | None = None
    resize: Callable[[Amount], Tensor | None] | None = None
    """The masks at another size, or None if it has none, where cutting ``scores`` would not give them."""
    own: Tensor | None = None
    """[n, K] the model's own output."""
    by_construction: bool = False
    """The method cannot leak, and every row replayed."""


@dataclass(frozen=True)
class Known:
    """What else is known of the held-out rows."""

    subgroups: Mapping[str, np.ndarray] = field(default_factory=dict)
    explained: Tensor | None = None
    """[n, K] the explained model's probabilities or values."""
    cover: Tensor | None = None
    """[n, U] people's regions."""
    spans: tuple[list[np.ndarray], list[np.ndarray | None]] | None = None
    """Each row's units, and people's spans, in characters."""


class SubsetAudit:
    def __init__(self, evaluator: Evaluator, known: Known, focus: int) -> None:
        self.evaluator, self.known, self.context = evaluator, known, evaluator.context
        self.scorer, self.resampler = self.context.scorer, self.context.resampler
        self.controls, self.leak_test = Controls(evaluator, focus), leak.LeakTest(evaluator)
        self.gain = sufficiency.Gain(self.context, evaluator.full, self.context.held.y)
        self.full = self.scorer.draws(evaluator.full)
        self._examined: dict[str, tuple[Tensor, Draws]] = {}
        self._control_leaks: dict[int, leak.Leak] = {}

    def examine(self, name: str, highlight: Highlight) -> Findings:
        masks, sizes = highlight.masks, highlight.masks.sum(1)
        evaluated, as_reference = self.evaluator.read(masks)
        draws = self.scorer.draws(evaluated)
        self._examined[name] = masks, draws
        random = self.controls.random(sizes)
        controls = {
            key: self.scorer.draws(self.evaluator.read(control)[0])
            for key, control in (("random", random), ("fixed", self.controls.fixed(sizes)))
        }
        found = Findings(
            {
                "kept": self.resampler.mean((sizes / self.context.present.sum(1)).numpy()),
                "kept_units": self.resampler.mean(sizes.numpy()),
                "evaluated": figures(draws),
                # A control is its headline score, with all its scores beside that.
                "controls": {key: (figure(d[self.scorer.headline]) or {}) | figures(d) for key, d in controls.items()},
                "versus": {key: difference(draws, other) for key, other in {"full": self.full, **controls}.items()},
                "curve": self._curve(highlight),
            }
        )
        found.add(sufficiency.judge(self.gain, evaluated, highlight.own if highlight.by_construction else None))
        leaked = self.leak_test.measure(masks)
        found.add(leak.judge(leaked, self._control_leak(sizes), self.gain, len(masks), highlight.by_construction))
        found.figures |= self._further(highlight, evaluated, as_reference, random)
        return found

    def _control_leak(self, sizes: Tensor) -> leak.Leak:
        size = round(float(sizes.mean()))
        if size not in self._control_leaks:
            self._control_leaks[size] = self.leak_test.measure(self.controls.adaptive(sizes))
        return self._control_leaks[size]

    @cached_property
    def _amounts(self) -> list[Amount]:
        if (count := self.context.units.count) is None:
            return [Amount(share, True) for share in _SHARES[2:]]
        sizes = range(1, count) if count <= 10 else {1, *(Amount(share, True).ceiling(count) for share in _SHARES)}
        return [Amount(size, False) for size in sorted(sizes)]

    def _point(self, masks: Tensor) -> dict[str, Any]:
        kept = float((masks.sum(1) / self.context.present.sum(1)).nanmean())
        return {"kept": kept, "score": self.scorer.brief(self.evaluator.read(masks)[0])}

    def _curve(self, highlight: Highlight) -> list[dict[str, Any]]:
        """The evaluated headline score against the share kept."""
        present, family = self.context.present, [highlight.masks]
        for amount in self._amounts if highlight.scores is not None else ():
            assert highlight.scores is not None
            masks = (
                highlight.resize(amount)
                if highlight.resize
                else top(highlight.scores, amount.ceilings(present), present)
            )
            if masks is not None and not any(torch.equal(masks, earlier) for earlier in family):
                family.append(masks)
        return sorted(map(self._point, family), key=lambda point: point["kept"])

    def random_curve(self) -> list[dict[str, Any]]:
        return [self._point(self.controls.random(amount.ceilings(self.context.present))) for amount in self._amounts]

    def _further(self, highlight: Highlight, evaluated: Tensor, as_reference: Tensor, random: Tensor) -> dict[str, Any]:
        known, context, found = self.known, self.context, dict[str, Any]()
        shuffled = None if highlight.scores is None else context.noise("random control")
        pairs = {"evidence": (highlight.masks, highlight.scores), "random": (random, shuffled)}
        if known.explained is not None:
            readers = {"evaluated": as_reference, "own": highlight.own}
            found["fidelity"] = {key: None if out is None else self._fidelity(out) for key, out in readers.items()}
        if known.subgroups:
            found["subgroups"] = {name: self._subgroups(values, evaluated) for name, values in known.subgroups.items()}
        if known.cover is not None:
            found["agreement_with_people"] = {"rows": int(known.cover[:, 0].isfinite().sum())} | {
                key: with_regions(masks, scores, known.cover, self.resampler) for key, (masks, scores) in pairs.items()
            }
        if known.spans is not None:
            measured = {key: span_agreement(*pair, *known.spans, self.resampler) for key, pair in pairs.items()}
            found["agreement_with_people"] = {"rows": measured["evidence"]["rows"]} | measured
        if context.units.count is None:
            device, found["eraser"] = context.training.loop.device, {}
            for key, pair in pairs.items():
                rows = eraser(self.evaluator.on_labels, context.held, context.units, context.task, *pair, device)
                found["eraser"][key] = {name: self.resampler.mean(values) for name, values in rows.items()}
        return found

    def _fidelity(self, output: Tensor) -> dict[str, Any]:
        """How closely ``output`` follows the explained model."""
        task, explained = self.context.task, self.known.explained
        assert explained is not None
        found = {"retained": figure(sufficiency.Gain(self.context, task.output(explained), explained).retained(output))}
        if task.regression:
            return found | {
                "rmse": figure(self.scorer.scale * np.sqrt(self.resampler.means(2 * task.loss(output, explained))))
            }
        agrees = self.scorer.decide(task.mean(output).numpy()) == self.scorer.decide(explained.numpy())
        return found | {
            "agreement": self.resampler.mean(agrees),
            "kl": self.resampler.mean(task.divergence(output, explained)),
        }

    def _subgroups(self, values: np.ndarray, evaluated: Tensor) -> dict[str, Any]:
        codes, names = pd.factorize(pd.Series(values).fillna("(blank)"), sort=True)
        found = {}
        for code, name in enumerate(names):
            rows = np.flatnonzero(codes == code)
            scorer = self.scorer.take(rows)
            found[name] = {"rows": len(rows), "evaluated": scorer.figures(evaluated[rows])}
            found[name]["full"] = scorer.figures(self.evaluator.full[rows])
        return found

    def differences(self) -> list[dict[str, Any]]:
        """For each pair examined: the first's evaluated scores minus the second's, and their evidence's overlap."""
        return [
            {"first": a, "second": b, "evaluated": difference(da, db), "overlap": self.resampler.mean(jaccard(ma, mb))}
            for (a, (ma, da)), (b, (mb, db)) in combinations(self._examined.items(), 2)
        ]

    def across_seeds(self, masks: Tensor, others: list[Tensor]) -> dict[str, Any]:
        """The mean Jaccard overlap with the same method under other seeds, and with random masks of their sizes."""

        def overlap(family: list[Tensor]) -> Any:
            return self.resampler.mean(np.mean([jaccard(masks, other) for other in family], 0))

        chance = [self.controls.random(other.sum(1)) for other in others]
        return {"other_seeds": len(others), "overlap": overlap(others), "random": overlap(chance)}
