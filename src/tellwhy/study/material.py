"""What a study is built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tellwhy.core import Inputs


@dataclass(frozen=True)
class Material:
    """Held-out rows and each method's evidence for them. Every array has one entry for each of ``rows``."""

    kind: str
    inputs: Inputs
    rows: np.ndarray
    """[n] rows of ``inputs``, from which cases are drawn."""
    classes: Sequence[str] | np.ndarray
    groups: np.ndarray
    units: np.ndarray
    """[n] how many units each row has."""
    masks: dict[str, np.ndarray]
    """For each method, [n, most units] booleans. Entries past a row's last unit are padding."""
    ids: Sequence[Any] | np.ndarray | None = None
    """The user's name for each row. It appears in the results, and never reaches a reader."""
