"""What is decided about signals at ``fit``, and applying it to any later set. No value is changed."""

from collections import Counter
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field

from tellwhy.core import InputError, Inputs, Option, digests
from tellwhy.data.files import refusal
from tellwhy.data.signals import MAX_CHANNELS, Record, read_signals, signal_column
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import counted, listed
from tellwhy.modalities.base import Encoder
from tellwhy.modalities.signal.units import Windows
from tellwhy.options import Settings

_USUAL_WINDOWS = 20
_MOST_UNITS = 20_000
_VALUES_PER_BATCH = 1 << 19


def records_of(source: Source, column: str, channels_last: bool) -> list[Record]:
    records, faults = read_signals(source, column, channels_last)
    if faults:
        raise refusal(source, signal_column(source, column), faults, "signals")
    return records


def prints_of(records: list[Record]) -> np.ndarray:
    return digests((record.values.astype(np.float32) + 0).tobytes() for record in records)


def window_means(values: np.ndarray, units: Windows) -> np.ndarray:
    """[n, C, T] values, which are NaN beyond each record's end, to [n, C, windows]. An empty window is zero."""
    length = units.grid[0] * units.window
    filled = np.pad(
        values[..., :length], ((0, 0), (0, 0), (0, max(0, length - values.shape[2]))), constant_values=np.nan
    )
    windows = filled.reshape(*values.shape[:2], -1, units.window)
    return np.nansum(windows, 3) / (~np.isnan(windows)).sum(3).clip(1)


def by_unit(values: np.ndarray) -> np.ndarray:
    """[n, lanes, windows] to [n, units]."""
    return values.swapaxes(1, 2).reshape(len(values), -1)


