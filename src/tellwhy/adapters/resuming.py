"""Where a command keeps a model's answers until it has written its output, and which model they belong to."""

import hashlib
import importlib.util
import os
import shutil
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tellwhy.adapters.base import Adapter
from tellwhy.adapters.batches import digest_of
from tellwhy.adapters.memory import stamps_of
from tellwhy.core import cache_folder

_ABANDONED_AFTER = 30 * 24 * 3600
_files_read: set[str] = set()
_watching: list[None] = []


@contextmanager
def answers_kept_for(out: Path) -> Iterator[Path]:
    """Yield the folder for the command that writes ``out``. It is removed if the block finishes."""
    runs = cache_folder() / "runs"
    with suppress(OSError):
        for old in runs.iterdir():
            if time.time() - old.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(old, ignore_errors=True)
    yield (folder := runs / digest_of(os.path.realpath(out), os.environ.get("RANK")).hex()[:32])
    shutil.rmtree(folder, ignore_errors=True)


def answers_file(folder: Path, given: Any, adapter: Adapter) -> Path:
    """Its name changes with the model's own files, and with the options that shape its answers."""
    name = os.fspath(given)
    place = Path(name)
    stamps = stamps_of(place) if place.is_dir() else _content_of(place)
    module = getattr(sys.modules.get(name.rpartition(":")[0]), "__file__", None)
    own_files = {*filter(_is_users_own, map(_source_of, _files_read)), *([Path(module)] if module else [])}
    contents = [(str(path), content) for path in sorted(own_files) if (content := _content_of(path))]
    picked = adapter.options.output, adapter.classes
    return folder / f"{digest_of(name, stamps, contents, picked, version('tellwhy')).hex()[:32]}.sqlite"


@contextmanager
def noting_files_read() -> Iterator[None]:
    """While a user's code loads: its source, the modules that it imports, and the weights or settings that it reads."""
    _listen()
    _watching.append(None)
    try:
        yield
    finally:
        _watching.pop()


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if _watching and event == "open":
            path, _, flags = arguments
            if isinstance(path, str | os.PathLike) and not flags & (os.O_WRONLY | os.O_RDWR):
                _files_read.add(os.path.abspath(path))

    sys.addaudithook(note)


def _source_of(path: str) -> Path:
    """A module is read from its source in one run, and from its bytecode in the next."""
    with suppress(ValueError):
        path = importlib.util.source_from_cache(path)
    return Path(path)


def _is_users_own(path: Path) -> bool:
    elsewhere = sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "/proc", "/sys", "/dev"
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, elsewhere))


def _content_of(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return None
