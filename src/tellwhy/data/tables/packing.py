"""From a path to text: gzip and encodings. The whole file is checked before any row of it is believed."""

from __future__ import annotations

import codecs
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from tellwhy.core.errors import InputError
from tellwhy.core.notices import warn
from tellwhy.data.tables import limits
from tellwhy.data.tables.cells import quoted

_BLOCK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "cp950"]
_FOREIGN_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][\x40-\x7e\x80-\xff]{0,60}")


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


def _declared(start: bytes) -> str | None:
    """From a byte-order mark, or from the zero bytes that UTF-16 gives to separators, digits and Latin letters."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _foreign_words(file: File) -> list[bytes]:
    words: list[bytes] = []
    for block in file.blocks():
        if not block.isascii():
            words += _FOREIGN_WORD.findall(block)
        if len(words) > 2000:
            break
    return words[:2000]


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True


def _guess(words: list[bytes]) -> str | None:
    """Western text has accents here and there among plain letters. Other scripts have runs of high bytes."""
    sample = b" ".join(words)
    if sum(bool(re.search(rb"[\x80-\xff]{3}", word)) for word in words) < len(words) / 5 and _decodes(sample, "cp1252"):
        return "cp1252"
    japanese = sample.decode("cp932", errors="replace")
    if len(re.findall("[\u3041-\u30fa]", japanese)) > len(japanese) / 5:  # Kana, which the library takes for Korean.
        return "cp932"
    from charset_normalizer import from_bytes

    whole = b" ".join(word for word in words if len(word) < 60) or sample
    best = from_bytes(whole, cp_isolation=_WINDOWS).best()
    return best.encoding if best else None


def find_encoding(file: File, given: str | None) -> str:
    """An encoding in which the whole file decodes. One that had to be guessed comes with a warning."""
    start = file.start(4096)
    declared = _declared(start)
    if not (given or declared) and len(re.findall(rb"[\x00-\x08\x0e-\x19]", start)) > max(4, len(start) / 20):
        raise InputError(f"{file.name} is not a table. Give a CSV, TSV, xlsx, Parquet or JSON Lines file.")
    encoding = declared if declared and (start.startswith(tuple(_MARKS)) or not given) else given or "utf-8"
    if (line := _undecodable(file, encoding)) is None:
        return encoding
    if not (given or declared):
        words = _foreign_words(file)
        # A file that is mostly UTF-8 is damaged or mixed, and another encoding would garble its sound parts.
        mixed = sum(_decodes(word, "utf-8") for word in words) >= len(words) / 2
        if not mixed and (guess := _guess(words)) and _undecodable(file, guess) is None:
            warn(
                f"{file.name} is not UTF-8. It is read as {guess}, which gives "
                f"{quoted(words[0].decode(guess, errors='ignore'))}. If that is garbled, pass --encoding."
            )
            return guess
    raise InputError(f"{file.name}, line {line} is not {encoding} text. Save the file as UTF-8, or pass --encoding.")
