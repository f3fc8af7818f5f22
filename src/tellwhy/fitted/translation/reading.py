"""Whether the user's data is a table or files of lines, and which columns hold the sentences."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tellwhy.core import InputError, Option
from tellwhy.data.readers import is_path, open_source
from tellwhy.data.request import Data
from tellwhy.data.source import Source
from tellwhy.data.tables import from_frame
from tellwhy.data.tables.decoding import read_lines
from tellwhy.fitted.translation.pairs import Pairs
from tellwhy.options import FileOptions

_TABLES = ".csv", ".tsv", ".xlsx", ".parquet", ".jsonl"


def _named_as_table(path: Any) -> bool:
    return Path(path).name.lower().removesuffix(".gz").endswith(_TABLES)


@dataclass(frozen=True)
class Reader:
    text: str | None
    """The source column of a table."""
    dialects: Sequence[FileOptions]
    """To try in turn on a table. Files of lines take the first one's encoding."""

    def _lines(self, source: Any, target: str | None) -> Pairs:
        return Pairs.from_lines(source, target, self.dialects[0].encoding)

    def _holds_lines(self, data: Any) -> bool:
        """Unless its name says so, a file is a table only if it is laid out as the model's own table was."""
        if not is_path(data) or _named_as_table(data):
            return False
        if self.text is None:
            return True
        lines, known = read_lines(data, self.dialects[0].encoding), self.dialects[-1]
        if known.header is False or known.names:
            return (known.separator or "\t") not in lines[-1]
        cells = re.split(f"[\t,;|{re.escape(known.separator or '')}]", lines[min(known.skip or 0, len(lines) - 1)])
        return self.text not in (cell.strip('" \r') for cell in cells)

    def pairs(self, data: Data, target: str | None) -> Pairs:
        """``target`` is a table's column, or the other language's file."""
        if target is not None and (self.text is None or Path(target).is_file()) and self._holds_lines(data.given):
            return self._lines(data.given, target)
        if target is None or self.text is None:
            raise InputError(
                f"Translation needs both languages. For a table, name its columns with {Option('text')} and "
                f"{Option('target')}. For files of lines, give the source file, and the other as {Option('target')}."
            )
        if self.text == target:
            raise InputError(
                f"{Option('text')} and {Option('target')} are both {target!r}. Name the column of each language."
            )
        return Pairs(data.open(self.dialects, [target], [self.text])[0], self.text, target)

    def test(self, test: Data | None, test_target: str | None, target: str) -> Pairs | None:
        """The held-out rows: a table with the same columns, or files of lines."""
        if test is None:
            if test_target is not None:
                raise InputError(f"{Option('test_target')} needs {Option('test')}, the file of source sentences.")
            return None
        if test_target is not None:
            if not is_path(test.given):
                raise InputError(
                    f"{Option('test_target')} goes with a file of lines as {Option('test')}. Leave it out."
                )
            return self._lines(test.given, test_target)
        if self._holds_lines(test.given):
            raise InputError(
                f"{test.given} is read as a file of lines. Give the other language's file as {Option('test_target')}."
            )
        return self.pairs(test, target)

    def sentences(self, data: Any) -> Pairs:
        """What to translate: a table with the source column or only one, a file of lines, or a list of strings."""
        if self._holds_lines(data):
            return self._lines(data, None)
        if isinstance(data, list | tuple) and all(item is None or isinstance(item, str) for item in data):
            return Pairs(Source(pd.DataFrame({"source": list(data)}, dtype=object)), "source")
        one_row = isinstance(data, pd.Series) and self.text in data.index
        if getattr(data, "ndim", 0) == 1 and not one_row:
            return Pairs(from_frame({"source": data}), "source")
        table = open_source(data, self.dialects, [self.text] if self.text else [])
        if self.text is None and table.frame.shape[1] > 1:
            raise InputError(
                f"{table.name} has several columns, and this model learnt from files of lines. Name one with "
                f"{Option('text')}."
            )
        return Pairs(table, self.text or table.frame.columns[0])
