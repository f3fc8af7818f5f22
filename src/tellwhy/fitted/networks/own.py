"""A user's own module, as the body of a predictor or a selector."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from tellwhy.core import InputError


def own_body(given: Any, role: str, example: Tensor, outputs: int) -> nn.Module:
    """A copy of the user's module, or what their ``factory(inputs, outputs)`` builds, checked on ``example``.

    For images ``example`` ends with the mask's channel. A module that takes only the image's channels is wrapped, so
    that it still learns which pixels are hidden.
    """
    if not callable(given):
        raise InputError(
            f"networks[{role!r}] is a {type(given).__name__}. Give a torch module, or a function that builds one."
        )
    body = copy.deepcopy(given) if isinstance(given, nn.Module) else given(example.shape[1], outputs)
    body = body.cpu()
    faults = []
    for candidate in [body, *([_HiddenAsPattern(body, *example.shape[1:])] if example.dim() == 4 else [])]:
        try:
            with torch.no_grad():
                result = candidate.eval()(example)
        except (RuntimeError, TypeError, ValueError) as error:
            faults.append(str(error).splitlines()[0])
            continue
        is_map = role == "selector" and result.dim() == 4 and result.shape[1] == 1
        if is_map or result.shape[1:] == (outputs,):
            return candidate
        faults.append(f"it returned shape {list(result.shape)}")
    raise InputError(
        f"Your {role} must take a tensor of shape {list(example.shape)} and return [{len(example)}, {outputs}], but: "
        f"{faults[-1]}. Change it, or pass a function of (inputs, outputs) that builds it."
    )


class _HiddenAsPattern(nn.Module):
    """Fills hidden pixels with a learnt pattern, which starts as a checkerboard that no image resembles."""

    def __init__(self, body: nn.Module, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.body = body
        squares = (torch.arange(height)[:, None] + torch.arange(width)) % 2 - 0.5
        self.pattern = nn.Parameter(squares.repeat(channels - 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.body((x[:, :-1] + (1 - x[:, -1:]) * self.pattern).contiguous())
