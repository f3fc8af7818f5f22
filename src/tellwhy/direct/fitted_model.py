"""What this route needs of a fitted tellwhy model, which can propose evidence or be the subject of an overview."""

from typing import Protocol

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.data.source import Source
from tellwhy.data.targets import Target
from tellwhy.modalities.base import Modality


class FittedModel(Protocol):
    @property
    def modality(self) -> Modality: ...

    @property
    def target(self) -> Target: ...

    @property
    def caveat(self) -> str | None: ...

    def adapter(self) -> Adapter:
        """For calling it as a user's model is called."""

    def evidence_masks(self, source: Source) -> np.ndarray:
        """[N, most units] booleans: what it keeps."""
