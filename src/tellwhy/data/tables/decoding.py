"""From a path to text: gzip and encodings. The whole file is checked before any row of it is believed."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import chardet

from tellwhy.core import InputError, Option, PathLike, warn
from tellwhy.data.tables import limits
from tellwhy.data.tables.cells import quoted

_BLOCK = 1 << 20
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_CODE_PAGES = ("cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950")
"""Without cp1250 and cp1254, which a few accented names cannot tell from the far commoner cp1252."""
_ENCODINGS = ("ascii", "utf-8", "utf-16-le", "utf-16-be", *_MARKED, *_CODE_PAGES)
_FOREIGN_WORD = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,30}")


@dataclass(frozen=True)
class File:
    path: Path
    name: str

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @property
    def gzipped(self) -> bool:
        with self.path.open("rb") as raw:
            return raw.read(2) == b"\x1f\x8b"

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], gzip.open(self.path)) if self.gzipped else self.path.open("rb")

    def start(self, count: int) -> bytes:
        with self.open() as stream:
            return stream.read(count)

    def blocks(self) -> Iterator[bytes]:
        """The unpacked bytes, within the limits."""
        size = rows = cells = 0
        packed = self.size if self.gzipped else None
        with self.open() as stream:
            while block := stream.read(_BLOCK):
                if packed is not None:
                    size, rows = size + len(block), rows + max(block.count(b"\n"), block.count(b"\r"))
                    cells += len(block) - len(block.translate(None, b",;\t|"))
                    limits.check_unpacked(self.name, packed, size=size, rows=rows, cells=cells)
                yield block

    def lines(self, encoding: str) -> Iterator[str]:
        """Lines with their ends as they are, without a byte-order mark."""
        with io.TextIOWrapper(self.open(), encoding=encoding, newline="") as text:
            number, line = 1, text.readline(limits.LINE_CHARACTERS + 2).lstrip("\ufeff")
            while line:
                if len(line) > limits.LINE_CHARACTERS:
                    raise limits.long_row(f"{self.name}, line {number}")
                yield line
                number, line = number + 1, text.readline(limits.LINE_CHARACTERS + 2)


def _undecodable(file: File, encoding: str) -> int | None:
    """The first line that is not in this encoding."""
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in file.blocks():
            line += decoder.decode(block).count("\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:
        return line
    return None


def find_encoding(file: File, given: str | None) -> str:
    """An encoding in which the whole file decodes. A byte-order mark overrules ``given``."""
    sample = next((block for block in file.blocks() if not block.isascii()), None) or file.start(4096)
    detected = chardet.detect(sample, max_bytes=_BLOCK, compat_names=False, include_encodings=_ENCODINGS)["encoding"]
    encoding = detected if detected in _MARKED else given or detected or "utf-8"
    if (line := _undecodable(file, encoding)) is not None:
        if not (given or detected):
            raise InputError(f"{file.name} is not a table. Give a CSV, TSV, xlsx, Parquet or JSON Lines file.")
        raise InputError(
            f"{file.name}, line {line} is not {encoding} text. Save the file as UTF-8, or pass {Option('encoding')}."
        )
    if not given and encoding in _CODE_PAGES and (word := _FOREIGN_WORD.search(sample.decode(encoding, "ignore"))):
        warn(
            f"{file.name} is not UTF-8. It is read as {encoding}, which gives {quoted(word[0])}. If that is garbled, "
            f"pass {Option('encoding')}."
        )
    return encoding


def read_lines(path: PathLike, encoding: str | None) -> list[str]:
    """Every line of a text file, gzipped or not. Only a line feed ends one, so a stray return cannot shift the rest."""
    file = File(Path(path), str(path))
    if not file.path.is_file():
        raise InputError(f"There is no file at {path}. Check the path.")
    try:
        text = "".join(file.lines(find_encoding(file, encoding)))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if not text:
        raise InputError(f"{path} is empty. Give a file with a line for each sentence.")
    end = "\n" if "\n" in text else "\r"
    return text.removesuffix(end).split(end)
