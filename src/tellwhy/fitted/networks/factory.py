"""The contract of the networks for a kind of data."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from torch import Tensor, nn

from tellwhy.core import InputError, Inputs
from tellwhy.data.source import Source
from tellwhy.fitted.base import Network, Rows, Task, TensorUnits
from tellwhy.fitted.training.plan import Plan
from tellwhy.modalities import modality_of
from tellwhy.modalities.base import Modality
from tellwhy.options import Settings

Networks = Mapping[str, Callable[..., Any]]
"""The user's own modules, or functions that build them, by role."""


class OnnxInput(NamedTuple):
    encode: nn.Module
    """From the graph's input to the networks'."""
    description: dict[str, Any]
    """How a caller prepares that input, as JSON."""
    examples: np.ndarray
    """Made-up rows of every sort, on which the graph is checked."""


class NetworkFactory(ABC):
    """Builds the predictor, the selector and the training schedules for one modality.

    Building a network reads no data and downloads nothing, since ``load`` builds too. ``Network.adapt`` may.
    """

    default_method: ClassVar[str]
    shares_trunk: ClassVar[bool] = False
    """Whether its networks use ``trunk``."""

    units: TensorUnits
    trunk: Network | None = None
    """In a model with several targets, a predictor whose outputs are features. Each target's predictor is then a
    ``Branch`` of it, and each target's selector is a light one."""

    def __init__(self, modality: Modality, networks: Networks) -> None:
        self.modality, self.settings, self.networks = modality, modality.settings, networks

    def with_settings(self, settings: Settings, networks: Networks) -> Self:
        return type(self)(type(self.modality)(self.modality.encoder, settings), networks)

    def covering(self, *inputs: Inputs) -> Self:
        """With enough units for the longest of these rows."""
        return type(self)(self.modality.covering(*inputs), self.networks)

    def device(self, named: str | None) -> str | None:
        """Where its networks run. None is a GPU, when there is one."""
        return named

    @classmethod
    @abstractmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        """Learn an encoder from the training ``rows``, and fill in the settings that follow from it."""

    def sized(self, rows: int, outputs: Sequence[int]) -> Self:
        """With the networks that suit so many training rows, and targets of so many outputs."""
        return self

    def as_mil(self, source: Source, rows: np.ndarray) -> Self | None:
        """The factory for REAL-X with networks that score each unit, where this kind of data has such networks."""
        return None

    def whole_input_head(self, outputs: int) -> Network | None:
        """A predictor of the usual design that reuses the costly features which this factory's networks have read."""
        return None

    def inspect_new(self, model: nn.Module, source: Source, inputs: Inputs) -> None:  # noqa: B027
        """Before predicting, warn of rows that are unlike what the model's own networks remember of training."""

    def task(self, outputs: int) -> Task:
        return Task(outputs)

    @abstractmethod
    def predictor(self, outputs: int) -> Network: ...

    @abstractmethod
    def selector(self, heads: int) -> Network: ...

    def policy(self) -> Network:
        """A selector of one head that sees only what its mask keeps. A ``selector`` may count on seeing everything."""
        return self.selector(1)

    @abstractmethod
    def plan(self, train: Rows) -> Plan: ...

    def handicap(self, train: Rows) -> str | None:
        """For a fit that learnt little: a likely cause in how this data was read, and what to try."""
        return None

    def alternatives(self, train: Rows, usage: Tensor) -> Iterator[str]:
        """Whether other evidence would serve as well. ``usage`` is [U], the share of rows that keep each unit."""
        return iter(())

    def further_sight(self) -> str | None:
        """The option that would show a stepwise policy more before it chooses, if there is one."""
        return None

    def for_stability(self, data: object, moved: Sequence[object]) -> Callable[[Any], object]:
        """Refuse ``data``, or ``moved`` columns, that ``stability`` would mismeasure. Gives the way to the input."""
        if isinstance(data, pd.DataFrame):
            raise InputError(
                f"For this model, give stability the {self.modality.plural} as a list or an array, not a DataFrame."
            )
        return lambda rows: rows

    def onnx_input(self, examples: int) -> OnnxInput | None:
        """None where models of this kind cannot be exported."""
        return None


def factory_of(kind: str) -> type[NetworkFactory]:
    return importlib.import_module(f"{__package__}.{modality_of(kind).kind}.factory").FACTORY
