"""The leak test: does knowing that this mask was chosen change the target's distribution, given the kept values?

A probe that reads the rows' own masks is set against a twin fitted on masks shuffled between rows. The twin can correct
the evaluator just as well, but can learn nothing from the choice of mask. The leak is the difference in their held-out
log-likelihood, both on the rows' own masks. This estimator is tellwhy's own.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits import probes
from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.audits.context import Gain
from tellwhy.audits.evaluator import Evaluator
from tellwhy.audits.target import TargetAudit
from tellwhy.core import Figure, figure
from tellwhy.reports.wording import estimate, number, style_of, telling_apart

PASS_BELOW = 0.025
FAIL_ABOVE = 0.03
"""Shares of the whole input's gain. Against labels, which are noisier, both are doubled. The gap is for the seeds at
which the two networks happen to agree, and the interval is too narrow."""
_NEGLIGIBLE = 0.002
LEAST_ROWS = 300
_LEAST_BOOSTED_ROWS = 1000
_MOST_BOOSTED_COLUMNS = 200
_MOST_CELLS = 60_000
"""Rows times classes that the probes read. Beyond it they take a sample of at least 2,000 rows."""
_PLACES = 16


class Leak(NamedTuple):
    reference: Figure
    """Nats about a full-input model's prediction."""
    labels: Figure
    """Nats about the label, which also catches masks that encode that model's errors."""


class View(NamedTuple):
    seen: probes.Observed
    outputs: Tensor
    """[3, n, K] the evaluator's."""


