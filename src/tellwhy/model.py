"""Opens pickles from earlier releases, which name their classes under ``tellwhy.model`` and other former paths.

Nothing imports this module but the unpickler, when it meets such a name.
"""

import importlib
import sys
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from tellwhy.adapters.families import adapted
from tellwhy.data.targets import Target
from tellwhy.fitted.model import FitFacts, Model
from tellwhy.fitted.networks.table.factory import TableFactory
from tellwhy.modalities.table.modality import TableModality
from tellwhy.options import Settings, TeacherOptions

__path__: list[str] = []  # This makes it a package, whose modules are those registered below.


class _EarlierModel(Model):
    """Becomes a ``Model`` as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "stored" in state:
            super().__setstate__({"asking": {}} | state)
        else:  # The first release pickled a table model's own attributes. Newer settings get their defaults.
            modality = TableModality(state["kit"].encoder, Settings.of(vars(state["settings"])))
            heads = [replace(head, target=Target(**vars(head.target))) for head in state["heads"]]
            factory, teacher = TableFactory(modality, state["modules"]), adapted(state["teacher"], TeacherOptions())
            vars(self).update(vars(Model(factory, heads, state["memory"], FitFacts(**state["facts"]), teacher)))
        object.__setattr__(self, "__class__", Model)


_NEW_HOMES = {
    "core.gates": "fitted.base.gates",
    "core.tasks": "fitted.base.tasks",
    "core.units": "fitted.networks.table.units",
    "data.memory": "fitted.fingerprints",
    "data.tables.encoder": "modalities.table.encoder",
    "methods.selection": "fitted.methods.selection",
    "methods.senn": "fitted.methods.senn",
    "methods.senn_aggregation": "fitted.methods.senn.aggregation",
    "methods.stepwise": "fitted.methods.stepwise",
    "model.estimators": "fitted.estimators",
    "model.kits.table": "modalities.table.modality",
    "model.model": "fitted.model",
    "model.options": "options.settings",
    "nets.concepts": "fitted.methods.senn.columns",
    "nets.table": "fitted.networks.table.networks",
}
_NEW_NAMES = {"Columns": "TensorColumns", "Memory": "TrainingFingerprints", "TableKit": "TableModality"}


def _find(home: str, name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    found = getattr(importlib.import_module(f"tellwhy.{home}"), _NEW_NAMES.get(name, name))
    return _EarlierModel if found is Model else found


for _path, _home in _NEW_HOMES.items():
    _module = sys.modules.setdefault(f"tellwhy.{_path}", ModuleType(f"tellwhy.{_path}"))
    vars(_module)["__getattr__"] = partial(_find, _home)
