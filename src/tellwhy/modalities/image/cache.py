"""Decoded images on disk, so that a set larger than memory is decoded once and then mapped.

An entry is one file: the uint16 pixels of every row, then one ``FACTS`` record for each row. Its name is a digest of
everything that went into it, the format included, so an entry is never updated and two writers write the same bytes.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tellwhy.core import InputError, Option, atomic, cache_folder, notice
from tellwhy.data.images.pixels import fingerprint, has_colour, is_faint

FORMAT = 2
"""Raise this whenever decoding or resizing would give other values."""

IN_MEMORY_BYTES = 200 << 20
KEEP_BYTES = 50 << 30
KEEP_DAYS = 14

FACTS = np.dtype([("fingerprint", "<u8"), ("size", "<i8", 2), ("colour", "?"), ("faint", "?")])
"""What is known of an original: its digest, its width and height, and ``has_colour`` and ``is_faint``."""

Shape = tuple[int, int, int, int]
Decoded = Iterable[tuple[np.ndarray, np.ndarray]]
"""Each row's working pixels and its facts. It is only started if there is no entry."""


def store(paths: Sequence[Path], shape: Shape, grid: tuple[int, int], rows: Decoded) -> tuple[np.ndarray, np.ndarray]:
    """uint16 pixels of ``shape`` and [N] facts: in memory for a small set, else mapped from the cache."""
    size = 2 * int(np.prod(shape))
    facts = np.zeros(shape[0], FACTS)
    folder = cache_folder() / "images"
    if size <= IN_MEMORY_BYTES:
        _prune(folder)
        pixels = np.empty(shape, np.uint16)
        for row, decoded in enumerate(rows):
            pixels[row], facts[row] = decoded
        return pixels, facts

    entry = folder / f"{_key(paths, shape, grid)}.pixels"
    with suppress(OSError):
        os.utime(entry)  # Pruning goes by the last use.
    mapped = _map(entry, shape)
    _prune(folder, entry, size)
    if mapped:
        return mapped
    _make_room(folder, size)
    notice(f"Keeping {size / 2**30:.1f} GB of decoded images in {folder}. Delete that folder to clear them.")
    with atomic(entry) as temporary, open(temporary, "xb", opener=lambda path, how: os.open(path, how, 0o600)) as file:
        # Plain writes, since a full disk kills a process that writes through a map.
        for row, decoded in enumerate(rows):
            working, facts[row] = decoded
            file.write(working.astype("<u2", copy=False).tobytes())
        file.write(facts.tobytes())
    if mapped := _map(entry, shape):
        return mapped
    raise InputError(f"{entry} was removed or cannot be mapped. Run the command again, or set TELLWHY_CACHE.")


def _key(paths: Sequence[Path], shape: Shape, grid: tuple[int, int]) -> str:
    digest = hashlib.sha256(repr((FORMAT, shape, grid)).encode())
    for path in paths:
        stamp = None
        with suppress(OSError):  # Decoding reports a file that has gone.
            status = path.stat()
            stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        digest.update(ascii((str(path), stamp)).encode())
    return digest.hexdigest()[:32]


def _map(entry: Path, shape: Shape) -> tuple[np.ndarray, np.ndarray] | None:
    size = 2 * int(np.prod(shape))
    with suppress(OSError), entry.open("rb") as file:
        if os.fstat(file.fileno()).st_size == size + shape[0] * FACTS.itemsize:
            file.seek(size)
            facts = np.frombuffer(file.read(), FACTS)
            return np.memmap(file, "<u2", "r", shape=shape), facts
    return None


def _make_room(folder: Path, size: int) -> None:
    remedy = f"Set TELLWHY_CACHE to another folder, or choose a smaller {Option('size')}."
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    except OSError as error:
        raise InputError(f"Cannot keep decoded images in {folder}: {error.strerror}. {remedy}") from None
    if free < size:
        raise InputError(
            f"The decoded images need {size / 2**30:.1f} GB, and {folder} has {free / 2**30:.1f}. {remedy}"
        )


def _prune(folder: Path, wanted: Path | None = None, size: int = 0) -> None:
    """Remove what killed runs left, entries long unused, and the least recent beyond ``KEEP_BYTES``."""
    now = time.time()
    with suppress(OSError):  # Another process may be pruning as well.
        for part in folder.glob(".*.pixels.*.part"):
            if now - part.stat().st_mtime > 3600:
                part.unlink()
        entries = [(entry.stat(), entry) for entry in folder.glob("*.pixels") if entry != wanted]
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            size += status.st_size
            idle = now - status.st_mtime
            if idle > KEEP_DAYS * 86400 or (wanted and size > KEEP_BYTES and idle > 3600):
                entry.unlink()


def facts_of(values: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """[B] records, from [B, H, W, C] values as they were given and as they were scaled."""
    facts = np.zeros(len(values), FACTS)
    facts["fingerprint"] = np.array([fingerprint(picture) for picture in values], np.uint64)
    facts["size"] = values.shape[2], values.shape[1]
    facts["colour"], facts["faint"] = has_colour(pixels), is_faint(pixels)
    return facts
