"""Reading a table file, whole or in chunks. Its format is told from its content."""

import io
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, PathLike
from tellwhy.data.source import Source
from tellwhy.data.tables import delimited, workbook
from tellwhy.data.tables.decoding import File, find_encoding
from tellwhy.data.tables.dialect import PLAIN, FileSource
from tellwhy.data.tables.layout import Record, table_rows
from tellwhy.data.tables.records import json_rows, parquet_frames
from tellwhy.options import FileOptions

_Chunk = tuple[pd.DataFrame, np.ndarray | None]

_CHUNK_CELLS = 2_000_000
_JSON = re.compile(r'\s*+(?:(?:#|//|```)[^\r\n]*+\s*+)*+(?:\[\s*)?\{\s*(?:"[^"]*"\s*:|\})')
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|\x1f\x8b|.{257}ustar": "an archive, to be unpacked",
    rb"\$FL[23]@\(#\)|.{40}ASCII SPSS PORT": "an SPSS file, to be exported from there",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "a Stata file, which pandas.read_stata can convert",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": "a SAS file, which pandas.read_sas can convert",
    rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]": "an R data file, to be exported from there",
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|.{128}DICM": "an image",
    rb"\x93NUMPY|ARROW1|SQLite format|\x89HDF|\x80[\x02-\x05]": "in a binary format that is not read",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML",
    rb"version https://git-lfs": "a Git LFS pointer, without its data",
}


def read_table(path: PathLike, dialect: FileOptions = PLAIN, *, expect: Sequence[str] = ()) -> Source:
    """A CSV, TSV, xlsx, Parquet or JSON Lines file, gzipped or not. Names in ``expect`` help to find the header."""
    chunks = list(stream_table(path, dialect, expect=expect))
    if len(chunks) == 1:
        return chunks[0]
    frame = pd.concat([chunk.frame for chunk in chunks], ignore_index=True)
    for name, dtype in chunks[0].frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            frame[name] = frame[name].astype("category")
    return replace(chunks[0], frame=frame, lines=np.concatenate([np.asarray(chunk.lines) for chunk in chunks]))


def stream_table(
    path: PathLike, dialect: FileOptions = PLAIN, *, expect: Sequence[str] = (), rows: int = 50_000
) -> Iterator[Source]:
    """The rows of ``read_table``, at most ``rows`` at a time. Only a workbook is ever held whole."""
    file = File(Path(path), str(path))
    blank = FileSource(pd.DataFrame(), file.name, folder=file.path.parent, dialect=dialect)
    count = 0
    try:
        if not file.path.is_file():
            other = "is a folder" if file.path.is_dir() else "is a pipe or a device"
            raise InputError(
                f"{file.name} {other if file.path.exists() else 'does not exist'}. Give the path of a table file."
            )
        for frame, lines in _chunks(file, dialect, expect, rows):
            numbers = np.arange(len(frame)) + count + 1 if lines is None else lines
            yield replace(blank, frame=frame, lines=numbers, typed=lines is None)
            count += len(frame)
    except (EOFError, zlib.error) as error:
        raise InputError(f"{file.name} is cut short or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file.name}: {error.strerror or error}.") from None
    if not count:
        raise InputError(f"{file.name} has no rows of data. If its only line is one, pass {Option('header', False)}.")


def _seekable(file: File) -> IO[bytes]:
    return io.BytesIO(b"".join(file.blocks())) if file.gzipped else file.open()


def _chunks(file: File, dialect: FileOptions, expect: Sequence[str], rows: int) -> Iterator[_Chunk]:
    start = file.start(512)
    if start.startswith(b"PAR1\x15"):
        with _seekable(file) as stream:
            yield from ((frame, None) for frame in parquet_frames(file.name, stream, file.size, rows))
        return
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with _seekable(file) as stream:
            held = list(workbook.records(file.name, stream, file.size, dialect, expect))
        yield from _framed(*table_rows(file.name, held.__iter__, dialect, expect), rows, object)
        return
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{file.name} is {what}. Give a CSV, TSV, xlsx, Parquet or JSON Lines file.")
    encoding = find_encoding(file, dialect.encoding)
    opening = start.decode(encoding, errors="ignore").lstrip("\ufeff")
    if dialect.separator is None and _JSON.match(opening):
        yield from _framed(*json_rows(file, encoding, dialect.skip or 0), rows, object)
    else:
        read = partial(delimited.records, file, encoding, dialect, expect)
        yield from _framed(*table_rows(file.name, read, dialect, expect), rows, str)


def _framed(names: list[str], records: Iterator[Record], rows: int, dtype: type) -> Iterator[_Chunk]:
    """Cells are gathered in one flat list: a list for each row would keep the garbage collector busy."""
    rows = max(1, min(rows, _CHUNK_CELLS // max(1, len(names))))
    while names:
        lines: list[int] = []
        cells: list[object] = []
        for line, row in islice(records, rows):
            lines.append(line)
            cells += row
        if not lines:
            return
        columns = {name: pd.Series(cells[at :: len(names)], dtype=dtype) for at, name in enumerate(names)}
        yield pd.DataFrame(columns, copy=False), np.array(lines)
