"""Models that have no units to hide, and so fit, store and audit themselves."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch

from tellwhy.core import PathLike
from tellwhy.data.request import Request
from tellwhy.fitted.methods import METHODS
from tellwhy.options import AuditOptions, Settings


class StandaloneModel(ABC):
    """A method's ``family`` names the folder whose ``family.py`` has such a class, as ``MODEL``."""

    noun: ClassVar[str]
    """What messages call one."""
    conclusions: ClassVar[Mapping[tuple[str, str], str]]
    """What each verdict of its own tests means, by test and verdict."""
    scores: ClassVar[tuple[tuple[str, str, str], ...]]
    """The title, key and number format of each score in its audit."""

    settings: Settings

    @classmethod
    @abstractmethod
    def fit(cls, request: Request[Settings], checkpoints: PathLike | None) -> Self: ...

    @classmethod
    @abstractmethod
    def restore(cls, header: dict[str, Any], tensors: dict[str, torch.Tensor], device: torch.device) -> Self:
        """From what ``container.read`` returns."""

    @classmethod
    @abstractmethod
    def audit(cls, request: Request[AuditOptions], models: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
        """The content of ``audit.json``, and the report."""

    @abstractmethod
    def predict(self, data: Any) -> Any: ...

    @abstractmethod
    def explain(self, data: Any) -> Any:
        """A subclass adds its own options as keywords."""

    @abstractmethod
    def info(self) -> dict[str, str]: ...

    @abstractmethod
    def save(self, path: PathLike) -> None: ...


def family_of(name: str) -> type[StandaloneModel]:
    """The class of a family, by the name that its model files record. An unknown name raises ``KeyError``."""
    modules = {spec.family: f"{__package__}.{spec.family}.family" for spec in METHODS.values() if spec.family}
    return importlib.import_module(modules[name]).MODEL
