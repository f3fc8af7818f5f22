"""A named classifier's answers for whole texts, kept so that a later command need not ask again."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tellwhy.core import cache_folder, notice, warn


class Memory:
    """One SQLite file for each state of a model's folder. It holds digests of the texts, and never the texts."""

    def __init__(self, model: Path) -> None:
        files = [(path.name, path.stat()) for path in sorted(model.iterdir()) if path.is_file()]
        stamps = [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in files]
        identity = json.dumps([str(model.resolve()), stamps, version("tellwhy"), version("transformers")])
        self.path = cache_folder() / "teachers" / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.sqlite"
        self._usable, self._said = True, False

    def answers(self, texts: list[str], ask: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        """[n, outputs]. ``ask`` gets only the texts that are new, and each of those once."""
        keys = [hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest() for text in texts]
        known = dict(self._run("SELECT * FROM answers WHERE text = ?", [(key,) for key in keys]))
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
            fresh = dict(zip(new, map(np.ndarray.tobytes, ask(list(new.values())).astype("<f8")), strict=True))
            self._run("INSERT OR IGNORE INTO answers VALUES (?, ?)", list(fresh.items()))
            known |= fresh
        elif not self._said:
            self._said = True
            notice(f"The model has read these rows before, so its answers for them come from {self.path.parent}.")
        return np.stack([np.frombuffer(known[key], "<f8") for key in keys])

    def _run(self, statement: str, rows: list[tuple[bytes, ...]]) -> list[tuple[bytes, bytes]]:
        """Nothing is lost with the file but time, so a fault in it is only a warning."""
        if not self._usable:
            return []
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as store, store:
                store.execute("CREATE TABLE IF NOT EXISTS answers (text BLOB PRIMARY KEY, answer BLOB) WITHOUT ROWID")
                return [found for row in rows for found in store.execute(statement, row)]
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            remedy = "Delete it" if os.path.exists(self.path) else "Set TELLWHY_CACHE to a folder that can be written"
            warn(f"The model's answers cannot be kept in {self.path} ({error}). {remedy}.")
            return []
