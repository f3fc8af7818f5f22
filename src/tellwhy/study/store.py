"""The study file: one SQLite database with the cases, the readers' links and every answer ever saved.

It keeps SQLite's rollback journal rather than a write-ahead log, so that between saves the study is one whole file.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tellwhy.core import InputError, PathLike

FORMAT = 1
_APPLICATION = int.from_bytes(b"TWHY", "big")
_SECONDS_TO_WAIT = 20

SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE study (kind TEXT NOT NULL, question TEXT NOT NULL, seed INTEGER NOT NULL);
CREATE TABLE methods (method INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, kept REAL NOT NULL);
CREATE TABLE readers (reader INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, secret TEXT NOT NULL UNIQUE);
-- shown is JSON. marks is a JSON list with each method's evidence. row, id and class are for the results only.
CREATE TABLE cases (
    number INTEGER PRIMARY KEY, row INTEGER NOT NULL, id TEXT, class TEXT NOT NULL,
    shown TEXT NOT NULL, marks TEXT NOT NULL, image BLOB
);
-- A reader's pages, from 1. methods is a JSON list of the method at each place, from the left.
CREATE TABLE trials (
    reader INTEGER NOT NULL, page INTEGER NOT NULL, number INTEGER NOT NULL, repeat INTEGER NOT NULL,
    methods TEXT NOT NULL, PRIMARY KEY (reader, page)
);
-- Rows are only ever added. ranks is a JSON list by place, or null where none was adequate and none was ranked.
CREATE TABLE answers (
    reader INTEGER NOT NULL, page INTEGER NOT NULL, revision INTEGER NOT NULL, ranks TEXT NOT NULL,
    none_adequate INTEGER NOT NULL, seconds REAL NOT NULL,
    saved TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')), PRIMARY KEY (reader, page, revision)
);
"""


@contextmanager
def opened(path: PathLike, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """One transaction on a study. What it wrote is on disk when the block ends."""
    if not Path(path).is_file():
        raise InputError(f"There is no study at {path}. Make one with: tellwhy study new")
    try:
        # By its path, since SQLite takes no URI with a host in it, as a network share's has.
        with closing(sqlite3.connect(Path(path).absolute(), timeout=_SECONDS_TO_WAIT, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("PRAGMA synchronous = EXTRA")
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                raise InputError(f"{path} is not a study. Give the file that `tellwhy study new` wrote.")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                raise InputError(f"{path} is a study of format {version}, and this tellwhy reads {FORMAT}. Upgrade it.")
            yield db
            db.execute("COMMIT")
    except sqlite3.Error as error:
        remedy = (
            "Check that it and its folder can be written, and that the disk has room."
            if isinstance(error, sqlite3.OperationalError)
            else "Give the file that `tellwhy study new` wrote, or a whole copy of it."
        )
        raise InputError(f"Cannot use {path} as a study: {error}. {remedy}") from None


def last_port(db: sqlite3.Connection) -> int | None:
    """Where the study was last served. The table for it is added then, and nothing else reads it."""
    db.execute("CREATE TABLE IF NOT EXISTS served (port INTEGER NOT NULL)")
    return next((int(port) for (port,) in db.execute("SELECT port FROM served")), None)


def remember_port(db: sqlite3.Connection, port: int) -> None:
    db.execute("DELETE FROM served")
    db.execute("INSERT INTO served VALUES (?)", (port,))
