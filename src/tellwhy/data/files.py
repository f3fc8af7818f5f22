"""Finding the files that a column names, and going through them in parallel."""

import hashlib
import os
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from tellwhy.core import InputError, Option, PathLike, progress
from tellwhy.data.source import IMAGE_SUFFIXES, Source


class Unreadable(Exception):
    """Why a file cannot be used, in a few words that quote nothing from its header."""


T = TypeVar("T")
Found = Path | Unreadable

_MOST_WORKERS = 8
_NAMED = 3
_VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")


def volumes(what: str) -> InputError:
    return InputError(
        f"{what}, and tellwhy does not read volumes. Give 2-D slices, with their patient as {Option('group')}."
    )


def refuse_volume(path: Path) -> None:
    if path.name.lower().endswith(_VOLUME_SUFFIXES):
        raise volumes(f"{path.name} is a volume")


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Silence the decoders' warnings, which quote headers. Enter it from the main thread, around any workers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\b")
        yield


def text_name(path: PathLike) -> str:
    """A file's name as it goes into a table, a record or a page, all of which hold only Unicode."""
    try:
        return os.fspath(path).encode().decode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise InputError(f"The name of the file {shown} is not UTF-8. Rename it, for example with convmv.") from None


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


def locate(source: Source, column: str, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> list[Found]:
    """Each row's file, or the reason why it has none.

    A path starts in the table's folder, or begins with that folder's own name. A bare name is sought in every folder
    below it. Either may lack its ending, which is one of ``suffixes``.
    """
    folder = Path(os.path.abspath(source.folder))

    @cache
    def below() -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in walk(folder):
            by_name[path.name].append(path)
            if path.suffix.lower() in suffixes:
                by_name[path.stem].append(path)
        return by_name

    def find(row: int, cell: object) -> Found:
        if not isinstance(cell, str | os.PathLike | int):
            blank = pd.api.types.is_scalar(cell) and pd.isna(cell)
            return Unreadable("no file is named" if blank else "the cell is not a file name")
        if not (name := str(cell).strip().replace("\\", "/")):
            return Unreadable("no file is named")
        spellings = dict.fromkeys((str(cell), name, os.path.expanduser(name) if name.startswith("~/") else name))
        places, parts = [source.folder.absolute() / each for each in spellings], Path(name).parts
        places += [folder.joinpath(*parts[n:]) for n in range(1, len(parts)) if folder.parts[-n:] == parts[:n]]
        if direct := next(filter(os.path.isfile, places), None):
            return direct
        if "/" in name or not name.lower().endswith(tuple(suffixes)):
            matches = [path for place in places for end in suffixes if os.path.isfile(path := Path(f"{place}{end}"))]
        else:  # A bare name with its ending, as each of NIH's is, needs no other tried.
            matches = []
        matches = matches or ([] if "/" in name else below().get(name, []))
        matches = [path for path in matches if path.name == name] or matches
        if len(matches) > 1 and len(distinct := {os.path.realpath(path): path for path in matches}) > 1:
            first, second, *_ = (os.path.relpath(path, folder) for path in distinct.values())
            raise InputError(
                f"{source.where(row)}: {name!r} could be {first} or {second}. Write its folder and its ending as well."
            )
        return matches[0] if matches else Unreadable("no such file")

    return [find(row, cell) for row, cell in enumerate(source.column(column).tolist())]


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

    if len(files) == 1:
        with quiet_decoders():
            results = attempt(files)
        yield from results
        return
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


def refusal(source: Source, column: str, faults: dict[int, str], plural: str = "images") -> InputError:
    """One error for all the files that cannot be read."""
    cells = source.column(column)
    named = []
    for row, reason in list(faults.items())[:_NAMED]:
        cell = cells.iloc[row]
        label = repr(str(cell)[-120:]) if isinstance(cell, str | os.PathLike) and str(cell).strip() else None
        named.append(f"{label or source.where(row)} ({reason})")
    more = f" and {len(faults) - _NAMED:,} more" if len(faults) > _NAMED else ""
    remedy = f"Repair them, or leave them out with {Option('skip_unreadable')}."
    if len(faults) == len(source):
        remedy = (
            f"Paths in {column!r} are taken from {source.folder.absolute()}; {Option('skip_unreadable')} would leave "
            "no rows."
        )
    which = f"{len(faults):,} of {len(source):,} {plural} in {source.name}"
    return InputError(f"{which} cannot be read: {', '.join(named)}{more}. {remedy}")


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
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "blake2b").hexdigest()
    except OSError as error:
        raise Unreadable(error.strerror) from None
