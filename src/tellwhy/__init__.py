"""Train models that show the evidence for each prediction, and check that the evidence is honest.

The names listed here are the whole public interface. They are imported on first use, so that importing is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tellwhy.core import InputError, TellwhyError, TrainingError

if TYPE_CHECKING:
    from tellwhy import study
    from tellwhy.audits.comparing import compare
    from tellwhy.audits.result import Audit
    from tellwhy.audits.run import audit
    from tellwhy.audits.stability import stability
    from tellwhy.cli.demo import demo
    from tellwhy.direct.explainer import Explainer
    from tellwhy.fitted.estimators import EvidenceClassifier, EvidenceRegressor
    from tellwhy.fitted.fitting import fit
    from tellwhy.fitted.loading import info, load
    from tellwhy.fitted.model import Model
    from tellwhy.fitted.onnx.exporting import export
    from tellwhy.results.explanations import Explanations
    from tellwhy.routes import explain, overview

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
__all__ = sorted([*_HOMES, "InputError", "TellwhyError", "TrainingError", "study"])


def __getattr__(name: str) -> Any:
    if name == "study":
        return importlib.import_module("tellwhy.study")
    if name not in _HOMES:
        raise AttributeError(f"module 'tellwhy' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tellwhy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
