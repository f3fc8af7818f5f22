"""An estimator that the first release saved with joblib names its classes by the paths that they had then."""

import importlib
import sys
from functools import partial
from types import ModuleType

_MOVED = {
    "data.memory": {"Memory": "data.fingerprints:TrainingFingerprints"},
    "model.options": {"Settings": "options:Settings"},
}
"""For each module that is gone, where its classes are now."""


def _moved(classes: dict[str, str], name: str) -> object:
    if name not in classes:
        raise AttributeError(name)
    module, _, now = classes[name].partition(":")
    return getattr(importlib.import_module(f"tellwhy.{module}"), now)


def register() -> None:
    for path, classes in _MOVED.items():
        module = sys.modules[f"tellwhy.{path}"] = ModuleType(f"tellwhy.{path}")
        vars(module)["__getattr__"] = partial(_moved, classes)
