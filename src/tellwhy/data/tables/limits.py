"""Limits on tables. They lie well above real use, and stop a damaged or hostile file before it fills memory."""

import json
import re
from itertools import accumulate
from typing import Any

from tellwhy.core import InputError

COLUMNS = 50_000
SPARSE_CELLS = 200_000_000
CLASSES = 1_000
CELL_CHARACTERS = 1_000_000
CELL_BYTES = 4 * CELL_CHARACTERS
LINE_CHARACTERS = 16_000_000
JSON_DEPTH = 100
SHEET_CELLS = 20_000_000
SHEET_BYTES = 1 << 30

# A packed file may always grow to the first figure of a pair, and past it only in proportion to its own size.
UNPACKED_BYTES, BYTES_PER_BYTE = 256 << 20, 100
UNPACKED_CELLS, CELLS_PER_BYTE = 50_000_000, 50
UNPACKED_ROWS, ROWS_PER_BYTE = 5_000_000, 5

_BRACKETS = re.compile(r'"(?:[^"\\]|\\.)*+"?|([][{}])')


def check_columns(name: str, count: int) -> None:
    if count > COLUMNS:
        raise InputError(f"{name} has {count:,} columns, and the limit is {COLUMNS:,}. Keep only those you need.")


def parse_json(text: str, where: str) -> Any:
    """None where it is no JSON."""
    if text.count("[") + text.count("{") > JSON_DEPTH:
        steps = (1 if mark in "[{" else -1 for mark in _BRACKETS.findall(text) if mark)
        if any(depth > JSON_DEPTH for depth in accumulate(steps)):
            raise InputError(f"{where} has JSON nested more than {JSON_DEPTH} deep, which is the limit. Flatten it.")
    try:
        return json.loads(text)
    except ValueError:
        return None


def check_unpacked(
    name: str, packed: int, *, size: int = 0, cells: int = 0, rows: int = 0, plain: str = "as a plain CSV file"
) -> None:
    """Refuse a file of ``packed`` bytes that holds far more than any real file of that size."""
    for count, most, unit in (
        (size, max(UNPACKED_BYTES, BYTES_PER_BYTE * packed), "bytes"),
        (cells, max(UNPACKED_CELLS, CELLS_PER_BYTE * packed), "cells"),
        (rows, max(UNPACKED_ROWS, ROWS_PER_BYTE * packed), "rows"),
    ):
        if count > most:
            raise InputError(
                f"{name} unpacks to more than {most:,} {unit}, the limit for a file of its size. "
                f"If it is sound, save it {plain}."
            )


def long_row(where: str) -> InputError:
    return InputError(
        f"{where} starts a row of more than {LINE_CHARACTERS:,} characters, which is the limit. "
        "Put each row on a line of its own."
    )


def long_cell(where: str) -> InputError:
    return InputError(
        f"{where} has a cell of more than {CELL_CHARACTERS:,} characters, which is the limit. "
        "Shorten it, or look for a quote that is never closed."
    )
