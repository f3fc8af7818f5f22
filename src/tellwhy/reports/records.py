"""The files that records are saved as."""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tellwhy.core import InputError, PathLike, atomic, check_output, spreadsheet_safe
from tellwhy.reports.wording import joined

RECORDS = (".jsonl", ".csv", ".html")


def check_format(path: PathLike, suffixes: Sequence[str] = RECORDS, otherwise: str = "") -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"Cannot write explanations to {path}. End its name in {joined(suffixes, 'or')}{otherwise}.")
    return suffix


def write_records(
    path: PathLike, records: Iterable[object], table: Iterable[Iterable[object]], page: Callable[[], str]
) -> None:
    """One of the three, by the path's suffix. Records and the table's lines are held one at a time."""
    suffix = check_format(path)
    check_output(path)
    with (
        atomic(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if suffix == ".jsonl":
            encode = json.JSONEncoder(allow_nan=False).encode
            file.writelines(encode(record) + "\n" for record in records)
        elif suffix == ".csv":
            csv.writer(file).writerows(map(spreadsheet_safe, line) for line in table)
        else:
            file.write(page())
