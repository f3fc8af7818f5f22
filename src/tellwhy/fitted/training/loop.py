"""The one training loop.

Every step's random numbers come from (seed, stage, epoch, step, rank). The state to save is therefore only tensors and
a position, and a resumed run ends with the same weights as an unbroken one.
"""

import hashlib
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from tellwhy.core import Option, PathLike, TrainingError, cut, notice, progress
from tellwhy.core.devices import choose_device
from tellwhy.core.processes import ProcessGroup
from tellwhy.fitted.base import Batch, Objective, Rows, Schedule, frozen
from tellwhy.fitted.base.container import under
from tellwhy.fitted.base.rows import batch_positions
from tellwhy.fitted.training.checkpoints import Checkpoints, State, identify
from tellwhy.fitted.training.devices import answering, average_over, precision

T = TypeVar("T")
_WARM_UP = 0.05


class Trainer:
    """Trains objectives on one device, or on one for each process of a group. Stages are successive calls.

    ``overrides`` replace fields of every schedule: the user's own epochs, batch size or learning rate.
    """

    def __init__(
        self,
        seed: int = 0,
        device: str | None = None,
        checkpoints: PathLike | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.seed = seed
        self.device = choose_device(device)
        self.processes = ProcessGroup(self.device.type)
        self.checkpoints = Checkpoints(checkpoints)
        self.overrides = dict(overrides or {})

    def seed_for(self, *names: object) -> int:
        return int.from_bytes(hashlib.blake2b(repr((self.seed, names)).encode(), digest_size=7).digest(), "big")

    def reseed(self, *names: object) -> None:
        torch.default_generator.manual_seed(self.seed_for(*names))
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(self.seed_for(*names))

    def _own_randomness(self) -> AbstractContextManager[None]:
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def seeded(self, name: str, build: Callable[[], T]) -> T:
        """Call ``build`` with random numbers that depend only on the seed and ``name``."""
        with self._own_randomness():
            self.reseed(name)
            return build()

    @answering()
    def each_batch(self, rows: Rows, function: Callable[[Batch], T], device: torch.device | None = None) -> list[T]:
        """``function`` of every batch, in order. Processes divide them, so it may leave nothing but its result."""
        device = device or self.device
        if self.processes.size == 1:
            return list(map(function, rows.batches(device)))
        # Each batch has random numbers of its own, so that the processes' generators stay in step.
        runs, seed = (
            self.processes.agree(batch_positions(rows.inputs, rows.index, device)),
            int(torch.randint(2**62, ())),
        )
        return self.processes.divide(
            runs, lambda run: self.seeded(f"{seed} {run[0]}", lambda: function(rows.batch(run, device)))
        )

    def __call__(self, stage: str, objective: Objective, train: Rows, val: Rows | None, schedule: Schedule) -> None:
        """Train in place, and end in eval mode with the best weights on ``val`` (without it, the last)."""
        schedule = replace(schedule, **self.overrides) if schedule.epochs else schedule
        objective.to(self.device)
        val = val if val is not None and len(val) else None
        with self._own_randomness(), frozen(*map(objective.get_submodule, objective.frozen)), torch.enable_grad():
            _Stage(self, stage, objective, train, val, schedule).run()
        objective.eval()


class _Stage:
    def __init__(
        self, trainer: Trainer, name: str, objective: Objective, train: Rows, val: Rows | None, schedule: Schedule
    ) -> None:
        self.trainer, self.name, self.objective = trainer, name, objective
        self.label = name.replace("practice", "fine-tuning")  # The name itself seeds the stage, so it cannot change.
        self.train, self.val, self.schedule = train, val, schedule
        groups = [
            {"lr_scale": 1.0, **group, "params": [p for p in group["params"] if p.requires_grad]}
            for group in objective.parameter_groups()
        ]
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.optimiser = torch.optim.AdamW(
            groups,
            betas=schedule.betas,
            weight_decay=schedule.weight_decay,
            amsgrad=schedule.amsgrad,
            fused=trainer.device.type in ("cpu", "cuda"),
        )
        self.averaged = [parameter.detach().clone() for parameter in self.parameters] if schedule.average else []
        self.epoch = self.step = self.steps_taken = self.best_epoch = 0
        self.best_loss = math.inf
        self.best: State = {}

    def run(self) -> None:
        trainer, schedule = self.trainer, self.schedule
        key = self._key()
        saved = trainer.processes.agree(trainer.checkpoints.read(key) if trainer.processes.rank == 0 else None)
        if saved is not None:
            if "position" not in saved:
                notice(f"{self.label}: already done earlier, so it is reused.")
                self.objective.load_state_dict(saved, strict=False)
                return
            self._restore(saved)
            notice(f"{self.label}: resuming in epoch {self.epoch + 1}.")
        interval = float(os.environ.get("TELLWHY_CHECKPOINT_SECONDS", "20"))
        saved_at = time.monotonic()
        rows = math.ceil(schedule.share * len(self.train))
        with progress(self.label, schedule.epochs * rows, self.epoch * rows) as advance:
            while self.epoch < schedule.epochs and self.epoch - self.best_epoch <= (schedule.patience or math.inf):
                batches = plan_epoch(self.train, schedule, trainer.seed_for(self.name, self.epoch))
                batches = batches[: math.ceil(schedule.share * len(batches))]
                self._set_training()
                total = torch.zeros((), device=trainer.device)
                while self.step < len(batches):
                    positions = batches[self.step]
                    total += self._take_step(
                        positions, (self.epoch + (self.step + 0.5) / len(batches)) / schedule.epochs
                    )
                    self.step += 1
                    advance(len(positions))
                    if self.step % 50 == 0 or self.step == len(batches):
                        self._check(total.item())
                    if time.monotonic() - saved_at > interval:
                        trainer.checkpoints.write(key, self._state())
                        saved_at = time.monotonic()
                self._end_epoch()
        self.objective.load_state_dict(self.best, strict=False)
        self.objective.zero_grad()
        trainer.checkpoints.write(key, self.best)

    def _key(self) -> str:
        trainer = self.trainer
        if trainer.checkpoints.folder is None:
            return ""
        data = [rows.digest() for rows in (self.train, self.val) if rows is not None]
        return identify(self.objective, self.name, trainer.seed, trainer.processes.size, self.schedule, data)

    def _set_training(self) -> None:
        self.objective.train()
        for name in self.objective.frozen:
            self.objective.get_submodule(name).eval()

    def _take_step(self, positions: np.ndarray, done: float) -> Tensor:
        trainer, schedule, processes = self.trainer, self.schedule, self.trainer.processes
        trainer.reseed(self.name, self.epoch, self.step, processes.rank)
        self.objective.progress = done
        shape = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2) if schedule.anneal else 1.0
        for group in self.optimiser.param_groups:
            group["lr"] = schedule.lr * group["lr_scale"] * shape
        divisible = len(positions) >= 2 * processes.size and not schedule.whole_groups
        mine = positions[processes.rank :: processes.size] if divisible else positions
        with precision(trainer.device, schedule.bf16):
            loss = self.objective(self.train.batch(mine, trainer.device))
        self.optimiser.zero_grad()
        loss.backward()
        loss = loss.detach().float().clone()
        if processes.size > 1:
            self._exchange(loss)
        if schedule.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, schedule.clip, foreach=True)
        self.optimiser.step()
        self.steps_taken += 1
        if self.averaged:
            with torch.no_grad():
                torch._foreach_lerp_(
                    self.averaged, self.parameters, max(1 - schedule.average, 4 / (3 + self.steps_taken))
                )
        return loss

    def _exchange(self, loss: Tensor) -> None:
        """Average gradients, and moving buffers such as batch statistics and multipliers, so that ranks stay equal."""
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        moving = [module for module in self.objective.modules() if module.training and _moves(module)]
        buffers = [b for module in moving for b in module.buffers(recurse=False) if b.is_floating_point()]
        average_over(self.trainer.processes, [loss, *gradients, *buffers])

    def _check(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise TrainingError(
                f"The loss turned {loss} while training the {self.label}, in epoch {self.epoch + 1}, so there is no "
                f"result. Try a smaller {Option('learning_rate')}, and look for extreme values in the data."
            )

    def _end_epoch(self) -> None:
        self._swap_average()
        loss = -self.epoch if self.val is None else self._validate(self.val)
        self._check(loss)
        if loss < self.best_loss:
            self.best_loss, self.best_epoch = loss, self.epoch + 1
            self.best = {name: tensor.clone() for name, tensor in self._weights().items()}
        self._swap_average()
        self.epoch, self.step = self.epoch + 1, 0

    @torch.no_grad()
    def _swap_average(self) -> None:
        for parameter, average in zip(self.parameters, self.averaged, strict=False):
            held = parameter.clone()
            parameter.copy_(average)
            average.copy_(held)

    def _validate(self, val: Rows) -> float:
        def total(batch: Batch) -> float:
            with precision(self.trainer.device, self.schedule.bf16):
                return self.objective.validate(batch).item() * len(batch.index)

        self.objective.eval()
        self.trainer.reseed(self.name, "validation")
        return sum(self.trainer.each_batch(val, total)) / len(val)

    def _weights(self) -> State:
        """What training can change: frozen modules and parameters, such as a table of word vectors, are left out."""
        still = {name for name, p in self.objective.named_parameters(remove_duplicate=False) if not p.requires_grad}
        return {name: tensor for name, tensor in self.objective.state_dict().items() if name not in still}

    def _state(self) -> State:
        position = [self.epoch, self.step, self.steps_taken, self.best_epoch, self.best_loss]
        state = {"position": torch.tensor(position, dtype=torch.float64)}
        state |= {f"now/{name}": tensor for name, tensor in self._weights().items()}
        state |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        state |= {f"average/{i}": tensor for i, tensor in enumerate(self.averaged)}
        for i, parameter in enumerate(self.parameters):
            state |= {f"moments/{i}/{name}": value for name, value in self.optimiser.state[parameter].items()}
        return state

    def _restore(self, state: State) -> None:
        *counts, self.best_loss = state["position"].tolist()
        self.epoch, self.step, self.steps_taken, self.best_epoch = map(int, counts)
        self.objective.load_state_dict(under("now/", state), strict=False)
        self.best = under("best/", state)
        for i, average in enumerate(self.averaged):
            average.copy_(state[f"average/{i}"])
        for i, parameter in enumerate(self.parameters):
            # The fused optimiser needs moments laid out in memory as their parameter is, channels-last included.
            self.optimiser.state[parameter] = {
                name: value.to(parameter.device) if name == "step" else torch.empty_like(parameter).copy_(value)
                for name, value in under(f"moments/{i}/", state).items()
            }


def _moves(module: torch.nn.Module) -> bool:
    return getattr(module, "track_running_stats", False) or getattr(module, "moving_buffers", False)


def plan_epoch(rows: Rows, schedule: Schedule, seed: int) -> list[np.ndarray]:
    """Shuffled batches of positions. Rows of like length go together, so that little is padding."""
    rng = np.random.default_rng(seed)
    lengths = rows.lengths
    if schedule.whole_groups and rows.groups is not None:
        _, group = np.unique(rows.groups, return_inverse=True)
        rank = rng.permutation(group.max() + 1)[group]
        order = np.argsort(rank, kind="stable")
        first_of_group = np.searchsorted(rank[order], rank[order])
        return np.split(order, np.flatnonzero(np.diff(first_of_group // schedule.batch)) + 1)
    if lengths is None:
        return np.array_split(rng.permutation(len(rows)), -(-len(rows) // schedule.batch))
    order = np.argsort((lengths + 1) * rng.uniform(0.9, 1.1, len(rows)))
    batches = cut(order, schedule.batch, lengths)
    return [batches[i] for i in rng.permutation(len(batches))]
