"""Reading and hiding tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.masker import Background
from tellwhy.core import InputError, Inputs, notice
from tellwhy.data.dataset import Dataset, cell_codes, row_hashes
from tellwhy.data.readers import stream_source
from tellwhy.data.source import Source
from tellwhy.data.tensors import is_array
from tellwhy.modalities.attributions import HeldOut
from tellwhy.modalities.base import Modality
from tellwhy.modalities.table.attributions import read_attributions
from tellwhy.modalities.table.background import TableBackground
from tellwhy.modalities.table.encoder import TableEncoder, TableInputs
from tellwhy.modalities.table.giveaway import warn_of_giveaways
from tellwhy.modalities.table.names import columns_read
from tellwhy.modalities.table.patterns import TableFinder
from tellwhy.modalities.table.repeats import are_copies, warn_of_repeats
from tellwhy.modalities.table.units import Columns
from tellwhy.options import DirectOptions, Settings
from tellwhy.options.commands import ExplainOptions
from tellwhy.options.direct import ChangeOptions


class TableModality(Modality):
    kind, plural, encoder_type = "table", "tables", TableEncoder
    options, background_limits = ("change", *ChangeOptions.limits, "tie", "display_names"), (20, 4000)
    finder = TableFinder

    encoder: TableEncoder
    units: Columns

    def __init__(self, encoder: TableEncoder, settings: Settings) -> None:
        super().__init__(encoder, settings)
        self.units = Columns(len(encoder.names))

    @classmethod
    def recognises(cls, source: Source, settings: Settings) -> bool:
        return True

    @classmethod
    def copies_in(cls, source: Source, settings: Settings) -> np.ndarray | None:
        if not (columns := feature_names(source, settings)):
            return None
        codes = cell_codes(source, columns)
        return row_hashes(codes) if are_copies(codes) else None

    def copies(self, inputs: Inputs) -> np.ndarray | None:
        return inputs.fingerprints() if are_copies(inputs.read(np.arange(len(inputs)))) else None

    def inspect(self, inputs: Inputs, rows: np.ndarray, y: np.ndarray) -> None:
        assert isinstance(inputs, TableInputs)
        warn_of_giveaways(self.encoder, inputs, rows, y)
        if not self.settings.group and self.copies(inputs) is None:
            warn_of_repeats(inputs.matrix, np.nan_to_num(y).argmax(1))

    def sources(self, data: object, options: ExplainOptions, rows: int | None) -> Iterator[Source]:
        """An array's columns go by position."""
        names = self.encoder.names
        if isinstance(data, dict) and all(name in data and pd.api.types.is_scalar(data[name]) for name in names):
            data = [data]  # It is one row, though a key that is not read may hold a list.
        for source in stream_source(data, self.settings.for_another_file(options.layout()), names, rows):
            if (is_array(data) or isinstance(data, list)) and source.has("x0") and not all(map(source.has, names)):
                if (count := len(source.names)) != len(names):
                    raise InputError(
                        f"The array has {count} columns, and the model takes {len(names)}. Pass those, in order."
                    )
                source = replace(source, frame=source.frame.set_axis(names, axis=1))
            yield source

    def describe(self) -> str:
        return f"a table of {self.units.count} columns: {', '.join(self.encoder.names)}"

    @classmethod
    def suited_to(cls, settings: Settings, source: Source, teacher: Adapter) -> Settings:
        features = feature_names(source, settings)
        used = list(columns_read(teacher, source, features))
        if unused := [name for name in features if name not in used]:
            notice(
                f"The model to explain does not use {', '.join(map(repr, unused[:8]))}, so neither does the evidence."
            )
        return settings.model_copy(update={"ignore": [*settings.ignore, *unused]})

    def places_among(self, other: Self) -> list[int] | None:
        ours, theirs = self.encoder.names, other.encoder.names
        if not set(ours) <= set(theirs):
            raise InputError(
                "The models do not read the same columns, so one evaluator cannot judge them. Audit them apart."
            )
        return None if ours == theirs else [theirs.index(name) for name in ours]

    @classmethod
    def background(
        cls,
        adapter: Adapter,
        rows: Dataset,
        settings: Settings,
        options: DirectOptions,
        like: Self | None = None,
        example: Source | None = None,
    ) -> Background:
        fitted = None if like is None else like.encoder
        features = fitted.names if fitted else feature_names(example or rows.source, settings)
        return TableBackground(adapter, rows, features, settings, options, fitted, example)

    def attributions(self, label: str, given: object, held: HeldOut, *, masks: bool) -> np.ndarray:
        return read_attributions(held, self.encoder.names, label, given, self.settings.id, masks)


def feature_names(source: Source, settings: Settings) -> list[str]:
    roles = set(settings.roles())
    return [name for name in source.names if name not in roles]


MODALITY = TableModality
