"""What the one training loop needs from a method, and what a method may ask of the loop."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from tellwhy.fitted.base.rows import Batch


class Objective(nn.Module):
    """A module whose ``forward`` takes a ``Batch`` and returns the scalar loss.

    Everything that changes during training must be a parameter or a buffer, so that a checkpoint holds it. Settings
    are plain attributes (numbers, strings, tuples, frozen dataclasses): they become part of the checkpoint's name.
    Random numbers come from torch's global generator, which the loop seeds at every step. A module whose own buffers
    move during training sets ``moving_buffers = True``, so that several processes keep them equal.
    """

    progress: float = 0.0
    """From 0 to 1 over the schedule; the loop sets it."""

    frozen: tuple[str, ...] = ()
    """Names of submodules that only judge: they get no updates, and run in eval mode."""

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def validate(self, batch: Batch) -> Tensor:
        """The loss that picks the best epoch. It runs in eval mode, without gradients, from a fixed seed."""
        return self(batch)

    def parameter_groups(self) -> Iterable[dict[str, Any]]:
        """Optimiser groups. Beside ``params``, a group may give its own ``weight_decay``, and an ``lr_scale``."""
        return [{"params": list(self.parameters())}]


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int
    lr: float
    weight_decay: float = 0.0
    patience: int | None = None
    """Stop after this many epochs without a better validation loss."""
    anneal: bool = True
    """Warm the rate up, then let it fall to zero. Otherwise it is constant."""
    clip: float | None = 5.0
    average: float = 0.0
    """Judge and keep a moving average of the weights, with this decay for each step."""
    amsgrad: bool = False
    betas: tuple[float, float] = (0.9, 0.999)
    bf16: bool = False
    """Use bfloat16 where the device has it. It pays for convolutions and large matrices, not for small networks."""
    share: float = 1.0
    """Of its batches, those that each epoch takes."""
    whole_groups: bool = False
    """Keep the rows of a group in one batch, for a loss that compares them."""


def weighted_mean(losses: Tensor, batch: Batch) -> Tensor:
    """[B] losses to the scalar that an objective returns."""
    return (losses * batch.weight).mean()


@contextmanager
def frozen(*networks: nn.Module) -> Iterator[None]:
    """Inside the block these networks only judge: no gradient reaches them, and their batch statistics stay still."""
    modes = [network.training for network in networks]
    learning = [parameter for network in networks for parameter in network.parameters() if parameter.requires_grad]
    for network in networks:
        network.eval()
    for parameter in learning:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for network, mode in zip(networks, modes, strict=True):
            network.train(mode)
        for parameter in learning:
            parameter.requires_grad_(True)
