"""Dividing work between the processes that a launcher started. A single process needs no torch."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from tellwhy.core.errors import TellwhyError, require

T = TypeVar("T")
Item = TypeVar("Item")


class ProcessGroup:
    """The processes that ``torchrun`` or ``accelerate launch`` started. All of them must make each call.

    With no ``device_type``, it is this process alone, whatever started it.
    """

    def __init__(self, device_type: str | None = None) -> None:
        self.rank, self.size = 0, 1
        if device_type is not None and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            torch = require("torch", "distributed")
            threads = torch.get_num_threads()
            # Without cpu=True, processes on CPUs would each train alone without a word.
            state = require("accelerate", "distributed").PartialState(cpu=device_type == "cpu")
            torch.set_num_threads(threads)
            self.rank, self.size = state.process_index, state.num_processes

    def agree(self, value: T) -> T:
        """Rank 0's value, on every process."""
        if self.size == 1:
            return value
        box = [value]
        require("torch.distributed", "distributed").broadcast_object_list(box)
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
        require("torch.distributed", "distributed").all_gather_object(shares, own)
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
    return ProcessGroup("cpu")
