"""Several targets on one trunk. It learns them all at once; then it is frozen, and each gets its own evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tellwhy.fitted.base import Rows, Task, adapt_networks
from tellwhy.fitted.base.network import Branch
from tellwhy.fitted.methods import spec_of
from tellwhy.fitted.methods.surrogate import train_surrogate
from tellwhy.fitted.networks.factory import NetworkFactory
from tellwhy.fitted.networks.mil import MIL
from tellwhy.fitted.training.plan import TrainingContext

_EFFORT = 3
"""After the trunk, all the targets together take as many steps as this many would alone."""


@dataclass(frozen=True)
class Several(Task):
    """Tasks side by side. A row's target is NaN for those that it has no label for."""

    sizes: tuple[int, ...]

    def _each(self, *tensors: Tensor) -> zip:
        return zip(map(Task, self.sizes), *(tensor.split(self.sizes, -1) for tensor in tensors), strict=True)

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        losses = [task.loss(own, to.nan_to_num()) * ~to[..., 0].isnan() for task, own, to in self._each(output, y)]
        return torch.stack(losses).mean(0)

    def mean(self, output: Tensor) -> Tensor:
        return torch.cat([task.mean(own) for task, own in self._each(output)], -1)

    def signed(self, output: Tensor, final: Tensor) -> Tensor:
        return torch.stack([task.signed(own, last) for task, own, last in self._each(output, final)]).sum(0)


def shares(factory: NetworkFactory, targets: int) -> bool:
    settings = factory.settings
    usual = not (factory.networks or settings.recipe or settings.network == MIL)
    return targets > 1 and usual and factory.shares_trunk and spec_of(settings.method).kinds is None


def with_trunk(factory: NetworkFactory) -> NetworkFactory:
    """The trunk is untrained."""
    factory.trunk = factory.predictor(Branch.FEATURES)
    return factory


def _side_by_side(each: Sequence[Rows]) -> Rows:
    index, first = np.unique(np.concatenate([rows.index for rows in each]), return_index=True)
    columns = []
    for rows in each:
        columns.append(torch.full((len(index), rows.y.shape[1]), torch.nan))
        columns[-1][np.searchsorted(index, rows.index)] = rows.y
    weights = [rows.weight for rows in each if rows.weight is not None]
    return Rows(each[0].inputs, index, torch.cat(columns, 1), torch.cat(weights)[first] if weights else None)


def train_trunk(factory: NetworkFactory, contexts: Sequence[TrainingContext]) -> list[dict[str, Tensor]]:
    """Gives the factory a frozen trunk, which has met random masks only. Returns each target's head."""
    loop, sizes = contexts[0].loop, tuple(context.train.y.shape[1] for context in contexts)
    train, val = _side_by_side([one.train for one in contexts]), _side_by_side([one.val for one in contexts])
    task = Several(sum(sizes), sizes)

    def trained() -> Branch:
        network = with_trunk(factory).predictor(task.outputs)
        assert isinstance(network, Branch)
        adapt_networks(network, train)
        network.head.bias.data = torch.cat([Task(one.train.y.shape[1]).base(one.train) for one in contexts])
        training = TrainingContext(train, val, loop, factory.plan(train))
        train_surrogate(network.to(loop.device).eval(), factory.units, task, training)
        return network

    network = loop.seeded("trunk", trained)
    network.trunk.requires_grad_(False)
    weights, biases = (part.detach().split(sizes) for part in (network.head.weight, network.head.bias))
    return [{"weight": weight, "bias": bias} for weight, bias in zip(weights, biases, strict=True)]


def after_trunk(training: TrainingContext, targets: int) -> TrainingContext:
    """One target's stages. Its predictor's first two are done, and the others see a share of the rows in each epoch."""
    plan, share = training.plan, min(1.0, _EFFORT / targets)
    stages = {name: getattr(plan, name) for name in ("selector", "joint", "paths", "fine_tuning")}
    shorter = {name: replace(schedule, share=share) for name, schedule in stages.items() if schedule}
    done = {name: replace(getattr(plan, name), epochs=0) for name in ("full", "masked")}
    return replace(training, plan=replace(plan, focus=None, **shorter, **done))