class SignalInputs(Inputs):
    def __init__(self, records: list[Record], units: Windows) -> None:
        self.records, self.units = records, units
        self.samples = np.array([record.values.shape[1] for record in records], np.int64)
        self.counts = -(-self.samples // units.window) * units.lanes
        self.lengths = None if (self.counts == units.count).all() else self.counts
        values = len(units.channels) * int(self.samples.max(initial=1))
        self.read_rows = min(Inputs.read_rows, max(1, _VALUES_PER_BATCH // values))

    def __len__(self) -> int:
        return len(self.records)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """float32 [B, C, T], with NaN beyond each record's end."""
        x = np.full((len(rows), len(self.units.channels), self.samples[rows].max(initial=1)), np.nan, np.float32)
        for line, row in zip(x, rows, strict=True):
            line[:, : self.samples[row]] = self.records[row].values
        return x

    def unit_values(self, rows: np.ndarray) -> np.ndarray:
        """How far each window swings from its own mean."""
        x, window = self.read(rows), self.units.window
        means = window_means(x, self.units).repeat(window, 2)[..., : x.shape[2]]
        swings = window_means(np.abs(x - means), self.units)
        return by_unit(swings if self.units.by_channel else swings.mean(1, keepdims=True))

    @cached_property
    def baselines(self) -> np.ndarray:
        """[N, C, 1] each channel's median."""
        return np.array([np.median(record.values.astype(float), 1, keepdims=True) for record in self.records])

    @cached_property
    def baseline_share(self) -> np.ndarray:
        """[C, 1] how much of the variance lies between the records' baselines: the intraclass correlation."""
        between = self.baselines.var(0)
        total = between + np.mean([record.values.var(1, float, keepdims=True) for record in self.records], 0)
        return np.divide(between, total, out=np.zeros_like(total), where=total > 0)

    @cached_property
    def _prints(self) -> np.ndarray:
        return prints_of(self.records)

    def fingerprints(self) -> np.ndarray:
        return self._prints

    def describe(self, rows: np.ndarray, units: np.ndarray) -> dict[str, Any]:
        units = np.asarray(units, np.int64)
        windows, lanes = np.divmod(units, self.units.lanes)
        spans = np.minimum((windows[:, None] + [0, 1]) * self.units.window, self.samples[rows, None])
        return {"unit": units, "span": spans} | ({"channel": lanes} if self.units.by_channel else {})

    def original(self, row: int) -> np.ndarray:
        return self.records[row].values


class SignalEncoder(Encoder):
    model_config = ConfigDict(allow_inf_nan=False)

    kind: Literal["signal"] = "signal"
    column: str
    channels: int = Field(ge=1, le=MAX_CHANNELS)
    names: tuple[str, ...] | None = None
    """The channels' names and units, where headers gave them."""
    window: int = Field(ge=1)
    by_channel: bool = False
    channels_last: bool = False
    longest: int = Field(ge=1)
    """In samples, of any record that ``fit`` was given."""
    rate: float | None = Field(None, gt=0)

    @classmethod
    def fit(cls, source: Source, rows: np.ndarray, settings: Settings) -> Self:
        if not len(rows):
            raise InputError(f"{source.name} has no training signals. Check the split.")
        records = records_of(source, column := str(settings.signal), settings.channels_last)
        lengths = np.array([record.values.shape[1] for record in records])
        shapes = Counter((len(records[row].values), records[row].channels) for row in rows)
        (channels, names), typical = shapes.most_common(1)[0][0], int(np.median(lengths[rows]))
        encoder = cls(
            column=column,
            channels=channels,
            names=names,
            window=settings.window or -(-typical // _USUAL_WINDOWS),
            by_channel=settings.by_channel,
            channels_last=settings.channels_last,
            longest=int(lengths.max()),
            rate=settings.rate or next((record.rate for record in records if record.rate), None),
        )
        count = encoder.units().count
        if not 1 < count <= _MOST_UNITS:
            raise InputError(
                f"With {Option('window', encoder.window)}, the longest signal, of {encoder.longest:,} samples, has "
                f"{counted(count, 'window')}. From 2 to {_MOST_UNITS:,} can be used: change {Option('window')}."
            )
        source.notice(
            f"Signals: {encoder.in_words(int(lengths.min()))}. Change this with {Option('window')} and "
            f"{Option('by_channel')}."
        )
        return encoder

    def in_words(self, shortest: int | None = None) -> str:
        least = "up to " if shortest is None else "" if shortest == self.longest else f"{shortest:,} to "
        rate, seconds = (f" at {self.rate:g} Hz", f" ({self.window / self.rate:.3g} s)") if self.rate else ("", "")
        return (
            f"{counted(self.channels, 'channel')} of {least}{self.longest:,} samples{rate}, in windows of "
            f"{self.window:,}{seconds}{', each of one channel' * self.by_channel}"
        )

    def units(self) -> Windows:
        names = self.names or tuple(f"channel {number}" for number in range(self.channels))
        return Windows(self.window, self.longest, names, self.by_channel, self.rate)

    def encode(self, source: Source) -> SignalInputs:
        records = records_of(source, self.column, self.channels_last)
        rate = self.rate or next((record.rate for record in records if record.rate), None)
        for row, record in enumerate(records):
            if len(record.values) != self.channels:
                raise InputError(
                    f"{source.where(row)}: the signal has {counted(len(record.values), 'channel')}, and the training "
                    f"signals have {self.channels}. Give each the same channels, as [channels, samples]."
                )
            if record.rate and rate and not np.isclose(record.rate, rate):
                raise InputError(
                    f"{source.where(row)}: the signal's sampling rate is {record.rate:g} Hz, where {rate:g} Hz is "
                    "expected. Nothing is resampled here: bring all to one rate first."
                )
        inputs = SignalInputs(records, self.units())
        if self.names and (odd := [row for row, one in enumerate(records) if one.channels not in (None, self.names)]):
            source.warn(
                f"{len(odd):,} of {len(records):,} signals have other channels or units than {listed(self.names, 12)} "
                f"(first: {source.where(odd[0])}, with {listed(records[odd[0]].channels or (), 12)}). Channels are "
                "read by their order, so results for them may be wrong."
            )
        if len(longer := np.flatnonzero(inputs.counts > inputs.units.count)):
            source.warn(
                f"{len(longer):,} of {len(records):,} signals (first: {source.where(longer[0])}) are longer than any "
                f"that the model was fitted with, {self.longest:,} samples. They are read whole."
            )
        return inputs
