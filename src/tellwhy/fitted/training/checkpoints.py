"""Checkpoints named by everything that decides a stage's result.

So a checkpoint from other data or settings is never found, and two methods that begin with the same stage share it.
"""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from tellwhy.core import PathLike, atomic, is_main_process, warn

State = dict[str, Tensor]
_SUFFIX = ".checkpoint"


def identify(module: nn.Module, *facts: object) -> str:
    """A digest of a module's structure, settings and present weights, and of any other facts."""
    digest = hashlib.sha256(repr((version("tellwhy"), facts)).encode())
    for name, part in module.named_modules():
        settings = {key: value for key, value in vars(part).items() if _is_setting(key, value)}
        digest.update(repr((name, type(part).__name__, sorted(settings.items()))).encode())
    for tensor in module.state_dict().values():
        digest.update(_raw(tensor))
    return digest.hexdigest()[:32]


def _is_setting(key: str, value: object) -> bool:
    plain = isinstance(value, bool | int | float | str | tuple | None) or dataclasses.is_dataclass(value)
    return plain and not key.startswith("_") and key not in ("training", "progress")


def _raw(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()


class Checkpoints:
    """A folder of checkpoints. Without a folder nothing is kept."""

    def __init__(self, folder: PathLike | None) -> None:
        self.folder = None if folder is None else Path(folder)

    def read(self, name: str) -> State | None:
        if self.folder is None or not (path := self.folder / (name + _SUFFIX)).exists():
            return None
        content = path.read_bytes()
        with suppress(SafetensorError):
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return load(content[32:])
        warn(f"The checkpoint {path} is damaged, so its stage starts again.")
        return None

    def write(self, name: str, state: State) -> None:
        if self.folder is not None and is_main_process():
            content = save({key: value.detach().cpu().contiguous().clone() for key, value in state.items()})
            with atomic(self.folder / (name + _SUFFIX)) as temporary:
                temporary.write_bytes(hashlib.sha256(content).digest() + content)


@contextmanager
def checkpoints_beside(out: PathLike) -> Iterator[Path]:
    """The checkpoint folder for an output. It stays after a failure, and goes once the block has finished."""
    folder = Path(os.path.abspath(out) + ".checkpoints")
    yield folder
    if is_main_process():
        for path in [*folder.glob("*" + _SUFFIX), *folder.glob(f".*{_SUFFIX}.*.part")]:
            path.unlink()
        with suppress(OSError):
            folder.rmdir()
