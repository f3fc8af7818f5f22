"""From a torch module to an ONNX graph that takes any number of rows and holds no trace of the machine that made it."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tellwhy.core import InputError

_OPSET = 18


def convert(module: nn.Module, example: Tensor, outputs: list[str], *, traceable: bool) -> Any:
    """A ``ModelProto`` with the input ``x``.

    PyTorch's older converter, the tracer, is many times faster, but follows one side of a branch without a word. So it
    is tried only for code known to have none (``traceable``); ``torch.export`` takes the rest, and whatever it fails
    on.
    """
    import onnx

    naming: dict[str, Any] = {"input_names": ["x"], "output_names": outputs, "opset_version": _OPSET}
    # The converters report on their own internals, about which a user can do nothing.
    with (
        _without_converter_logs(),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        if traceable:
            with suppress(Exception):
                file: Any = io.BytesIO()
                axes = {name: {0: "rows"} for name in ["x", *outputs]}
                torch.onnx.export(_Portable(module), (example,), file, dynamic_axes=axes, dynamo=False, **naming)
                return _tidied(onnx.load_from_string(file.getvalue()))
        try:
            shapes = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.export.export(_Portable(module), (example,), dynamic_shapes=shapes, strict=False)
            converted: Any = torch.onnx.export(program, optimize=False, dynamo=True, verbose=False, **naming)
        except Exception as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0][:120]
            raise InputError(
                f"PyTorch cannot convert this model to ONNX ({reason}). A network of your own must not branch on its "
                "input's values or call len on it. Change it, or serve the model from Python."
            ) from error
    return _tidied(converted.model_proto)


class _Portable(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.training = False

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        with _Respelt():
            return tuple(self.module(x).values())


class _Respelt(TorchFunctionMode):
    """Swaps calls that the converters lack for their equals.

    ONNX specifies that TopK leaves equal values in their order, so there it is a stable sort, and ties fall as they do
    here.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (Tensor.sort, Tensor.argsort) and kwargs.get("stable"):
            dim = kwargs.get("dim", -1)
            ranked = args[0].topk(int(args[0].shape[dim]), dim, largest=kwargs.get("descending", False))
            return ranked if func is Tensor.sort else ranked.indices
        if getattr(func, "__self__", None) is Tensor.mT:
            return args[0].transpose(-2, -1)
        return func(*args, **kwargs)


def _tidied(graph: Any) -> Any:
    """Without the converter's notes, which quote source files by their paths."""

    def forget_notes(message: Any) -> None:
        for field, value in message.ListFields():
            if field.name in ("doc_string", "metadata_props", "value_info"):
                message.ClearField(field.name)
            elif field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    forget_notes(part)

    forget_notes(graph)
    return graph


@contextmanager
def _without_converter_logs() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
