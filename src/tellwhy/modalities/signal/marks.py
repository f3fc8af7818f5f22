"""What others say of signals: other methods' masks and scores, and the spans that people marked."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from tellwhy.core import Figure, InputError, Option, Resampler, notice
from tellwhy.data.readers import is_path
from tellwhy.data.tables import keys, ordinals, read_table
from tellwhy.data.tables.dialect import PLAIN
from tellwhy.modalities.annotations import Agreement, checked_span, read_spans, with_regions
from tellwhy.modalities.attributions import HeldOut, Numbers
from tellwhy.modalities.signal.encoder import SignalInputs, by_unit, window_means
from tellwhy.modalities.signal.units import Windows


def _pooled(maps: np.ndarray, samples: np.ndarray, units: Windows) -> np.ndarray:
    """[n, lanes, T] to [n, U] means over each window's own samples."""
    return by_unit(window_means(np.where(np.arange(maps.shape[2]) < samples[:, None, None], maps, np.nan), units))


def read_attributions(held: HeldOut, units: Windows, label: str, given: Any, masks: bool) -> np.ndarray:
    """A number for each unit, or for each sample. A window's is the mean over its samples of the sum over channels."""
    if is_path(given) and Path(given).suffix.lower() != ".npy":
        raise InputError(f"{label} must be an .npy file, with numbers for each signal.")
    assert isinstance(held.inputs, SignalInputs)
    values, samples = held.select(label, Numbers.read(label, given), masks=masks, axes=3), held.inputs.samples
    if values.ndim == 2 and held.inputs.counts[held.positions].max() <= values.shape[1] <= units.count:
        return np.pad(values, ((0, 0), (0, units.count - values.shape[1])))
    values, channels = values[:, None] if values.ndim == 2 else values, len(units.channels)
    fits = values.ndim == 3 and samples[held.positions].max() <= values.shape[2] <= units.longest
    if not fits or values.shape[1] not in (units.lanes, channels):
        raise InputError(
            f"{label} has the wrong shape: {list(values.shape[1:])} for each signal. Give [{channels}, "
            f"{units.longest}], a number for each sample, or [{units.count}], one for each window."
        )
    lanes = values if units.by_channel else values.max(1, keepdims=True) if masks else values.sum(1, keepdims=True)
    pooled = _pooled(lanes, samples[held.positions], units)
    if masks and len(wrong := np.argwhere(pooled % 1)):
        raise InputError(
            f"{label} covers only part of window {wrong[0, 1]} in held-out row {wrong[0, 0]}. Masks are used as "
            f"given, so choose a {Option('window')} that they fit, or pass them as {Option('scores')}."
        )
    return pooled


def read_annotations(given: str, held: HeldOut, units: Windows, column: str) -> Agreement:
    """``found`` is the share of the marked rows whose evidence holds the middle of a marked span."""
    assert isinstance(held.inputs, SignalInputs)
    source, samples = held.data.source.take(held.positions), held.inputs.samples[held.positions]
    if source.has(given):
        spans = read_spans(source, given, samples, "samples")
    else:
        spans = _from_table(given, held, samples, column)
    inside, middles = np.zeros((2, len(spans), 1, samples.max()), np.float32)
    for row, some in enumerate(spans):
        for start, end in () if some is None else some:
            inside[row, 0, start:end], middles[row, 0, (start + end - 1) // 2] = 1, 1
    cover, holding = (_pooled(marks.repeat(units.lanes, 1), samples, units) for marks in (inside, middles))
    if not (marked := cover.sum(1) > 0).any():
        raise InputError(f"No span in {given} belongs to a held-out signal. Check which rows it names.")
    notice(f"{int(marked.sum()):,} held-out signals have marked spans.")
    cover[~marked] = np.nan

    def agreement(masks: np.ndarray, scores: np.ndarray | None, resampler: Resampler) -> tuple[int, dict[str, Figure]]:
        found = resampler.mean(np.where(marked, (masks * holding).sum(1) > 0, np.nan))
        return int(marked.sum()), with_regions(masks, scores, cover, resampler) | {"found": found}

    return agreement


def _from_table(path: str, held: HeldOut, samples: np.ndarray, column: str) -> list[np.ndarray | None]:
    """A line for each span. Its first column is one of the data's, or the signal's file, or its row from 0."""
    table, source = read_table(path, expect=["start", "end"]), held.data.source.take(held.positions)
    ends, first = np.stack([ordinals(table, name, PLAIN) for name in ("start", "end")], 1), table.names[0]
    theirs = keys(table, first)
    if source.has(first):
        ours = keys(source, first)
    elif first == "row":
        ours = held.data.numbers[held.positions].astype(str)
    else:
        theirs, ours = (
            np.array([PureWindowsPath(name).stem if is_path(name) else None for name in names])
            for names in (theirs, source.column(column))
        )
    lines = defaultdict(list)
    for line, name in enumerate(theirs):
        lines[name].append(line)

    def span(line: int, length: int) -> tuple[int, int]:
        whole = [int(end) if end.is_integer() else end for end in ends[line].tolist()]
        return checked_span(whole, length, table.where(line), "samples")

    return [
        np.array([span(line, length) for line in lines[name]]) if name is not None and name in lines else None
        for name, length in zip(ours, samples.tolist(), strict=True)
    ]
