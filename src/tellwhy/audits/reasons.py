"""The output of ``explain`` on the user's own model, read back as masks. It claims only that the decision holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.core import InputError, Option
from tellwhy.data.readers import is_path
from tellwhy.data.tables.limits import parse_json
from tellwhy.modalities.attributions import HeldOut
from tellwhy.results.explanations import Explanations

_PLACES = ("span", "box", "unit")


def direct_records(given: object) -> Sequence[dict[str, Any]] | None:
    """The records, if ``explain`` wrote them for the user's own model. None for anything else."""
    records: Any = list(given) if isinstance(given, Explanations) else given
    if is_path(given) and Path(given).suffix.lower() == ".jsonl":
        try:
            records = [parse_json(line.decode(), str(given)) for line in Path(given).read_bytes().splitlines()]
        except (OSError, UnicodeDecodeError):
            return None  # The modality's own reader says what is wrong with it.
    direct = isinstance(records, list) and any(
        isinstance(one, dict) and {"holds", "evidence"} <= one.keys() for one in records
    )
    return records if direct else None


def masks_from(records: Sequence[dict[str, Any]], label: str, held: HeldOut, present: np.ndarray) -> np.ndarray:
    masks = np.zeros_like(present)
    for mask, count, row, at in zip(
        masks, present.sum(1).astype(int), held.positions, held.rows(label, len(records)), strict=True
    ):
        described = held.inputs.describe(np.full(count, row), np.arange(count))
        place = [next(key for key in _PLACES if key in described), *(described.keys() & {"channel"})]
        units = list(zip(*(described[key].tolist() for key in place), strict=True))
        try:
            for entry in records[at]["evidence"]:
                if place == ["span"] and isinstance(entry["unit"], str):  # A phrase, from its first word to its last.
                    first, last = map(list.index, described["span"].T.tolist(), entry["span"])
                    mask[first : last + 1] = 1
                else:
                    mask[units.index(tuple(entry[key] for key in place))] = 1
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{label}, row {at}: its evidence is not among this row's units. Explain the same rows, in the same "
                f"order, with the same columns, {Option('grid')}, {Option('window')} or {Option('unit')}."
            ) from None
    return masks


def bounds_from(records: Sequence[dict[str, Any]], label: str, held: HeldOut) -> np.ndarray | None:
    """[held-out rows, 2] within which each row's value is claimed to stay. None for a classifier's reasons."""
    chosen = [records[at] for at in held.rows(label, len(records))]
    if not all("bounds" in record for record in chosen):
        return None
    bounds = np.array([record["bounds"] for record in chosen], np.float64)
    return np.where(np.isnan(bounds), [-np.inf, np.inf], bounds)
