"""Show the evidence for each prediction, and check that the evidence is honest.

``explain``, ``Explainer`` and ``overview`` work on a model that you already have. ``fit`` trains a model that predicts
from its evidence alone. ``audit`` tests the evidence from either, or from any other tool.

The names listed here are the whole public interface. They are imported on first use, so that importing is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tellwhy.core import InputError as InputError
from tellwhy.core import TellwhyError as TellwhyError
from tellwhy.core import TrainingError as TrainingError

if TYPE_CHECKING:
    from tellwhy import study as study
    from tellwhy.audits.comparing import compare as compare
    from tellwhy.audits.result import Audit as Audit
    from tellwhy.audits.run import audit as audit
    from tellwhy.audits.stability import stability as stability
    from tellwhy.cli.demo import demo as demo
    from tellwhy.direct.explainer import Explainer as Explainer
    from tellwhy.fitted.estimators import EvidenceClassifier as EvidenceClassifier
    from tellwhy.fitted.estimators import EvidenceRegressor as EvidenceRegressor
    from tellwhy.fitted.fitting import fit as fit
    from tellwhy.fitted.loading import info as info
    from tellwhy.fitted.loading import load as load
    from tellwhy.fitted.model import Model as Model
    from tellwhy.fitted.onnx.exporting import export as export
    from tellwhy.results.explanations import Explanations as Explanations
    from tellwhy.routes import explain as explain
    from tellwhy.routes import overview as overview

_HOMES = {
    "Audit": "audits.result",
    "EvidenceClassifier": "fitted.estimators",
    "EvidenceRegressor": "fitted.estimators",
    "Explainer": "direct.explainer",
    "Explanations": "results.explanations",
    "Model": "fitted.model",
    "audit": "audits.run",
    "compare": "audits.comparing",
    "demo": "cli.demo",
    "explain": "routes",
    "export": "fitted.onnx.exporting",
    "fit": "fitted.fitting",
    "info": "fitted.loading",
    "load": "fitted.loading",
    "overview": "routes",
    "stability": "audits.stability",
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept a misspelt name.
    __all__ = sorted([*_HOMES, "InputError", "TellwhyError", "TrainingError", "study"])

    def __getattr__(name: str) -> Any:
        if name == "study":
            return importlib.import_module("tellwhy.study")
        if name not in _HOMES:
            raise AttributeError(f"module 'tellwhy' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tellwhy.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
