"""Signals as a model takes them, with hidden windows from another record, or made flat."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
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


def _without_steps(own: np.ndarray, fills: np.ndarray, kept: np.ndarray, window: int) -> np.ndarray:
    """[n, channels, samples] the fills, shifted to meet the [n, channels, windows] of ``own`` that are kept.

    The shift fades away over a window.
    """
    (channels, length), fade = own.shape, np.arange(window, 0, -1) / (window + 1)
    starts, shifted = np.arange(window, length, window), np.zeros((len(fills), channels, kept.shape[2], window))
    flat = shifted.reshape(len(fills), channels, -1)
    flat[..., :length] = fills
    gaps = np.zeros((*shifted.shape[:3], 2))
    gaps[:, :, 1:, 0] = (own[:, starts - 1] - flat[..., starts - 1]) * kept[..., :-1]
    gaps[:, :, :-1, 1] = (own[:, starts] - flat[..., starts]) * kept[..., 1:]
    shifted += (gaps.reshape(-1, 2) @ np.stack([fade, fade[::-1]])).reshape(shifted.shape)
    return flat[..., :length]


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

    def _fills(self, row: int, background_rows: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """[n, channels, samples] background rows, moved towards this row's baseline in the channels that are ``shown``.

        Where records differ mostly in their baselines, a climb from one to another would outweigh all else in them.
        """
        own, others, length = self.inputs.baselines[row], self.background, int(self.inputs.samples[row])
        fills, is_row = np.full((len(background_rows), len(own), length), own), background_rows >= 0
        if others is not None:
            for at in np.flatnonzero(is_row).tolist():
                fills[at] = _repeated(others.original(background_rows[at]), length, self.units.window)
            shifts = others.baseline_share * (own - others.baselines[background_rows])
            fills += shifts * (shown & is_row[:, None])[..., None]
        return fills

    def _mixed(self, row: int, masks: np.ndarray, background_rows: np.ndarray) -> np.ndarray:
        """One row under several masks. Windows beyond a mask are kept."""
        record, count, window = self.inputs.records[row], self.count(row), self.units.window
        own, padded = record.values, np.ones((len(masks), count), bool)
        padded[:, : masks.shape[1]] = masks[:, :count]
        kept = padded.reshape(len(masks), -1, self.units.lanes).swapaxes(1, 2)
        fills = _without_steps(own, self._fills(row, background_rows, np.asarray(kept.any(2))), kept, window)
        if own.dtype.kind in "iu":
            np.rint(fills, out=fills).clip(np.iinfo(own.dtype).min, np.iinfo(own.dtype).max, out=fills)
        mixed = (fills > 0.5 if own.dtype == bool else fills).astype(own.dtype)
        np.copyto(mixed, own, where=kept.repeat(window, 2)[..., : own.shape[1]])
        return (mixed.swapaxes(1, 2) if record.channels_last else mixed).reshape(len(masks), *record.given.shape)

    def batches(self, rows: np.ndarray, masks: np.ndarray, background_rows: np.ndarray) -> Iterator[Any]:
        for run in cut(np.arange(len(rows)), min(256, self.inputs.read_rows), None):
            of_one_row = np.split(run, np.flatnonzero(np.diff(rows[run])) + 1)
            signals = chain(*(self._mixed(rows[some[0]], masks[some], background_rows[some]) for some in of_one_row))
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
