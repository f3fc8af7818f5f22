"""Replay: replace every hidden value, run the model again, and see whether the mask and the prediction survive."""

import numpy as np
import torch
from torch import Tensor

from tellwhy.fitted.base import Batch, EvidenceNetwork, Rows
from tellwhy.fitted.training.plan import TrainingContext

_ROUNDING = 1e-4


def survives(explainer: EvidenceNetwork, held: Rows, training: TrainingContext) -> np.ndarray:
    """[n] for each row, whether it replays when its hidden values come from a random other row."""
    order = np.random.default_rng(training.loop.seed).permutation(len(held))
    background_rows = np.empty_like(order)
    background_rows[order] = np.roll(order, 1)

    def replay(batch: Batch) -> Tensor:
        before = explainer(batch.x)
        background = held.batch(background_rows[batch.index.cpu().numpy()], batch.x.device).x
        after = explainer(explainer.units.replace_hidden(batch.x, before.mask, background))
        same_output = torch.isclose(before.output, after.output, _ROUNDING, _ROUNDING).all(1)
        return (before.mask == after.mask).all(1) & same_output

    return training.loop.seeded("replay", lambda: training.over(held, replay)).numpy()
