"""Finding the files that a column names, and going through them in parallel."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from tellwhy.core import InputError, progress
from tellwhy.data.images.dicom import is_dicom, read_patient
from tellwhy.data.images.formats import decode, quiet_decoders, reasons
from tellwhy.data.images.pixels import Unreadable
from tellwhy.data.source import Source

T = TypeVar("T")
Found = Path | Unreadable

_MOST_WORKERS = 8
_NAMED = 3


def walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, in a fixed order, but for hidden ones. Links are followed, though not in circles."""

    def below(here: Path, above: frozenset[str]) -> Iterator[Path]:
        if (real := os.path.realpath(here)) in above:
            return
        with os.scandir(here) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if not os.path.isdir(entry):
                yield here / entry.name
            elif os.access(entry, os.R_OK | os.X_OK):
                yield from below(here / entry.name, above | {real})
            else:
                yield here / entry.name  # Whoever tries to read it reports it.

    try:
        yield from below(folder, frozenset())
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from None


def locate(source: Source, column: str) -> list[Found]:
    """Each row's file, or the reason why it has none."""
    folder = source.folder.absolute()
    by_name: dict[str, list[Path]] | None = None
    files: list[Found] = []
    for row, cell in enumerate(source.column(column).tolist()):
        if not isinstance(cell, str | os.PathLike | int):
            blank = pd.api.types.is_scalar(cell) and pd.isna(cell)
            files.append(Unreadable("no file is named" if blank else "the cell is not a file name"))
            continue
        name = str(cell).strip().replace("\\", "/")
        spellings = dict.fromkeys((str(cell), name, os.path.expanduser(name) if name.startswith("~/") else name))
        direct = next((folder / each for each in spellings if os.path.isfile(folder / each)), None)
        if direct or not name or "/" in name:
            files.append(direct or Unreadable("no such file" if name else "no file is named"))
            continue
        if by_name is None:
            by_name = defaultdict(list)
            for path in walk(folder):
                by_name[path.name].append(path)
        matches = by_name.get(name, [])
        if len(matches) > 1 and len(distinct := {os.path.realpath(path): path for path in matches}) > 1:
            first, second, *_ = (path.relative_to(folder) for path in distinct.values())
            raise InputError(f"{source.where(row)}: {name!r} could be {first} or {second}. Write its folder as well.")
        files.append(matches[0] if matches else Unreadable("no such file"))
    return files


def each_file(work: Callable[[Path], T], files: Sequence[Found], label: str) -> Iterator[T | Unreadable]:
    """Yield ``work(path)`` or its reason for failing, in order, holding only a few results at once."""

    def attempt(run: Sequence[Found]) -> list[T | Unreadable]:
        results: list[T | Unreadable] = []
        for file in run:
            try:
                results.append(work(file) if isinstance(file, Path) else file)
            except Unreadable as reason:
                results.append(Unreadable(str(reason)))  # Without the traceback, which holds the pixels.
        return results

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, _MOST_WORKERS)
    step = min(8, 1 + len(files) // (8 * workers))
    waiting: deque[Future[list[T | Unreadable]]] = deque()
    with quiet_decoders(), progress(label, len(files)) as advance, ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(files), step):
            waiting.append(pool.submit(attempt, files[start : start + step]))
            while len(waiting) > (2 * workers if start + step < len(files) else 0):
                results = waiting.popleft().result()
                advance(len(results))
                yield from results


def unreadable(source: Source, column: str) -> dict[int, str]:
    """The rows whose file is missing or gives no picture, with the reason. Every file is decoded."""
    shapes = each_file(lambda path: decode(path).shape, locate(source, column), "Checking images")
    return {row: str(shape) for row, shape in enumerate(shapes) if isinstance(shape, Unreadable)}


def refusal(source: Source, column: str, faults: dict[int, str]) -> InputError:
    """One error for all the files that cannot be read."""
    cells = source.column(column)
    named = []
    for row, reason in list(faults.items())[:_NAMED]:
        cell = cells.iloc[row]
        label = repr(str(cell)[-120:]) if isinstance(cell, str | os.PathLike) and str(cell).strip() else None
        named.append(f"{label or source.where(row)} ({reason})")
    more = f" and {len(faults) - _NAMED:,} more" if len(faults) > _NAMED else ""
    remedy = "Repair them, or leave them out with --skip-unreadable."
    if len(faults) == len(source):
        remedy = (
            f"Paths in {column!r} are taken from {source.folder.absolute()}; --skip-unreadable would leave no rows."
        )
    return InputError(
        f"{len(faults):,} of {len(source):,} images in {source.name} cannot be read: {', '.join(named)}{more}. {remedy}"
    )


def patient_ids(source: Source, column: str) -> np.ndarray:
    """[N] objects: each DICOM's PatientID, and None for a file that has none or cannot be read."""

    def patient(path: Path) -> str | None:
        with reasons():
            return read_patient(path) if is_dicom(path) else None

    ids = each_file(patient, locate(source, column), "Reading patient ids")
    return np.array([each if isinstance(each, str) else None for each in ids], dtype=object)


def copies_among(source: Source, column: str) -> np.ndarray:
    """[N] equal for rows that name one file, or files with the same bytes. Only files of equal size are read."""
    files = locate(source, column)
    sizes = pd.Series([file.stat().st_size if isinstance(file, Path) else -row for row, file in enumerate(files)])
    names, suspects = np.array(list(map(str, files)), object), np.flatnonzero(sizes.duplicated(keep=False))
    contents = each_file(_digest, [files[row] for row in suspects], "Looking for copies")
    for row, content in zip(suspects, contents, strict=True):
        names[row] = content if isinstance(content, str) else names[row]
    return pd.factorize(names)[0]


def _digest(path: Path) -> str:
    with reasons(), path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()
