"""What the attention tests are given, and how they go through its rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tellwhy.fitted.base import Batch, Rows, Schedule, Task
from tellwhy.fitted.methods.attention.attender import Attender
from tellwhy.fitted.training.plan import TrainingContext


@dataclass(frozen=True)
class Effort:
    """How much work suits a model of some size."""

    tokens: int = 100_000
    """In all the texts that are tested, unless the user says how many to take."""
    at_once: int = 8192
    """Tokens in one pass."""
    deletions: int = 64
    """For one text. A longer one has this many of its tokens drawn at random."""
    steps: int = 200
    """Of the search for another attention."""


@dataclass(frozen=True)
class Subject:
    network: Attender
    task: Task
    about: str
    """A sentence that says which attention this is."""
    held: Rows
    """The held-out rows, in the network's own tokens."""
    labels: list[str]
    """Of the outputs. A regression has none."""
    spell: Callable[[int], list[str]]
    """A row of ``held.inputs`` as its tokens are written."""
    training: TrainingContext
    """Where there is a ``fresh``, its rows are in the network's own tokens too."""
    fresh: Callable[[], Attender] | None = None
    """An untrained network of the same design, where one can be had."""
    schedule: Schedule | None = None
    """How to train one."""
    effort: Effort = Effort()

    def batches(self, rows: Rows) -> Iterator[Batch]:
        """Every row once, with texts of like length together."""
        lengths = token_counts(rows).clip(1)
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            alike = int((lengths[order] >= 0.7 * lengths[order[0]]).sum())
            count = min(alike, max(1, self.effort.at_once // lengths[order[0]]))
            yield rows.batch(order[:count], self.training.loop.device)
            order = order[count:]


def token_counts(rows: Rows) -> np.ndarray:
    """[n] tokens, even where a unit is a sentence."""
    return np.asarray(getattr(rows.inputs, "word_counts", rows.inputs.lengths))[rows.index]
