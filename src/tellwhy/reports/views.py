"""The contract of how a kind of data is shown."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from rich.console import RenderableType

from tellwhy.core.rows import Inputs
from tellwhy.reports.cases import Case
from tellwhy.reports.terminal import entry_table


class View(ABC):
    """In pages, in a terminal, and to a study's readers.

    Pages draw a ``Case`` with the macros of the modality's ``evidence.html``: ``evidence(case)``, ``original(case)``,
    ``beside(example)`` for several explanations of one row, and where the methods have any, ``steps(case)``.
    """

    template: ClassVar[str]
    abreast: ClassVar[int]
    """How many explanations of one row fit in a narrow card."""

    def in_terminal(self, case: Case, coloured: bool) -> RenderableType:
        return entry_table(case, self.entry_in_words)

    def entry_in_words(self, case: Case, entry: dict[str, Any]) -> tuple[str, str]:
        """A piece of evidence's name, and a detail."""
        return str(entry["unit"]), ""

    @abstractmethod
    def for_reader(self, inputs: Inputs, row: int, units: int) -> tuple[dict[str, Any], bytes | None]:
        """All that a reader may see of a row: JSON for the modality's ``reader.js``, and any PNG."""

    @abstractmethod
    def marks(self, inputs: Inputs, row: int, kept: np.ndarray) -> list[Any]:
        """Some kept units, as that script takes them."""
