"""Platt scaling: one scale for the logits, and a bias for each class.

It reads nothing but the logits, so it can learn no code from a mask, and with two classes it keeps the rows' order.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tellwhy.fitted.base import Batch, Rows
from tellwhy.fitted.training.plan import TrainingContext

_PULL = 0.25
"""The weight, in nats over all the rows, of the squared log of the scale, which keeps it finite."""
_MOST_ROWS, _FEW_GROUPS = 5000, 30


def calibration(output_of: Callable[[Batch], Tensor], training: TrainingContext) -> tuple[float, list[float]]:
    """The scale and the biases, from validation rows.

    A few groups, such as four patients, share quirks that would move the line between the classes. The biases are then
    fitted on training rows too. The scale never is, since a network is too sure of those.
    """
    val = training.val.sample(_MOST_ROWS)
    scale, bias = platt_scaling(output := training.over(val, output_of), val)
    if val.groups is None or len(np.unique(val.groups)) >= min(_FEW_GROUPS, len(val)):
        return scale, bias
    train = training.train.sample(_MOST_ROWS)
    return platt_scaling(torch.cat([output, training.over(train, output_of)]), val.followed_by(train), scale)


def platt_scaling(output: Tensor, rows: Rows, scale: float | None = None) -> tuple[float, list[float]]:
    """The scale, unless it is given, and the biases that fit these rows' targets best.

    As in Platt (1999), each class gains a row.
    """
    classes, output = output.shape[1], output.detach().double()
    counts = rows.y.sum(0).double()
    doubt = (rows.y.double() @ (1 / (counts + classes)))[:, None]
    y = rows.y * (1 - classes * doubt) + doubt
    weight = torch.ones(len(rows)) if rows.weight is None else rows.weight
    centre = output.mean(0)
    log_scale = torch.tensor(math.log(scale or 1), dtype=torch.float64, requires_grad=True)
    bias = torch.zeros(classes, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([bias] if scale else [log_scale, bias], max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        losses = -(y * (log_scale.exp() * (output - centre) + bias).log_softmax(1)).sum(1)
        loss = ((weight * losses).sum() + _PULL * log_scale.square()) / len(rows)
        loss.backward()
        return loss

    with torch.enable_grad():
        optimiser.step(closure)
    scale = float(log_scale.detach().exp())
    return scale, (bias.detach() - scale * centre).tolist()
