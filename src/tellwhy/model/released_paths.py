"""An estimator that the first release saved with joblib names its classes by the paths that they had then."""

import importlib
import sys
from functools import partial
from types import ModuleType

_TABLE_NETWORKS = "ColumnEmbedding", "GatedLayers", "TableNetwork"
_MOVED = {
    "core.units": {"Columns": "modalities.table.units:Columns"},
    "data.tables.encoder": {"TableEncoder": "modalities.table.encoder:TableEncoder"},
    "methods.senn_aggregation": {"Addition": "methods.senn.aggregation:Addition"},
    "model.kits.table": {"TableKit": "modalities.table.modality:TableModality"},
    "nets.concepts": {"ColumnConcepts": "methods.senn.columns:ColumnConcepts"},
    "nets.table": {name: f"modalities.table.networks:{name}" for name in _TABLE_NETWORKS},
    "data.memory": {"Memory": "data.fingerprints:TrainingFingerprints"},
    "model.options": {"Settings": "options.settings:Settings"},
}
"""For each module, where the classes that left it are now."""


def _moved(classes: dict[str, str], name: str) -> object:
    if name not in classes:
        raise AttributeError(name)
    module, _, now = classes[name].partition(":")
    return getattr(importlib.import_module(f"tellwhy.{module}"), now)


def register() -> None:
    importlib.import_module("tellwhy.core.units")  # It still exists, and so is added to.
    for path, classes in _MOVED.items():
        module = sys.modules.setdefault(f"tellwhy.{path}", ModuleType(f"tellwhy.{path}"))
        vars(module)["__getattr__"] = partial(_moved, classes)
