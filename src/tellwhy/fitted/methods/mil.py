"""Training a ``UnitScorer``: REAL-X's with ``network="mil"``, and with weights of its own, the evaluator's.

Its scores learn from whole inputs and their labels. It then learns to read a few units under random masks, never under
its own evidence, so a mask's pattern tells it nothing.
"""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tellwhy.fitted.base import Batch, Objective, Rows, Task, top, weighted_mean
from tellwhy.fitted.methods.auroc import Auroc
from tellwhy.fitted.methods.calibration import calibration
from tellwhy.fitted.networks.mil import UnitScorer
from tellwhy.fitted.training.plan import TrainingContext

_NARROWING = 0.5
"""The share of training over which the pool narrows. One that starts narrow settles on whatever it picked first."""
_OTHER_CLASS_LEAD = 0.05
"""The lead in AUROC with which the class that is not the positive one becomes the finding."""
_SURE = 0.95
"""An AUROC from the kept units, on validation rows."""
_MOST_SHOWN = 1 / 5


def usual_size(units: int) -> int:
    """The amount of evidence where none is given: a twentieth of the units, and at least two."""
    return min(units, max(2, units // 20))


class PooledScores(Objective):
    """The label's loss. Each unit's own score is trained too, so that a high score lies on the finding, not near it."""

    def __init__(self, scorer: UnitScorer, task: Task) -> None:
        super().__init__()
        self.scorer, self.task = scorer, task

    def forward(self, batch: Batch) -> Tensor:
        scorer, narrowed = self.scorer, min(1.0, self.progress / _NARROWING)
        prepared = scorer.prepare(scorer.augmented(batch.x))
        outputs = [scorer.logits(one, scorer.present(prepared), narrowed) for one in scorer.whole_scores(prepared)]
        return weighted_mean(self.task.loss(torch.stack(outputs), batch.y).mean(0), batch)


class ScoresUnderMasks(Objective):
    """Under a small random mask, each kept unit should get the score that it has in the whole input.

    The row's label would teach little, since most such masks miss the finding.
    """

    def __init__(self, scorer: UnitScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, batch: Batch) -> Tensor:
        scorer = self.scorer
        prepared = scorer.prepare(scorer.augmented(batch.x))
        present = scorer.present(prepared)
        size = (1 + _MOST_SHOWN * present.sum(1)) ** torch.rand_like(present[:, 0])
        mask = top(scorer.units.priorities(present), size.round(), present)
        kept, whole = scorer.kept_scores(prepared, mask).float(), scorer.whole_scores(prepared).in_context.float()
        errors = (_high_scores(kept) - _high_scores(whole)).square().mean(2)
        return (errors * mask).sum() / mask.sum().clamp_min(1)


def _high_scores(scores: Tensor) -> Tensor:
    """Differences among low scores count for little, since they are seldom pooled."""
    return functional.softplus(scores) + 0.1 * scores


def train_scorer(scorer: UnitScorer, task: Task, training: TrainingContext, name: str, finding: int | None) -> None:
    """``finding`` is the class that has something to find, if that is known. The stages are called after ``name``."""
    loop, plan = training.loop, training.plan
    scorer.to(loop.device).prior.copy_(task.base(training.train))
    start = copy.deepcopy(scorer.state_dict())

    def learn(label: int | None, stage: str) -> Auroc:
        scorer.load_state_dict(start)
        if label is not None:
            scorer.has_map.copy_(torch.eye(task.outputs)[label])
        loop(stage, PooledScores(scorer, task), training.train, None, plan.full)
        return _from_evidence(scorer, training)

    first = learn(None if scorer.maps > 1 else 1 if finding is None else finding, f"{name}'s scores")
    if scorer.maps == 1 and finding is None and first.value < 1 - _OTHER_CLASS_LEAD:
        # The positive class is often a guess, and may be the one in which there is nothing to find.
        positive = copy.deepcopy(scorer.state_dict())
        if not learn(0, f"{name}'s scores for the other class").leads(first, _OTHER_CLASS_LEAD, 1):
            scorer.load_state_dict(positive)
    scorer.body.requires_grad_(False)
    loop(f"{name} under masks", ScoresUnderMasks(scorer), training.train, None, plan.fine_tuning or plan.masked)

    scale, bias = calibration(lambda batch: scorer(batch.x, scorer.units.present(batch.x)), training)
    scorer.sharpness.fill_(scale)
    scorer.bias.copy_(torch.tensor(bias))


def learn_places(scorer: UnitScorer, training: TrainingContext) -> list[float] | None:
    """Each unit's prior, from where the training rows' own evidence lies. Scores that are sure get none."""
    rows = with_finding(training.train, scorer.finding).sample(1000)
    ranking = training.over(rows, lambda batch: scorer.ranking(scorer.prepare(batch.x)))
    prior = scorer.place_prior(ranking, top(ranking, usual_size(ranking.shape[1]), torch.ones_like(ranking)))
    if prior is None or _from_evidence(scorer, training).value >= _SURE:
        return None
    return prior.double().round(decimals=4).tolist()


def with_finding(rows: Rows, finding: int | None) -> Rows:
    """All the rows, where every class has something to find or none has it."""
    if finding is None or not len(has := np.flatnonzero(rows.y.argmax(1) == finding)):
        return rows
    return rows.take(has)


def _from_evidence(scorer: UnitScorer, training: TrainingContext) -> Auroc:
    def output(batch: Batch) -> Tensor:
        prepared = scorer.prepare(batch.x)
        present = scorer.present(prepared)
        return scorer.read(prepared, top(scorer.ranking(prepared), usual_size(present.shape[1]), present))

    val = training.val.sample(1000)
    return Auroc.of(training.over(val, output), val)
