"""Signals as a model takes them, with hidden windows from another record, or made flat."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background, Effort, Masker, by_shape, unlike
from tellwhy.core import Amount, Option, blaming, cut
from tellwhy.data.dataset import Dataset
from tellwhy.data.tensors import as_type_of, stack
from tellwhy.modalities.other_columns import OtherColumns
from tellwhy.modalities.signal.encoder import SignalEncoder, SignalInputs
from tellwhy.modalities.signal.units import Windows
from tellwhy.options import Settings

_LEAST_BACKGROUND = 10
"""With fewer signals, hidden windows are only made flat."""


def _without_steps(own: np.ndarray, fill: np.ndarray, kept: np.ndarray, window: int) -> np.ndarray:
    """[channels, samples] the fill, shifted to meet the [channels, windows] that are kept.

    The shift fades away over a window.
    """
    (channels, length), fade = own.shape, np.arange(window, 0, -1) / (window + 1)
    starts, shifted = np.arange(window, length, window), np.zeros((channels, kept.shape[1], window))
    shifted.reshape(channels, -1)[:, :length] = fill
    before, after = (own[:, at] - shifted.reshape(channels, -1)[:, at] for at in (starts - 1, starts))
    shifted[:, 1:] += (before * kept[:, :-1])[..., None] * fade
    shifted[:, :-1] += (after * kept[:, 1:])[..., None] * fade[::-1]
    return shifted.reshape(channels, -1)[:, :length]


def _repeated(values: np.ndarray, length: int, window: int) -> np.ndarray:
    """[channels, length] a record, cut or repeated. Each repeat starts where the last one ends."""
    if values.shape[1] >= length:
        return values[:, :length]
    fade = np.maximum(0, 1 - np.arange(values.shape[1]) / min(window, values.shape[1]))
    again = values + (values[:, -1:] - values[:, :1].astype(float)) * fade
    return np.concatenate([values, again.take(np.arange(length - values.shape[1]), 1, mode="wrap")], 1)


class SignalMasker(Masker):
    """A batch is [n, channels, samples] or [n, samples], in the records' own type, and holds records of one length."""

    hiding, fills = "taken from other signals", ("made flat",)
    effort = Effort(
        calls=2000, search=64, check=40, effects=128, together=1, audited=100, flips_within=Amount(0.15, True)
    )

    inputs: SignalInputs
    units: Windows

    def __init__(
        self,
        data: Dataset,
        inputs: SignalInputs,
        background: SignalInputs | None,
        adapter: Adapter,
        others: OtherColumns,
    ) -> None:
        self.inputs, self.units, self.background, self.adapter = inputs, inputs.units, background, adapter
        self.data, self.background_size, self.beside = data, len(background or ()), others.of(data)

    def other_columns(self) -> dict[str, np.ndarray]:
        return self.beside.columns()

    def count(self, row: int) -> int:
        return int(self.inputs.counts[row])

    def other_rows(self, row: int) -> np.ndarray:
        return np.arange(0) if self.background is None else unlike(self.inputs, row, self.background)

    def _fill(self, row: int, background_row: int) -> tuple[np.ndarray, np.ndarray]:
        """A background row at this row's length, and [channels, 1] the shift that it needs beside a kept window.

        Where records differ mostly in their baselines, a climb from one to another would outweigh all else in them.
        """
        own, others = self.inputs.baselines[row], self.background
        if background_row < 0 or others is None:
            return own, 0 * own
        fill = _repeated(others.original(background_row), int(self.inputs.samples[row]), self.units.window)
        return fill, others.baseline_share * (own - others.baselines[background_row])

    def _mixed(self, row: int, mask: np.ndarray, background_row: int) -> np.ndarray:
        """Windows beyond the mask are kept."""
        record, count = self.inputs.records[row], self.count(row)
        own, length = record.values, record.values.shape[1]
        if mask[:count].all():
            return record.given
        fill, shift = self._fill(row, background_row)
        kept = np.concatenate([mask, np.ones(count, bool)])[:count].reshape(-1, self.units.lanes).T
        fill = _without_steps(own, fill + shift * kept.any(1, keepdims=True), kept, self.units.window)
        if own.dtype.kind in "iu":
            fill = np.rint(fill).clip(np.iinfo(own.dtype).min, np.iinfo(own.dtype).max)
        mixed = (fill > 0.5 if own.dtype == bool else fill).astype(own.dtype)
        np.copyto(mixed, own, where=kept.repeat(self.units.window, 1)[:, :length])
        return (mixed.T if record.channels_last else mixed).reshape(record.given.shape)

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[Any]:
        for run in cut(np.arange(len(rows)), min(256, self.inputs.read_rows), None):
            signals = map(self._mixed, rows[run].tolist(), masks[run], background_rows[run].tolist())
            for some, owners in by_shape(signals, rows[run]):
                yield self.beside(self._batch(np.stack(some)), owners)

    def _batch(self, signals: np.ndarray) -> Any:
        given = as_type_of(signals, self.data.source.given)
        if self.adapter.preprocess is None:
            return given
        with blaming(f"{Option('preprocess')} failed", "It takes one signal, and returns the model's input for it."):
            return stack(list(map(self.adapter.preprocess, given)))

    def blocks(self, row: int) -> list[np.ndarray]:
        windows, blocks = np.arange(self.count(row)) // self.units.lanes, []
        while windows.max() >= 32:
            blocks.append(windows := windows // 4)
        return [*blocks[::-1], *([np.arange(self.count(row)) // self.units.lanes] if self.units.lanes > 1 else [])]


class SignalBackground(Background):
    sample_size = 64

    def __init__(self, adapter: Adapter, rows: Dataset, encoder: SignalEncoder, others: OtherColumns) -> None:
        self.adapter, self.rows, self.encoder, self.others = adapter, rows, encoder, others
        self.inputs = self._encoded(rows)

    def _encoded(self, data: Dataset) -> SignalInputs:
        """What an encoder says is about tellwhy's own networks, which take no part here."""
        inputs = self.encoder.encode(data.source.unreported())
        inputs.units = replace(inputs.units, longest=int(inputs.samples.max(initial=self.encoder.longest)))
        return inputs

    def _masker(self, data: Dataset, inputs: SignalInputs) -> SignalMasker:
        return SignalMasker(
            data, inputs, self.inputs if len(self.rows) >= _LEAST_BACKGROUND else None, self.adapter, self.others
        )

    def masker(self, data: Dataset, settings: Settings) -> SignalMasker:
        return self._masker(data, self._encoded(data))

    def own_masker(self) -> SignalMasker:
        return self._masker(self.rows, self.inputs)
