"""Signals as a teacher takes them, with hidden windows from another record, or made flat."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch

from tellwhy.adapters.base import Adapter
from tellwhy.core import Amount, Option, blaming, cut
from tellwhy.data.dataset import Dataset
from tellwhy.modalities.masker import Effort, Masker
from tellwhy.modalities.signal.encoder import SignalInputs
from tellwhy.modalities.signal.units import Windows


class SignalMasker(Masker):
    """A batch is [n, channels, samples] or [n, samples], in the records' own type, and holds records of one length."""

    hiding, fallback = "taken from other signals", "made flat"
    effort = Effort(
        calls=2000, search=64, check=40, effects=128, together=1, audited=100, flips_within=Amount(0.15, True)
    )

    inputs: SignalInputs
    units: Windows

    def __init__(self, data: Dataset, inputs: SignalInputs, background: SignalInputs | None, teacher: Adapter) -> None:
        self.inputs, self.units, self.background, self.teacher = inputs, inputs.units, background, teacher
        self.donors, self._tensors = len(background or ()), isinstance(data.source.given, torch.Tensor)

    def count(self, row: int) -> int:
        return int(self.inputs.counts[row])

    def _mixed(self, row: int, mask: np.ndarray, donor: int) -> np.ndarray:
        """A donor that is too short is repeated. Windows beyond the mask are kept."""
        record, count = self.inputs.records[row], self.count(row)
        own, length = record.values, record.values.shape[1]
        if mask[:count].all():
            return record.given
        if donor < 0 or self.background is None:
            fill = np.median(own, 1, keepdims=True)
        else:
            fill = self.background.original(donor).take(np.arange(length), 1, mode="wrap")
        kept = np.concatenate([mask, np.ones(count, bool)])[:count].reshape(-1, self.units.lanes).T
        fill = fill if own.dtype.kind == "f" else np.rint(fill)
        mixed = np.where(kept.repeat(self.units.window, 1)[:, :length], own, fill.astype(own.dtype))
        return mixed.reshape(record.given.shape)

    def batches(self, rows: np.ndarray, masks: np.ndarray, donors: np.ndarray) -> Iterator[Any]:
        for run in cut(np.arange(len(rows)), min(256, self.inputs.read_rows), None):
            signals = map(self._mixed, rows[run].tolist(), masks[run], donors[run].tolist())
            for _, alike in groupby(signals, np.shape):
                yield self._batch(np.stack(list(alike)))

    def _batch(self, signals: np.ndarray) -> Any:
        given: Any = torch.from_numpy(signals) if self._tensors else signals
        if self.teacher.preprocess is None:
            return given
        with blaming(f"{Option('preprocess')} failed", "It takes one signal, and returns the model's input for it."):
            made = list(map(self.teacher.preprocess, given))
            return torch.stack(made) if isinstance(made[0], torch.Tensor) else np.stack(made)

    def blocks(self, row: int) -> list[np.ndarray]:
        windows, blocks = np.arange(self.count(row)) // self.units.lanes, []
        while windows.max() >= 32:
            blocks.append(windows := windows // 4)
        return [*blocks[::-1], *([np.arange(self.count(row)) // self.units.lanes] if self.units.lanes > 1 else [])]