class LeakMeter:
    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator, self.context = evaluator, evaluator.context
        held, rng = self.context.held, np.random.default_rng(self.context.training.loop.seed)
        self.rows = np.sort(rng.permutation(len(held))[: max(2000, _MOST_CELLS // self.context.task.outputs)])
        group = np.unique(np.arange(len(held)) if held.groups is None else held.groups, return_inverse=True)[1]
        self.fold = torch.from_numpy(rng.permutation(group.max() + 1)[group] % probes.FOLDS)[self.rows]
        # Each row borrows the mask of a random other row; among texts, of one about as long.
        order = np.lexsort([rng.random(len(held)), self.context.present.sum(1).numpy()])
        self.lender = np.empty_like(order)
        self.lender[order] = np.roll(order, -1)

    @cached_property
    def _table(self) -> Tensor | None:
        context, units = self.context, self.context.units
        suits = units.scalar and (units.count or 0) <= _MOST_BOOSTED_COLUMNS and context.task.outputs <= 2
        enough = len(self.rows) >= _LEAST_BOOSTED_ROWS and len(self.fold.unique()) == probes.FOLDS
        return context.training.over(context.held, lambda batch: batch.x) if suits and enough else None

    def _views(self, masks: Tensor) -> list[View]:
        """For the labels' head, then the reference's."""
        features = masks if self.context.units.count else _places(masks, self.context.present)
        values = None if self._table is None else torch.where(masks > 0, self._table, torch.nan)[self.rows]
        heads = (outputs[:, self.rows] for outputs in self.evaluator.read(masks))
        return [View(probes.Observed(outputs[0], features[self.rows], values), outputs) for outputs in heads]

    def measure(self, masks: Tensor) -> Leak:
        own, shuffled = self._views(masks), self._views(masks[self.lender] * self.context.present)
        on_labels = self._nats(self.context.held.y[None, self.rows], own[0], shuffled[0], boost=False)
        return Leak(self._nats(self.evaluator.reference[:, self.rows], own[1], shuffled[1], boost=True), on_labels)

    def _nats(self, y: Tensor, own: View, shuffled: View, boost: bool) -> Figure:
        """Probes are fitted on the pooled outputs. Their corrections, added to each network's own, show its
        variance."""
        task, outputs = self.context.task, torch.stack([own.outputs, shuffled.outputs])

        def losses(probed: Tensor) -> Tensor:
            """[2, 3, n] under the rows' own masks, and the shuffled ones."""
            return task.loss(outputs + probed[:, None] - outputs[:, :1], y)

        def mean(values: Tensor) -> float:
            return float(values[0, 0].mean())

        kinds = [probes.ridge, probes.boosted] if boost and own.seen.values is not None else [probes.ridge]
        tried = {kind: losses(kind(task, y[0], self.fold, own.seen, shuffled.seen)) for kind in kinds}
        kind = min(kinds, key=lambda kind: mean(tried[kind]))
        twin = losses(kind(task, y[0], self.fold, shuffled.seen, own.seen).flip(0))
        # A twin that does worse than no probe at all would make an honest mask look leaky.
        saved, by_chance = min(twin, task.loss(outputs, y), key=mean) - tried[kind]
        # What one network misreads under any row's masks, a twin of its own would have fixed.
        first, second = (saved - by_chance)[1:]
        resampler = self.context.resampler.take(self.rows)
        # The part of their difference that is noise in the rows is in the interval already.
        apart = resampler.means((first - second).numpy())
        noise = resampler.with_training_variance(
            np.zeros_like(apart), np.sqrt(max(apart[0] ** 2 - np.nanvar(apart[1:]), 0))
        )
        draws = resampler.means(saved[0].numpy())
        if draws[0] > 0:  # The estimate's variance grows with its size, so the interval is asymmetric.
            noise = noise.clip(min=0) + draws[0] * np.expm1(noise.clip(max=0) / draws[0])
        return figure(draws + noise)


def _places(masks: Tensor, present: Tensor) -> Tensor:
    """Features of masks over texts of any length: the first and last words, each sixteenth, and the size."""
    place, length = torch.arange(masks.shape[1]), present.sum(1, keepdim=True).clamp_min(1).long()
    slots = [place.expand_as(masks), length - 1 - place, place * _PLACES // length]
    counts = [
        torch.zeros(len(masks), _PLACES + 1).scatter_add(1, slot.clamp(0, _PLACES), masks)[:, :_PLACES]
        for slot in slots
    ]
    counts[2] = counts[2] / (masks.sum(1, keepdim=True) / _PLACES).clamp_min(1)
    size = masks.sum(1, keepdim=True)
    runs = (masks.diff(dim=1, prepend=torch.zeros_like(size)) > 0).sum(1, keepdim=True)
    return torch.cat([*counts, size.log1p(), size % 2, 4 * size / length, 2 * runs / size.clamp_min(1)], 1)


def judge(leak: Leak, control: Leak, gain: Gain, rows: int, by_construction: bool, labels_count: bool) -> Findings:
    """A fail must clear the tolerance and twice the control's reading. A pass needs the control to be quiet too."""
    fail_above, pass_below = FAIL_ABOVE * gain.nats, PASS_BELOW * gain.nats
    figures: dict[str, Any] = {
        "mask_leak": leak.reference,
        "leak_test": {
            "on_labels": leak.labels,
            "control": control.reference,
            "control_on_labels": control.labels,
            "fail_above": fail_above,
            "pass_below": pass_below,
            "by_construction": by_construction,
            "small": False,
        },
    }

    def findings(verdict: str, reason: str) -> Findings:
        return Findings(figures, {"mask_leak": verdict}, {"mask_leak": reason})

    def share_of(reading: dict[str, float]) -> dict[str, float]:
        return {key: nats / gain.nats for key, nats in reading.items()}

    def beside_the_line(share: float) -> str:
        return number(share, telling_apart(".1%", PASS_BELOW, share))

    if by_construction:
        return findings(
            "pass", "Pass, by construction: each unit is chosen from those already revealed, and every row replayed."
        )
    if doubt := gain.doubt(rows, LEAST_ROWS):
        return findings("inconclusive", doubt)
    assert leak.reference and leak.labels and control.reference and control.labels
    readings = [(leak.reference, control.reference, 1, "prediction"), (leak.labels, control.labels, 2, "label")]
    readings = readings[: 1 + labels_count]
    for reading, floor, slack, what in readings:
        if reading["low"] > (line := max(slack * fail_above + 2 * max(floor["low"], 0), floor["high"])):
            style = style_of(share_of(reading), ".1%", line / gain.nats)
            return findings(
                "fail",
                f"The choice of mask gives the {what} away: the leak is {estimate(share_of(reading), style)} of the "
                f"gain. Above {number(line / gain.nats, style)} is a fail.",
            )
    if control.reference["value"] > pass_below:
        return findings(
            "inconclusive",
            f"A control that cannot leak reads {beside_the_line(control.reference['value'] / gain.nats)} of the "
            f"gain, where a pass needs under {PASS_BELOW:.1%}, so the test cannot resolve a small leak.",
        )
    small = next(
        (
            f"The choice of mask has a real but small leak about the {what}: "
            f"{estimate(share_of(reading), '.1%', slack * PASS_BELOW)} of the gain"
            for reading, floor, slack, what in readings
            if reading["low"] > max(2 * floor["value"], floor["high"], _NEGLIGIBLE * gain.nats)
            and reading["high"] < 3 * slack * fail_above
        ),
        None,
    )
    needed = f"A pass needs under {PASS_BELOW:.1%}{f', or {2 * PASS_BELOW:.0%} about the label' * labels_count}."
    if all(reading["high"] < slack * pass_below for reading, _, slack, _ in readings):
        figures["leak_test"]["small"] = small is not None
        bound = max(leak.reference["high"] / gain.nats, 0.001)
        none = (
            "The probes found no leak. Of the kinds that they can read, they exclude one above "
            f"{beside_the_line(bound)} of the gain."
        )
        return findings("pass", f"{f'{small}, which is within the tolerance.' if small else none} {needed}")
    widest, _, slack, what = max(readings, key=lambda one: one[0]["high"] / one[2])
    unclear = (
        f"The leak about the {what} reads {estimate(share_of(widest), '.1%', slack * PASS_BELOW)} of the gain, which "
        "neither shows a leak nor excludes one."
    )
    unclear = f"{small}, too near the tolerance to call." if small else unclear
    return findings("inconclusive", f"{unclear} {needed} More held-out rows would narrow it.")


class LeakTest(Check):
    key = "leak_test"
    tolerances = {"mask_leak_fail": FAIL_ABOVE, "mask_leak_pass": PASS_BELOW, "mask_leak_rows": LEAST_ROWS}

    def __init__(self, audit: TargetAudit) -> None:
        super().__init__(audit)
        self._controls: dict[int, Leak] = {}

    @cached_property
    def _meter(self) -> LeakMeter:
        return LeakMeter(self.audit.evaluator)

    def examine(self, candidate: Candidate) -> Findings | None:
        """Evidence that claims to hold a decision lists what favours it, so its choice tells the answer by design."""
        if candidate.evidence is None or candidate.claim == "decision":
            return None
        audit, masks, replayed = self.audit, candidate.evidence.masks, self.audit.replayed(candidate)
        replay = {"replay": None if replayed is None else self.resampler.mean(replayed)}
        if audit.options.finding is not None:
            return Findings(replay)
        if (size := round(float(masks.sum(1).mean()))) not in self._controls:
            self._controls[size] = self._meter.measure(audit.controls.adaptive(masks.sum(1)))
        findings = judge(
            self._meter.measure(masks),
            self._controls[size],
            audit.gain,
            len(masks),
            audit.is_leak_free(candidate),
            not audit.judges_the_model,
        )
        findings.figures.update(replay)
        return findings
