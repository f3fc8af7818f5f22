"""What a network's outputs mean, and how they are scored. One loss serves labels and a model's predictions alike."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tellwhy.fitted.base.rows import Batch, Rows


@dataclass(frozen=True)
class Task:
    """Classification with one logit for each class, or, with one output, regression on a standardised value."""

    outputs: int

    @property
    def regression(self) -> bool:
        return self.outputs == 1

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        """[..., K] outputs and targets to [...] nats: cross-entropy, or a unit Gaussian's half squared error."""
        if self.regression:
            return 0.5 * (output.float() - y).square().squeeze(-1)
        return -(y * output.float().log_softmax(-1)).sum(-1)

    def batch_loss(self, output: Tensor, batch: Batch) -> Tensor:
        """[B] losses that a predictor learns from. A task that compares the rows of a batch overrides this."""
        return self.loss(output, batch.y)

    def divergence(self, output: Tensor, y: Tensor) -> Tensor:
        """The loss above its least possible value: KL(y ‖ prediction)."""
        return self.loss(output, y) if self.regression else self.loss(output, y) + torch.xlogy(y, y).sum(-1)

    def mean(self, output: Tensor) -> Tensor:
        """Outputs in the form of a target: probabilities, or the value."""
        return output.float() if self.regression else output.float().softmax(-1)

    def output(self, mean: Tensor) -> Tensor:
        """The inverse of ``mean``."""
        return mean if self.regression else mean.clamp_min(1e-7).log()

    def base(self, rows: Rows) -> Tensor:
        """[K] the output that ignores the input: the base rate, or the mean."""
        weight = torch.ones(len(rows)) if rows.weight is None else rows.weight
        return self.output(weight @ rows.y / weight.sum())

    def signed(self, output: Tensor, final: Tensor) -> Tensor:
        """The scale on which effects add up: [B, ..., K] to [B, ...].

        It is the value, the positive class's log-odds, or with more classes the log-odds of the one that ``final``
        [B, K] predicts.
        """
        if self.regression:
            return output[..., 0]
        if self.outputs == 2:
            return output[..., 1] - output[..., 0]
        chosen = final.argmax(-1, keepdim=True) == torch.arange(self.outputs, device=final.device)
        chosen = chosen.view(-1, *[1] * (output.dim() - 2), self.outputs)
        return (output * chosen).sum(-1) - output.masked_fill(chosen, -torch.inf).logsumexp(-1)
