"""Refusing to write over an image or a signal that is being explained."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tellwhy.core import InputError, Option
from tellwhy.results.columns import ExplainedRows

_PNG = b"\x89PNG"
_OUR_MARK = b"tEXtSoftware\0tellwhy"
"""As ``save_figure`` leaves it near the start of a PNG."""


def refuse_foreign_image(path: Path) -> None:
    """Any row of the data or of the background might name it, so only a figure of ours is replaced."""
    if path.suffix.lower() == ".png" and path.is_file():
        with path.open("rb") as file:
            start = file.read(1024)
        if start and not (start.startswith(_PNG) and _OUR_MARK in start):
            raise InputError(
                f"{path} exists and is not a figure that tellwhy drew, so it may be an input. Choose another "
                f"{Option('out')}, or remove it first."
            )


def sparing_inputs(pieces: Iterable[ExplainedRows], path: Path) -> Iterator[ExplainedRows]:
    """The pieces, unless a row names the file at ``path``. A row's own path may be relative to any folder."""
    ends = {path.absolute().parts, path.resolve().parts} if path.is_file() else set()
    for piece in pieces:
        for file in (*piece._first.about.get("file", ()), *piece.skipped_files) if ends else ():
            parts = tuple(part for part in Path(os.path.normpath(file or ".")).parts if part != "..")
            if any(end[-len(parts) :] == parts for end in ends):
                raise InputError(f"{path} is also an input, and would be overwritten. Choose another {Option('out')}.")
        yield piece
