"""Train models that show the evidence for each prediction, and check that the evidence is honest.

The names listed here are the whole public interface. They are imported on first use, so that importing is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tellwhy.core.errors import InputError, TellwhyError, TrainingError

if TYPE_CHECKING:
    from tellwhy.model.explanations import Explanations
    from tellwhy.model.fitting import fit
    from tellwhy.model.loading import info, load
    from tellwhy.model.model import Model

_HOMES = {
    "Explanations": "model.explanations",
    "Model": "model.model",
    "fit": "model.fitting",
    "info": "model.loading",
    "load": "model.loading",
}
__all__ = ["Explanations", "InputError", "Model", "TellwhyError", "TrainingError", "fit", "info", "load"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tellwhy' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tellwhy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
