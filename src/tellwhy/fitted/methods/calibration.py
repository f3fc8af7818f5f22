"""Platt scaling: one scale for the logits, and a bias for each class.

It reads nothing but the logits, so it can learn no code from a mask, and with two classes it keeps the rows' order.
"""

import torch
from torch import Tensor

from tellwhy.fitted.base import Rows

_PULL = 0.25
"""The weight, in nats over all the rows, of the squared log of the scale, which keeps it finite."""


def platt_scaling(output: Tensor, rows: Rows) -> tuple[float, list[float]]:
    """The scale and the biases that fit these rows' targets best. As in Platt (1999), each class gains a row."""
    classes, output = output.shape[1], output.detach().double()
    counts = rows.y.sum(0).double()
    doubt = (rows.y.double() @ (1 / (counts + classes)))[:, None]
    y = rows.y * (1 - classes * doubt) + doubt
    weight = torch.ones(len(rows)) if rows.weight is None else rows.weight
    centre = output.mean(0)
    log_scale, bias = (torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in ((), classes))
    optimiser = torch.optim.LBFGS([log_scale, bias], max_iter=100, line_search_fn="strong_wolfe")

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
