"""ERASER's sufficiency and comprehensiveness (DeYoung et al. 2020).

With c the class that the predictor gives to the whole input x, and r the evidence:

    sufficiency        p_c(x) − p_c(r alone)        lower is better
    comprehensiveness  p_c(x) − p_c(x without r)    higher is better

Either can be negative. The selector is not run again on what remains. ERASER has no form for regression: there, each is
the absolute change in the prediction, in standard deviations of the target.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.candidates import Candidate
from tellwhy.audits.checks.base import Check, Findings
from tellwhy.core import Amount
from tellwhy.fitted.base import Batch, Rows, Task, top
from tellwhy.fitted.base.units import TensorUnits, ceilings
from tellwhy.fitted.training.loop import Trainer

AOPC_SHARES = (0.01, 0.05, 0.1, 0.2, 0.5)
"""The AOPC forms average over these shares of the highest scores, each rounded down to at least one unit."""

Read = Callable[[Tensor, Tensor], Tensor]


def eraser(
    read: Read,
    held: Rows,
    units: TensorUnits,
    task: Task,
    masks: Tensor,
    scores: Tensor | None,
    loop: Trainer,
) -> dict[str, np.ndarray]:
    """[n] ``sufficiency`` and ``comprehensiveness``; with ``scores``, also ``aopc_`` of each. An empty row has NaN.

    ``read(x, mask)`` is a masked predictor in eval mode. ``masks`` and ``scores`` are [n, most units].
    """
    names = ["sufficiency", "comprehensiveness"]
    names += [] if scores is None else [f"aopc_{name}" for name in names]

    def measures(batch: Batch) -> Tensor:
        rows, present = batch.index.cpu(), units.present(batch.x)
        whole = task.mean(read(batch.x, present))
        kept = [_like(present, masks[rows]) * present]
        if scores is not None:
            ranking = _like(present, scores[rows])
            kept += [top(ranking, ceilings(Amount(share, True), present), present) for share in AOPC_SHARES]
        given, *curve = (
            torch.stack([_fall(task, whole, task.mean(read(batch.x, shown))) for shown in (mask, present - mask)])
            for mask in kept
        )
        falls = torch.cat([given, torch.stack(curve).mean(0)]) if curve else given
        return falls.masked_fill(present.sum(-1) == 0, torch.nan).cpu()

    return dict(zip(names, torch.cat(loop.each_batch(held, measures), 1).double().numpy(), strict=True))


def _like(present: Tensor, values: Tensor) -> Tensor:
    """``values`` with the batch's own width, device and type."""
    return torch.nn.functional.pad(values, (0, present.shape[1] - values.shape[1])).to(present)


def _fall(task: Task, whole: Tensor, part: Tensor) -> Tensor:
    change = whole - part
    return change[:, 0].abs() if task.regression else change.gather(1, whole.argmax(1, keepdim=True))[:, 0]


class Eraser(Check):
    """Where rows differ in length, as texts do."""

    key = "eraser"

    def examine(self, candidate: Candidate) -> Findings | None:
        audit, context, figures = self.audit, self.context, {}
        if candidate.evidence is None or context.units.count is not None:
            return None
        for key, evidence in audit.beside_random(candidate.evidence).items():
            rows = eraser(audit.evaluator.on_labels, context.held, context.units, context.task, *evidence, audit.loop)
            figures[key] = {name: self.resampler.mean(values) for name, values in rows.items()}
        return Findings({"eraser": figures})
