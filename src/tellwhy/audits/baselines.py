"""The evaluator is checked before it judges: from the whole input, it must keep up with baseline models."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellwhy.audits.context import AuditContext
from tellwhy.audits.scores import Scorer
from tellwhy.core import figure
from tellwhy.fitted.base import Rows
from tellwhy.reports.wording import SCORES, number

BEHIND = 0.05
FAR_BEHIND = 0.2
"""The share of a baseline's lead over guessing that the evaluator may lack. The wider one is for a baseline that it
cannot be expected to reach: a model on its own predictions, or the evaluator itself with its trees."""
_MOST_ROWS = 20_000
_MOST_BOOSTED_CELLS = 100_000_000
"""Rows times columns times trees."""
_PENALTIES = (0.1, 1.0, 10.0)


class Match(NamedTuple):
    """The evaluator compared with one baseline, by the headline score."""

    name: str
    figures: dict[str, Any]
    lost: bool
    is_itself: bool = False
    """The baseline is its own networks without its trees. Those read most masks, so it is they that must keep up."""

    @classmethod
    def without_trees(cls, scorer: Scorer, whole: Tensor, networks: Tensor) -> "Match":
        name = "itself, when it reads without its trees"
        lost = cls.of(name, scorer, networks, whole, FAR_BEHIND).lost
        return cls(name, cls.of(name, scorer, whole, networks, FAR_BEHIND).figures, lost, is_itself=True)

    @classmethod
    def of(cls, name: str, scorer: Scorer, ours: Tensor, theirs: Tensor, allowed: float) -> "Match":
        """It is lost where the paired interval is all below zero, and the gap is more than is ``allowed``."""
        blind = scorer.y.mean(0).expand_as(scorer.y)
        mine, other, guessing = (scorer.draws(one, brief=True)[scorer.headline] for one in (ours, theirs, blind))
        gap = figure(mine - other)
        lost = gap is not None and gap["high"] < 0 and -gap["value"] > allowed * (other[0] - guessing[0])
        return cls(name, {"evaluator": figure(mine), "rival": figure(other), "difference": gap}, bool(lost))

    def in_words(self, headline: str) -> str:
        _, metric, style, _ = SCORES[headline]
        ours, theirs = (number(self.figures[whose]["value"], style) for whose in ("evaluator", "rival"))
        if self.is_itself:
            return f"Without its trees the evaluator trails itself with them ({metric} {theirs} against {ours})"
        return f"From the whole input the evaluator trails {self.name} ({metric} {ours} against {theirs})"


def baseline(context: AuditContext) -> tuple[str, Tensor]:
    """A plain model's name, and its [n, K] outputs on the held-out rows, which rank them but are not calibrated."""
    from scipy import sparse

    def features(rows: Rows) -> Any:
        return sparse.vstack([sparse.csr_array(context.units.features(batch.x).numpy()) for batch in rows.batches()])

    train, val = context.training.train.sample(_MOST_ROWS), context.training.val
    known, asked, y = features(train), features(context.held), train.y.numpy()
    if context.units.scalar:
        return "boosted trees", torch.from_numpy(_boosted(known.toarray(), y, asked.toarray()))

    from sklearn.linear_model import Ridge

    if context.units.count is not None:
        known, asked = known.toarray(), asked.toarray()
    checked = features(val)
    models = (Ridge(penalty).fit(known, y) for penalty in _PENALTIES)
    best = min(models, key=lambda model: np.square(model.predict(checked).reshape(val.y.shape) - val.y.numpy()).mean())
    return "a linear model", torch.from_numpy(best.predict(asked).reshape(len(context.held), -1))


def _boosted(known: np.ndarray, y: np.ndarray, asked: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    classes = y.shape[1] if y.shape[1] > 2 else 1
    rounds = int(np.clip(min(400, _MOST_BOOSTED_CELLS / known.size) / classes, 5, 100))
    shape = {"max_iter": rounds, "learning_rate": min(0.2, 8 / rounds), "l2_regularization": 1.0, "random_state": 0}
    if classes == 1:
        values = HistGradientBoostingRegressor(early_stopping=False, **shape).fit(known, y[:, -1]).predict(asked)
        return np.stack([1 - values, values], 1)[:, -y.shape[1] :]
    trees = HistGradientBoostingClassifier(early_stopping=False, **shape).fit(known, y.argmax(1))
    return np.eye(classes)[trees.predict(asked)]
