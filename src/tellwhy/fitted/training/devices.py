"""The precision in which a device computes, and averaging tensors between processes."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tellwhy.core.processes import ProcessGroup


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
    with ExitStack() as restore, torch.no_grad():
        cudnn: Any = torch.backends.cudnn
        with suppress(RuntimeError):  # Torch refuses to read the older setting once the newer one has been used.
            if cudnn.allow_tf32:
                restore.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        for kind in getattr(cudnn, "conv", None), getattr(cudnn, "rnn", None):
            if getattr(kind, "fp32_precision", None) == "tf32":
                restore.callback(setattr, kind, "fp32_precision", "tf32")
                kind.fp32_precision = "ieee"  # type: ignore[union-attr]
        yield


def average_over(processes: ProcessGroup, tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if processes.size == 1 or not tensors:
        return
    flat = torch.cat([tensor.detach().float().flatten() for tensor in tensors])
    torch.distributed.all_reduce(flat)
    for tensor, part in zip(tensors, (flat / processes.size).split([t.numel() for t in tensors]), strict=True):
        tensor.detach().copy_(part.view(tensor.shape))
