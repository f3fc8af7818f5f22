"""Columns that go to the model as they are, beside a text, an image or a signal. They are never hidden."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Option, notice
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import is_path
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import listed, objects
from tellwhy.data.tables.column_types import ColumnType
from tellwhy.options import DirectOptions, Settings

Beside = Callable[[Any, np.ndarray], Any]
"""From a batch of texts, images or signals and their rows to the model's input."""


class OtherColumns:
    """With any, the model gets a DataFrame. Their order, and the types of a file's cells, are the background's."""

    def __init__(self, main: str | None, source: Source, settings: Settings, options: DirectOptions, adapter: Adapter):
        self.main, self.dialect = main, settings.dialect()
        wanted = options.other_columns or [name for name in adapter.columns or () if name != main]
        if wanted and (main is None or main in wanted):
            raise InputError(
                f"{Option('other_columns')} names columns that go beside the one that is explained. Give a table, name "
                f"that one with {Option('text')}, {Option('image')} or {Option('signal')}, and list only the others."
            )
        told = settings.column_types()
        self.types = {
            name: ColumnType.of_memory(source.column(name))
            if _is_typed(source)
            else ColumnType.of_file(source, name, self.dialect, told.get(name))
            for name in wanted
        }
        self.names = adapter.columns or [name for name in source.names if name == main or name in wanted]
        known = {*self.names, *settings.roles()}
        if main is not None and source.reported and (left := [name for name in source.names if name not in known]):
            notice(
                f"Your model does not get {listed(left, 8)}. If it needs any of them, name those with "
                f"{Option('other_columns')}."
            )

    def of(self, data: Dataset) -> Beside:
        if not self.types:
            return lambda batch, rows: batch
        source = data.source
        frame = pd.DataFrame(
            {
                name: source.column(name) if _is_typed(source) else kind.read(source, name, self.dialect)
                for name, kind in self.types.items()
            }
        )
        return lambda batch, rows: (
            frame.take(rows).reset_index(drop=True).assign(**{str(self.main): objects(list(batch))})[self.names]
        )


def _is_typed(source: Source) -> bool:
    return source.given is not None and not is_path(source.given)
