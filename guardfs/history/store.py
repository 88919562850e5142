"""One workspace's SQLite database: its schema, its lock and its errors."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.history.location import DATABASE, store_folder, stores_folder

VERSION = 1
_PAGE_BYTES = 1024  # with the default of 4 KB, files of just over 2 KB would leave half of each page empty
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA synchronous = OFF;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE chunks (digest BLOB NOT NULL UNIQUE, encoding INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE folders (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE, fingerprint INTEGER);
CREATE TABLE entries (
    folder INTEGER NOT NULL, name BLOB NOT NULL, born INTEGER NOT NULL, died INTEGER,
    mode INTEGER NOT NULL, size INTEGER NOT NULL, digest BLOB NOT NULL, gap INTEGER NOT NULL, stamp INTEGER NOT NULL,
    PRIMARY KEY (folder, name, born)
) WITHOUT ROWID;
CREATE INDEX entries_born ON entries (born) WHERE born > 1;
CREATE INDEX entries_died ON entries (died) WHERE died IS NOT NULL;
CREATE INDEX entries_gap ON entries (gap) WHERE gap > 0;
CREATE TABLE checkpoints (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time REAL NOT NULL, session TEXT NOT NULL, kind TEXT NOT NULL,
    command TEXT NOT NULL, added INTEGER NOT NULL, changed INTEGER NOT NULL, deleted INTEGER NOT NULL,
    git_changed INTEGER NOT NULL, version INTEGER NOT NULL, checksum INTEGER NOT NULL, git_dirs TEXT NOT NULL
);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, session TEXT NOT NULL UNIQUE, command TEXT NOT NULL, time REAL NOT NULL,
    start TEXT NOT NULL, active REAL NOT NULL
);
PRAGMA user_version = {VERSION};
COMMIT;
"""


class DamagedStoreError(StorageError):
    def __init__(self, folder: str, cause: object) -> None:
        text = tr(
            "The checkpoint store {folder} is damaged: {cause}. Move it away to start afresh.",
            folder=folder,
            cause=cause,
        )
        super().__init__(text)


class Database:
    """Use it only within `reading` or `writing`, which nest, and turn failures into `StorageError`."""

    def __init__(self, workspace: str) -> None:
        self.folder = store_folder(workspace)
        for folder in (places.state_dir(), stores_folder(), self.folder):
            places.make_private(folder)
        self._depth = 0
        with self._explaining():
            self._lock = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            self._connection = sqlite3.connect(
                os.path.join(self.folder, DATABASE), timeout=30, isolation_level=None, check_same_thread=False
            )
            self.execute, self.executemany = self._connection.execute, self._connection.executemany
            try:
                self._prepare(workspace)
            except BaseException:
                self.close()
                raise

    def _prepare(self, workspace: str) -> None:
        if not self.number("PRAGMA user_version"):
            with self._locked():
                if not self.number("PRAGMA user_version"):
                    self._connection.executescript(_SCHEMA)
        if self.number("PRAGMA user_version") != VERSION:
            raise StorageError(
                tr(
                    "{folder} holds checkpoints in a newer format. Upgrade guardfs, or move it away.",
                    folder=self.folder,
                )
            )
        # With a write-ahead log, this loses the last commits to a power cut, but never the database.
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute("PRAGMA wal_autocheckpoint = 4000")
        self.execute("PRAGMA journal_size_limit = 0")
        self.execute("PRAGMA cache_size = -8000")
        if self.fact("workspace") is None:
            with self.writing():
                self.set_fact("workspace", workspace)
        if self.fact("workspace") != workspace:
            raise DamagedStoreError(self.folder, tr("it belongs to another workspace"))

    def close(self) -> None:
        self._connection.close()
        os.close(self._lock)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Sees one consistent state, and waits for no writer."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Excludes other writers, also across `commit`."""
        if self._depth:
            yield
            return
        with self._locked(), self._transaction("BEGIN IMMEDIATE"):
            yield

    def commit(self) -> None:
        """Saves what `writing` has written so far."""
        self.execute("COMMIT")
        self.execute("BEGIN IMMEDIATE")

    def number(self, query: str, *values: object) -> int:
        """The first value of the first row, or zero."""
        row = self.execute(query, values).fetchone()
        return int(row[0] or 0) if row else 0

    def fact(self, name: str, default: Any = None) -> Any:
        row = self.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def set_fact(self, name: str, value: object) -> None:
        if self.fact(name) != json.loads(text := json.dumps(value)):
            self.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, text))

    def used_bytes(self) -> int:
        return (self.number("PRAGMA page_count") - self.number("PRAGMA freelist_count")) * _PAGE_BYTES

    def shrink(self) -> None:
        """Gives free pages back to the file system. Call it outside a transaction."""
        with self._explaining(), self._locked():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        if self._depth:
            yield
            return
        with self._explaining():
            self.execute(begin)
            self._depth = 1
            try:
                yield
                self.execute("COMMIT")
            finally:
                self._depth = 0
                self._connection.rollback()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if not name.startswith(
                ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")
            ):
                raise DamagedStoreError(self.folder, error) from error
            raise StorageError(
                tr(
                    "Cannot use the checkpoint store {folder}: {cause}. Free some space, or check its owner.",
                    folder=self.folder,
                    cause=error,
                )
            ) from error
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise DamagedStoreError(self.folder, error) from error
