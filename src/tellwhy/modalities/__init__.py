"""The kinds of data. Each is a folder with ``modality.py``, ``view.py``, ``evidence.html`` and ``reader.js``."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tellwhy.core import InputError, Option

if TYPE_CHECKING:
    from tellwhy.data.source import Source
    from tellwhy.modalities.base import Modality
    from tellwhy.options import Settings
    from tellwhy.reports.cases import View

KINDS = ("signal", "image", "text", "table")
"""In the order in which they are tried on new data."""


def modality_of(kind: str) -> type[Modality]:
    return importlib.import_module(f"{__name__}.{KINDS[KINDS.index(kind)]}.modality").MODALITY


def view_of(kind: str) -> View:
    return importlib.import_module(f"{__name__}.{kind}.view").VIEW


def recognise(source: Source, settings: Settings) -> type[Modality]:
    kind = next(modality for modality in map(modality_of, KINDS) if modality.recognises(source, settings))
    if settings.kind not in (None, kind.kind):
        raise InputError(
            f"{Option('kind')} is {settings.kind}, and {source.name} is read as {kind.plural}. Give an array, or name "
            f"the column with {Option(settings.kind)}."
        )
    kind.doubt(source, settings)
    return kind


def refuse_options_of_others(kind: str, given: Iterable[str]) -> None:
    for name in given:
        owners = [modality for modality in map(modality_of, KINDS) if name in modality.options]
        if owners and modality_of(kind) not in owners:
            plurals = " and ".join(sorted(modality.plural for modality in owners))
            raise InputError(f"{Option(name)} applies only to {plurals}. Leave it out.")
