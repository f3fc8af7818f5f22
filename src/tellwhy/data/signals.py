"""Signals: arrays, .npy files and WFDB records. A signal is [channels, samples], and is never changed by reading."""

import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tellwhy.core import InputError, require
from tellwhy.data.files import Unreadable, each_file, locate, refuse_volume, volumes
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import objects

SIGNAL_COLUMN = "signal"
SIGNAL_SUFFIXES = (".npy", ".hea")
MAX_CHANNELS = 1024
_MOST_VALUES = 1 << 28
"""The limit on the number of values in one record."""


class Record(NamedTuple):
    given: np.ndarray
    """[channels, samples], [samples], or with ``channels_last`` [samples, channels], in its own type."""
    rate: float | None = None
    channels: tuple[str, ...] | None = None
    """Each one's name and unit, where a header gives them."""

    channels_last: bool = False

    @property
    def values(self) -> np.ndarray:
        """[channels, samples]."""
        return np.atleast_2d(self.given.T if self.channels_last else self.given)


def _as_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy(force=True)
    return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)


def from_signals(data: Any) -> Source:
    """One column, whose cells are the signals of an array or a list, or their files."""
    if not isinstance(data, list | tuple | pd.Series):
        data = _as_array(data)
        if data.ndim > 4:
            raise volumes(f"The array has five axes, {list(data.shape)}, as volumes do")
        if data.ndim not in (2, 3) and data.dtype.kind not in "OU":
            raise InputError(
                f"An array of signals is [N, channels, samples] or [N, samples], not {list(data.shape)}. Reshape it."
            )
    return Source(pd.DataFrame({SIGNAL_COLUMN: objects(data)}, dtype=object), name="the array")


def signal_column(source: Source, column: str) -> str:
    """A model that was fitted on a column of another name may be given an array."""
    return SIGNAL_COLUMN if source.has(SIGNAL_COLUMN) and not source.has(column) else column


def read_signals(source: Source, column: str, channels_last: bool) -> tuple[list[Record], dict[int, str]]:
    """The rows' records, and for each row that has none, the reason. A cell holds an array, or names a file."""
    cells = source.column(column := signal_column(source, column)).tolist()
    named = [row for row, cell in enumerate(cells) if isinstance(cell, os.PathLike) or pd.api.types.is_scalar(cell)]
    from_files = {}
    if named:
        files = locate(source.take(np.array(named)), column, SIGNAL_SUFFIXES)
        from_files = dict(
            zip(named, each_file(partial(_from_file, channels_last), files, "Reading signals"), strict=True)
        )
    read = [from_files[row] if row in from_files else _from_cell(channels_last, cell) for row, cell in enumerate(cells)]
    faults = {row: str(one) for row, one in enumerate(read) if isinstance(one, Unreadable)}
    return [one for one in read if isinstance(one, Record)], faults


def _from_cell(channels_last: bool, cell: Any) -> Record | Unreadable:
    try:
        return _checked(Record(_as_array(cell), channels_last=channels_last))
    except ValueError:
        return Unreadable("its channels differ in length")
    except Unreadable as reason:
        return reason.with_traceback(None)


def _from_file(channels_last: bool, path: Path) -> Record:
    refuse_volume(path)
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.load(path, mmap_mode="r")
            return _checked(Record(mapped, channels_last=channels_last))._replace(given=np.array(mapped))
        if path.with_suffix(".hea").is_file():
            record = _checked(_from_wfdb(os.path.abspath(path.with_suffix(""))))
            return record._replace(given=record.given.T, channels_last=True) if channels_last else record
    except (Unreadable, InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise Unreadable("a file that its header names is missing") from None
    except Exception:  # Either reader raises every kind on a damaged file.
        raise Unreadable("it is damaged, cut short, or not a plain array of numbers") from None
    raise Unreadable("it is neither an .npy file nor a WFDB record with its .hea file")


def _from_wfdb(name: str) -> Record:
    """Read a WFDB record, in physical units."""
    wfdb = require("wfdb", "signals")
    if "::" in name or "://" in name:
        raise Unreadable("wfdb would take its path for an address")
    header = wfdb.rdheader(name)
    if (header.sig_len or 0) * header.n_sig > _MOST_VALUES:
        raise Unreadable(f"it is over the limit of {_MOST_VALUES:,} values")
    record = wfdb.rdrecord(name, smooth_frames=False, return_res=32)
    if len(each := set(record.samps_per_frame)) > 1:
        raise Unreadable("its channels have different sampling rates, and nothing is resampled")
    channels = tuple(
        f"{channel or number} ({unit})"
        for number, (channel, unit) in enumerate(zip(record.sig_name, record.units, strict=True))
    )
    return Record(np.stack(record.e_p_signal), float(record.fs) * each.pop(), channels)


def _checked(record: Record) -> Record:
    shape = list(record.given.shape)
    if record.given.dtype.kind not in "buif":
        raise Unreadable(f"it holds {record.given.dtype.name}, not real numbers")
    if len(shape) not in (1, 2) or 0 in shape:
        raise Unreadable(f"it is {shape}, not [channels, samples] or [samples]")
    values = record.values
    if len(values) > min(values.shape[1], MAX_CHANNELS):
        remedy = "leave out channels_last" if record.channels_last else "put the samples last, or give channels_last"
        raise Unreadable(f"it is {shape}, which would be {len(values):,} channels: {remedy}")
    if values.size > _MOST_VALUES:
        raise Unreadable(f"it is over the limit of {_MOST_VALUES:,} values")
    if values.dtype.kind == "f" and not (usable := np.abs(values) <= np.float32(1e30)).all():
        channel, sample = np.argwhere(~usable)[0]
        raise Unreadable(
            f"channel {channel} is {values[channel, sample]} at sample {sample:,}, and no gap is filled in"
        )
    return record
