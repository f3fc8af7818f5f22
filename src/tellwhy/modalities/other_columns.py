"""Columns that go to the model as they are, beside a text, an image or a signal. They are never hidden."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tellwhy.adapters.base import Adapter
from tellwhy.core import InputError, Option, notice
from tellwhy.data.dataset import Dataset
from tellwhy.data.readers import is_path
from tellwhy.data.source import Source
from tellwhy.data.tables.cells import listed, objects, spelling
from tellwhy.data.tables.column_types import ColumnType, padded_codes
from tellwhy.options import DirectOptions, Settings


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
        self.told = told = settings.column_types()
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

    def of(self, data: Dataset) -> "Beside":
        source, cells = data.source, {}
        for name, kind in self.types.items():
            column = source.column(name)
            if (
                not _is_typed(source)
                and kind.kind == "number"
                and name not in self.told
                and len(padded := padded_codes(column))
            ):
                raise InputError(
                    f"{data.where(padded[0])}: {name!r} is {column.iloc[padded[0]]}, which may be a code or a number. "
                    f"Give {Option('type', f'{name}=category')} or {Option('type', f'{name}=number')}, as your model "
                    "was trained."
                )
            cells[name] = column if _is_typed(source) else kind.read(source, name, self.dialect)
        return Beside(pd.DataFrame(cells), str(self.main), self.names)


class Beside(NamedTuple):
    """The other columns of some rows."""

    frame: pd.DataFrame
    main: str
    names: list[str]

    def __call__(self, batch: Any, rows: np.ndarray) -> Any:
        """The model's input, from a batch of texts, images or signals and their rows."""
        if not self.frame.shape[1]:
            return batch
        return self.frame.take(rows).reset_index(drop=True).assign(**{self.main: objects(list(batch))})[self.names]

    def columns(self) -> dict[str, np.ndarray]:
        """For the records, since a reason cannot be judged without them."""
        cells = [
            {name: None if pd.isna(cell) else spelling(cell) for name, cell in row.items()}
            for row in self.frame.to_dict("records")
        ]
        return {"other_columns": objects(cells)} if cells else {}


def _is_typed(source: Source) -> bool:
    return source.given is not None and not is_path(source.given)
