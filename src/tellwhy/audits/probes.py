"""Probes: small models that try to improve on the evaluator's output by looking at the mask. All are cross-fitted.

A probe is fitted on the rows under one set of masks. It is read under those and under another set, always outside the
fold that it learnt from, and gives [2, n, K] outputs.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tellwhy.fitted.base import Task

FOLDS = 5
PENALTIES = (2.0, 20.0, 200.0, 2000.0)
_CLIP = 4.0
_BINS = 16


class Observed(NamedTuple):
    output: Tensor
    """[n, K] the evaluator's output under a mask."""
    mask: Tensor
    """[n, F] that mask, or features of it."""
    values: Tensor | None = None
    """[n, D] for a table, the kept values, and NaN for the hidden ones."""


def _log_odds(task: Task, output: Tensor) -> Tensor:
    """[n, K] each class's log-odds, or the value, clipped."""
    return (output if task.regression else output.softmax(-1).logit(1e-6)).clamp(-_CLIP, _CLIP)


def ridge(task: Task, y: Tensor, fold: Tensor, fitted_on: Observed, read_on: Observed) -> Tensor:
    """A ridge regression with the evaluator's logit z as offset, on [1, z~, c, c·z~/2]: c is the centred mask.

    Every fold and penalty is solved in one L-BFGS run. The penalty with the best held-out loss on ``fitted_on`` is
    used.
    """
    varying = fitted_on.mask.std(0) > 0
    centre, middle = fitted_on.mask[:, varying].mean(0), _log_odds(task, fitted_on.output).mean(0)

    def design(view: Observed) -> tuple[Tensor, Tensor]:
        features = torch.cat([torch.ones(len(y), 1), view.mask[:, varying] - centre], 1)
        return features, (_log_odds(task, view.output) - middle) / 2

    features, log_odds = design(fitted_on)
    penalty = torch.tensor(PENALTIES).repeat(features.shape[1], 1)
    penalty[0] = 1.0
    penalty = penalty[:, None, None, :, None]
    # Steps are taken in units of each weight's curvature, which makes the problem nearly round.
    mean = task.mean(fitted_on.output)
    bend = torch.ones_like(mean) if task.regression else 2 * mean * (1 - mean) + 0.01
    curvature = torch.stack([features.square().T @ (bend * part) for part in (1.0, log_odds.square())], 1)
    unit = (curvature[:, :, None, None] + penalty).rsqrt()
    steps = torch.zeros(features.shape[1], 2, FOLDS, len(PENALTIES), task.outputs, requires_grad=True)
    learns = (fold[:, None] != torch.arange(FOLDS)).float()[..., None]

    def outputs(view: Observed, features: Tensor, log_odds: Tensor) -> Tensor:
        """[n, folds, penalties, K]"""
        shift, slope = torch.tensordot(features, steps * unit, 1).unbind(1)
        return view.output[:, None, None] + shift + slope * log_odds[:, None, None]

    def closure() -> Tensor:
        steps.grad = None
        fit = (_losses(task, outputs(fitted_on, features, log_odds), y) * learns).sum()
        total = fit + 0.5 * (penalty * (steps * unit).square()).sum()
        total.backward()
        return total

    with torch.enable_grad():
        torch.optim.LBFGS(
            [steps], max_iter=25, history_size=8, tolerance_change=1e-2, line_search_fn="strong_wolfe"
        ).step(closure)
    with torch.no_grad():
        held_out = [outputs(view, *design(view))[torch.arange(len(y)), fold] for view in (fitted_on, read_on)]
        best = task.loss(held_out[0], y[:, None]).mean(0).argmin()
    return torch.stack(held_out)[:, :, best]


def _losses(task: Task, outputs: Tensor, y: Tensor) -> Tensor:
    """``task.loss`` for [n, folds, penalties, K]. A softmax over a short last axis is slow, so the classes go first."""
    if task.regression:
        return task.loss(outputs, y[:, None, None])
    return -(y[:, :, None, None] * outputs.permute(0, 3, 1, 2).contiguous().log_softmax(1)).sum(1)


def boosted(task: Task, y: Tensor, fold: Tensor, fitted_on: Observed, read_on: Observed) -> Tensor:
    """Shallow boosted trees on [z, mask, kept values], for one number or two classes: one Newton step from z."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    def table(view: Observed) -> Tensor:
        assert view.values is not None
        return torch.cat([_log_odds(task, view.output)[:, -1:], view.values], 1).T.contiguous()

    # Binned here once, since the trees' own weighted binning takes longer than growing them. Bin 0 stands for hidden.
    edges = table(fitted_on).nanquantile(torch.linspace(0, 1, _BINS + 1)[1:-1], 1).T.nan_to_num().contiguous()

    def binned(view: Observed) -> np.ndarray:
        bins = (torch.searchsorted(edges, table(view)) + 1).masked_fill(table(view).isnan(), 0)
        return torch.cat([bins.T, view.mask], 1).numpy()

    mean = task.mean(fitted_on.output)[:, -1]
    bend = torch.ones_like(mean) if task.regression else mean * (1 - mean) + 0.02
    residual, known, asked = ((y[:, -1] - mean) / bend).numpy(), binned(fitted_on), binned(read_on)
    result = torch.stack([fitted_on.output, read_on.output])
    for number in range(FOLDS):
        inside = (fold == number).numpy()
        trees = HistGradientBoostingRegressor(
            max_depth=3,
            max_iter=20,
            learning_rate=0.2,
            min_samples_leaf=50,
            max_bins=32,
            early_stopping=False,
            random_state=0,
        )
        trees.fit(known[~inside], residual[~inside], bend[~inside].numpy())
        result[:, inside, -1] += torch.from_numpy(trees.predict(np.vstack([known[inside], asked[inside]]))).view(2, -1)
    return result
