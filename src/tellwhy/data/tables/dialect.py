"""How a table file is written: what the user said about it, and what reading it has shown."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tellwhy.core.notices import warn
from tellwhy.data.source import Source

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


class Dialect(BaseModel):
    """Overrides for reading a table. Whatever is left unset is found from the file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    separator: str | None = None
    """One character between cells, or "tab" or "space"."""
    encoding: str | None = None
    """The text encoding, such as utf-8 or cp1252."""
    header: bool | None = None
    """Whether the first row holds the column names."""
    skip: int | None = Field(default=None, ge=0)
    """How many lines of titles stand above the table."""
    sheet: str | None = None
    """The sheet of a workbook: its name, or its number from 1."""
    names: list[str] | None = None
    """Column names, for a file that has none."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    missing: list[str] = []
    """More spellings of a missing value, such as -999."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = given and _SEPARATOR_NAMES.get(given.lower(), given)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
            raise ValueError("give one character other than a quote or a line end, or 'tab' or 'space'")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known(cls, given: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=given or "utf-8")
        except LookupError:
            raise ValueError(f"{given!r} is not a text encoding; try utf-8, cp1252 or utf-16") from None
        return given

    @field_validator("sheet", mode="before")
    @classmethod
    def _title(cls, given: object) -> object:
        return str(given) if isinstance(given, int) else given

    @field_validator("missing", mode="before")
    @classmethod
    def _spellings(cls, given: object) -> object:
        if given is None:
            return []
        return [str(item) for item in given] if isinstance(given, list | tuple | set) else [str(given)]


PLAIN = Dialect()


@dataclass(frozen=True)
class FileSource(Source):
    """Rows of a file. All the chunks of one file share ``settled`` and ``warned``."""

    dialect: Dialect = PLAIN
    settled: dict[tuple[str, str], bool | None] = field(default_factory=dict)
    """For (column, question), how cells such as 1,234 or 01/02/2024 were read, so that no later chunk differs."""
    warned: set[tuple[str, str]] = field(default_factory=set)


def in_force(source: Source, dialect: Dialect) -> Dialect:
    """``dialect``, with whatever the user said about this very file laid over it."""
    if not isinstance(source, FileSource):
        return dialect
    said = source.dialect.model_dump(exclude_none=True)
    return dialect.model_copy(update=said | {"missing": sorted({*dialect.missing, *source.dialect.missing})})


def warn_once(source: Source, topic: tuple[str, str], message: str) -> None:
    """Warn, but not again for each chunk of a long file."""
    if isinstance(source, FileSource):
        if topic in source.warned:
            return
        source.warned.add(topic)
    warn(message)
