"""The model file: safetensors, with one JSON header in its metadata. Reading it runs no code."""

import hashlib
import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from tellwhy.core.errors import InputError
from tellwhy.core.files import PathLike, atomic
from tellwhy.core.notices import is_main_process

FORMAT = 6
"""Each format only adds to the one before, so an earlier file is read as it is."""


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _place(tensor: Tensor) -> object:
    """Equal for views of the same numbers. False for a tensor that has no address of its own."""
    return tensor.data_ptr() and (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())


def write(path: PathLike, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """``header`` is JSON with no NaN. Tensors may lie on any device. One that has several names is stored once."""
    if not is_main_process():
        return
    firsts: dict[object, str] = {}
    stored = {name: firsts.setdefault(_place(tensor) or name, name) for name, tensor in tensors.items()}
    same = {name: first for name, first in stored.items() if name != first}
    text = json.dumps({"format": FORMAT, "written_by": version("tellwhy"), **header, "same": same}, allow_nan=False)
    copies = {
        name: tensors[name].detach().cpu().clone(memory_format=torch.contiguous_format) for name in firsts.values()
    }
    # One metadata key, because several are written in no fixed order, and the same model should give the same bytes.
    content = save(copies, {"tellwhy": f"{_checksum(text, copies)} {text}"})
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}. Check the path, or make one with tellwhy fit.")
    try:
        with safe_open(os.fspath(path), "pt") as file:
            checksum, _, text = (file.metadata() or {})["tellwhy"].partition(" ")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header = json.loads(text)
        newer = header["format"] > FORMAT
        same = {} if newer else {name: tensors[first] for name, first in dict(header.get("same", {})).items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check its permissions.") from None
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError):
        raise InputError(
            f"{path} is not a whole tellwhy model: it is truncated, damaged, or another kind of file. "
            "Copy it again, or refit."
        ) from None
    if newer:
        raise InputError(
            f"{path} has model format {header['format']}, and this tellwhy reads up to {FORMAT}. Upgrade tellwhy."
        )
    if checksum != _checksum(text, tensors):
        raise InputError(
            f"{path} was altered or damaged after it was saved: its checksum is wrong. Copy it again, or refit."
        )
    return header, tensors | same


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
