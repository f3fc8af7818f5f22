"""Parquet and JSON Lines: formats whose cells come with a name and a type."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tellwhy.core import InputError, warn
from tellwhy.data.tables import limits
from tellwhy.data.tables.decoding import File
from tellwhy.data.tables.frames import column_names, from_arrow
from tellwhy.data.tables.layout import Record

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_TEXT_TYPES = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()


def parquet_frames(name: str, stream: IO[bytes], packed: int, rows: int) -> Iterator[pd.DataFrame]:
    """Text is read as a dictionary first, so that one long cell in a million rows is measured before it is copied."""
    import pyarrow.parquet as pq

    try:
        plain = pq.ParquetFile(stream)
        about, schema = plain.metadata, plain.schema_arrow
        limits.check_columns(name, about.num_columns)
        groups = [about.row_group(at) for at in range(about.num_row_groups)]
        size = sum(group.total_byte_size for group in groups)
        cells = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
        limits.check_unpacked(name, packed, size=size, cells=cells, rows=about.num_rows)
        kept = [at for at, field in enumerate(schema) if not field.name.startswith("__index_level_")]
        names = column_names([schema.names[at] for at in kept], name)
        texts = [field.name for field in schema if field.type in _TEXT_TYPES]
        for batch in pq.ParquetFile(stream, read_dictionary=texts, pre_buffer=False).iter_batches(rows):
            columns = [batch.column(at) for at in kept]
            for at, column in enumerate(columns):
                if pa.types.is_dictionary(column.type) and column.type.value_type in _TEXT_TYPES:
                    lengths = pc.binary_length(column.dictionary).take(column.indices)
                    size += pc.sum(lengths).as_py() or 0
                    limits.check_unpacked(name, packed, size=size)
                    if (pc.max(lengths).as_py() or 0) > limits.CELL_BYTES and column.type.value_type == pa.string():
                        raise limits.long_cell(name)
                    if schema.field(kept[at]).type in _TEXT_TYPES:
                        columns[at] = column.dictionary_decode()
            table = pa.table(columns, names=names)
            table.validate(full=True)
            yield from_arrow(table)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        reason = " ".join(str(error).split())[:100]
        raise InputError(f"{name} is a damaged Parquet file ({reason}). Write it again.") from None


def _objects(file: File, encoding: str, skip: int) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(file.lines(encoding), 1):
        if number > skip and line.strip() and not line.startswith(("#", "//", "```")):
            row = limits.parse_json(line, f"{file.name}, line {number}")
            if not isinstance(row, dict):
                raise InputError(
                    f"{file.name}, line {number} is not one whole JSON object. Write one on each line, as "
                    "DataFrame.to_json(orient='records', lines=True) does."
                )
            yield number, row


def json_rows(file: File, encoding: str, skip: int) -> tuple[list[str], Iterator[Record]]:
    """Every key of any line is a column, so the file is read twice. Lists and objects become their JSON text."""
    keys: dict[str, Any] = {}
    for count, (_, row) in enumerate(_objects(file, encoding, skip), 1):
        if not row.keys() <= keys.keys():
            keys |= row
            limits.check_columns(file.name, len(keys))
        if count * len(keys) > limits.UNPACKED_CELLS:
            limits.check_unpacked(file.name, file.size, cells=count * len(keys))
    repaired = False

    def cell(value: Any, line: int) -> Any:
        nonlocal repaired
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False)
        if isinstance(value, str):
            if len(value) > limits.CELL_CHARACTERS:
                raise limits.long_cell(f"{file.name}, line {line}")
            if not value.isascii() and _HALF_CHARACTER.search(value):
                if not repaired:
                    warn(f"{file.name}, line {line} has half of a character, as of a cut emoji. It is read as \ufffd.")
                repaired, value = True, _HALF_CHARACTER.sub("\ufffd", value)
        return value

    rows = ((line, [cell(row.get(key), line) for key in keys]) for line, row in _objects(file, encoding, skip))
    return column_names([_HALF_CHARACTER.sub("\ufffd", key) for key in keys], file.name), rows
