"""A model's answers, kept under digests of its inputs so that it need not be asked again."""

import hashlib
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tellwhy.adapters.batches import digest_of
from tellwhy.core import cache_folder, notice, warn

_KEY = 16
"""How many of a digest's 32 bytes are written down."""


class Store:
    """Bytes by digest, in an SQLite file. With no ``path``, they last only as long as the process.

    An answer may quote its input. So it is scrambled with its whole digest, of which the file has only half.
    """

    def __init__(self, path: Path | None) -> None:
        self.path, self._usable = path, True
        self._lock, self._process = threading.RLock(), 0
        self._connection: sqlite3.Connection | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path,)

    def get(self, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        """Those that are known, in the order given."""
        whole = {digest[:_KEY]: digest for digest in digests}
        found = self._run("SELECT * FROM answers WHERE key = ?", [(key,) for key in whole])
        return {whole[key]: _scrambled(whole[key], answer) for key, answer in found}

    def put(self, answers: Mapping[bytes, bytes]) -> None:
        """The first answer for a digest is the one that stays."""
        rows = [(digest[:_KEY], _scrambled(digest, answer)) for digest, answer in answers.items()]
        self._run("INSERT OR IGNORE INTO answers VALUES (?, ?)", rows)

    def clear(self) -> None:
        if self._connection is not None:
            self._run("DELETE FROM answers", [()])

    def _run(self, statement: str, rows: list[Any]) -> list[tuple[bytes, bytes]]:
        """A fault in the file is only a warning, and a temporary one takes its place."""
        with self._lock:
            if not self._usable:
                return []
            try:
                with self._connected() as store:
                    return [found for row in rows for found in store.execute(statement, row)]
            except (OSError, sqlite3.Error) as error:
                path, self.path, self._connection, self._usable = self.path, None, None, self.path is not None
                remedy = "Set TELLWHY_CACHE to a folder that can be written" if path else "Free some space there"
                remedy = "Delete it" if path and os.path.exists(path) else remedy
                warn(f"The model's answers cannot be kept in {path or 'the temporary folder'} ({error}). {remedy}.")
                return self._run(statement, rows)

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None or self._process != os.getpid():  # A connection must not cross a fork.
            if self.path is not None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = connection = sqlite3.connect(self.path or "", timeout=60, check_same_thread=False)
            self._process = os.getpid()
            weakref.finalize(self, connection.close)
            connection.execute("PRAGMA synchronous = OFF")  # What is committed still outlasts a killed process.
            connection.execute("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer BLOB) WITHOUT ROWID")
        return self._connection


def _scrambled(digest: bytes, content: bytes) -> bytes:
    """It is its own inverse."""
    pad = hashlib.shake_128(digest).digest(len(content))
    return (int.from_bytes(content) ^ int.from_bytes(pad)).to_bytes(len(content))


def stamps_of(folder: Path) -> list[tuple[str, int, int, int]]:
    """Something that changes whenever one of its files does."""
    files = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
    return [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in files]


class Memory:
    """A named classifier's answers for whole texts, for later commands. Each state of its folder has its own file."""

    def __init__(self, model: Path) -> None:
        identity = json.dumps([str(model.resolve()), stamps_of(model), version("tellwhy"), version("transformers")])
        self._folder, self._said = cache_folder() / "teachers", False
        self._store = Store(self._folder / f"{digest_of(identity).hex()[:32]}.sqlite")

    def answers(self, texts: list[str], ask: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        """[n, outputs]. ``ask`` gets only the texts that are new, and each of those once."""
        keys = list(map(digest_of, texts))
        known = self._store.get(keys)
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
            fresh = dict(zip(new, map(np.ndarray.tobytes, ask(list(new.values())).astype("<f8")), strict=True))
            self._store.put(fresh)
            known |= fresh
        elif self._store.path and not self._said:
            self._said = True
            notice(f"The model has read these rows before, so its answers for them come from {self._folder}.")
        return np.stack([np.frombuffer(known[key], "<f8") for key in keys])
