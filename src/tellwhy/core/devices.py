"""Which device a torch model runs on."""

import os

import torch

from tellwhy.core.errors import InputError
from tellwhy.core.messages import Option


def choose_device(name: str | None) -> torch.device:
    """The named device, else a GPU when there is one: under a launcher, this process's own."""
    try:
        device = torch.device(name or _best_device())
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", _own_gpu())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(
            f"The device {name!r} cannot be used here. Leave out {Option('device')}, or give cpu."
        ) from None
    return device


def _own_gpu() -> int:
    current, gpus = torch.cuda.current_device(), torch.cuda.device_count()
    if (processes := int(os.environ.get("LOCAL_WORLD_SIZE", "1"))) > gpus:
        raise InputError(
            f"{processes} processes were started on a machine with {gpus} GPU(s), and each needs one of its own. "
            f"Start at most {gpus}, or give {Option('device', 'cpu')}."
        )
    return int(os.environ.get("LOCAL_RANK", current))


def _best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"
