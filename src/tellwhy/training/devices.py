"""Which device computes, in what precision, and with which other processes. The only file that imports accelerate."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from tellwhy.core import InputError, TellwhyError, require

T = TypeVar("T")
Item = TypeVar("Item")


def choose_device(name: str | None) -> torch.device:
    """The named device, else a GPU when there is one: under a launcher, this process's own."""
    try:
        device = torch.device(name or _best_device())
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", _own_gpu())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"The device {name!r} cannot be used here. Leave out --device, or give cpu.") from None
    return device


def _own_gpu() -> int:
    current, gpus = torch.cuda.current_device(), torch.cuda.device_count()
    if (processes := int(os.environ.get("LOCAL_WORLD_SIZE", "1"))) > gpus:
        raise InputError(
            f"{processes} processes were started on a machine with {gpus} GPU(s), and each needs one of its own. "
            f"Start at most {gpus}, or give --device cpu."
        )
    return int(os.environ.get("LOCAL_RANK", current))


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def widest(tensor: Tensor) -> Tensor:
    """In float64, where the device has it. Apple's has not."""
    return tensor.double() if tensor.device.type in ("cpu", "cuda") else tensor.float()


def precision(device: torch.device, bf16: bool) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16 and has_bfloat16(device))


@contextmanager
def answering() -> Iterator[None]:
    """No gradients, and true float32: cuDNN's usual TF32 moves a probability by up to 0.001 from a CPU's."""
    usual, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        with torch.no_grad():
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = usual


class ProcessGroup:
    """The processes that ``torchrun`` or ``accelerate launch`` started. All of them must make each call.

    With no ``device``, it is this process alone, whatever started it.
    """

    def __init__(self, device: torch.device | None = None) -> None:
        self.rank, self.size = 0, 1
        if device is not None and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            threads = torch.get_num_threads()
            # Without cpu=True, processes on CPUs would each train alone without a word.
            state = require("accelerate", "distributed").PartialState(cpu=device.type == "cpu")
            torch.set_num_threads(threads)
            self.rank, self.size = state.process_index, state.num_processes

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one exchange."""
        if self.size == 1 or not tensors:
            return
        flat = torch.cat([tensor.detach().float().flatten() for tensor in tensors])
        torch.distributed.all_reduce(flat)
        for tensor, part in zip(tensors, (flat / self.size).split([t.numel() for t in tensors]), strict=True):
            tensor.detach().copy_(part.view(tensor.shape))

    def agree(self, value: T) -> T:
        """Rank 0's value, on every process."""
        if self.size == 1:
            return value
        box = [value]
        torch.distributed.broadcast_object_list(box)
        return box[0]

    def divide(self, items: Iterable[Item], work: Callable[[Item], T]) -> list[T]:
        """Every item's result, in order, on every process. They take the items in turn, and all fail if one does."""
        if self.size == 1:
            return list(map(work, items))
        own: dict[int, T | TellwhyError] = {}
        for at, item in enumerate(items):
            if at % self.size == self.rank:
                try:
                    own[at] = work(item)
                except TellwhyError as error:
                    own[at] = error
                    break
        shares: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(shares, own)
        results = [result for _, result in sorted(entry for share in shares for entry in share.items())]
        if errors := [result for result in results if isinstance(result, TellwhyError)]:
            raise errors[0]
        return results

    def in_step(self, items: Iterator[T]) -> Generator[T, None, None]:
        """The others take an item only when rank 0 does, and so end when it closes this."""
        try:
            while self.agree(True) and (item := next(items, None)) is not None:
                yield item
        except GeneratorExit:
            self.agree(False)
            raise


ALONE = ProcessGroup()


def launched() -> ProcessGroup:
    """For a command that exchanges only answers. A call from Python may be one rank's alone, and so has none."""
    return ProcessGroup(torch.device("cpu"))
