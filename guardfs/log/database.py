"""A private, versioned SQLite file that several processes and threads share."""

import errno
import fcntl
import json
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from guardfs.base import places, suspension
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import closing_descriptor

if TYPE_CHECKING:
    from sqlite3 import Connection

_MIN_FREE_BYTES = 256 << 10  # on a file system with small blocks
_BUSY_SECONDS = 3.0
_BUSY_AGAIN_SECONDS = 0.05


class DamagedError(StorageError):
    """The file is not the database that it should be. `inode` tells it from one that has since taken its place."""

    def __init__(self, path: str, inode: int, cause: object) -> None:
        super().__init__(tr("{path} is damaged ({cause}). Move it away to start afresh.", path=path, cause=cause))
        self.inode = inode


class Database:
    """Opened on first use, and again after a failure. Every failure is a `StorageError`."""

    def __init__(self, path: str, version: int, schema: str, pragmas: str = "") -> None:
        self.path = path
        self._version = version
        self._schema = schema
        self._pragmas = pragmas
        self._connection: Connection | None = None
        self._inode = 0
        self._busy_seconds = _BUSY_SECONDS
        self._lock = threading.RLock()

    def exists(self) -> bool:
        return os.path.lexists(self.path)

    @contextmanager
    def reading(self) -> Iterator["Connection"]:
        import sqlite3

        with self._lock:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                self.close()
                raise self._explained(error) from error

    @contextmanager
    def writing(self) -> Iterator["Connection"]:
        """A transaction, which nested `writing` blocks share. Once committed, it survives a crash of this process."""
        with self._lock:
            if self._connection is not None and self._connection.in_transaction:
                yield self._connection
                return
            self._close_if_replaced()
            with suspension.postponed(), self.reading() as connection, connection:
                _require_room(self.path)
                connection.execute("BEGIN IMMEDIATE")
                if self._busy_seconds != _BUSY_SECONDS:
                    self._busy_seconds = _BUSY_SECONDS
                    connection.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
                yield connection

    def rows(self, query: str, *values: object) -> list[Any]:
        """The result of a query. It is empty while the file does not exist."""
        with self._lock:
            if self._connection is not None and self._connection.in_transaction:
                return self._connection.execute(query, values).fetchall()
            self._close_if_replaced()
            if self._connection is None and not self.exists():
                return []
            with self.reading() as connection:
                return connection.execute(query, values).fetchall()

    def number(self, query: str, *values: object) -> int:
        """The first value of the first row, or zero."""
        return next((int(row[0] or 0) for row in self.rows(query, *values)), 0)

    def run(self, statement: str, *values: object) -> None:
        self.run_many(statement, [values])

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.writing() as connection:
            connection.executemany(statement, rows)

    def parsed(self, stored: str) -> Any:
        """The value of a column that holds JSON."""
        try:
            return json.loads(stored)
        except (ValueError, TypeError) as error:
            raise self.damaged(error) from error

    def damaged(self, cause: object) -> DamagedError:
        return DamagedError(self.path, self._inode, cause)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _close_if_replaced(self) -> None:
        """Closes the connection if its file was removed or moved away, since nobody would find rows added to it."""
        if self._connection is not None and _inode(self.path) != self._inode:
            self.close()

    def _open(self) -> "Connection":
        import sqlite3

        places.make_private(places.state_dir())
        with closing_descriptor(os.open(places.make_private(os.path.dirname(self.path)), os.O_RDONLY)) as folder:
            _require_room(folder)
            if not self.exists():
                fcntl.flock(folder, fcntl.LOCK_EX)
                if not self.exists():
                    self._create()
        self._inode = _inode(self.path)
        connection = sqlite3.connect(self.path, self._busy_seconds, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript(f"PRAGMA synchronous = NORMAL; {self._pragmas}")
            if not (found := connection.execute("PRAGMA user_version").fetchone()[0]):
                raise self.damaged(tr("it is empty"))
            if found != self._version:
                raise StorageError(
                    tr(
                        "{path} is in format version {found}, and this guardfs reads version {version}. Upgrade "
                        "guardfs, or move the file away to start afresh.",
                        path=self.path,
                        found=found,
                        version=self._version,
                    )
                )
        except BaseException:
            connection.close()
            raise
        return connection

    def _create(self) -> None:
        """Builds the file under another name, because SQLite does not wait for a rival that also switches it to WAL."""
        import sqlite3

        draft = f"{self.path}.new"
        for leftover in (draft, *(name + suffix for name in (draft, self.path) for suffix in ("-wal", "-shm"))):
            if os.path.lexists(leftover):
                os.unlink(leftover)
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript(
                f"{self._pragmas}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
                f"BEGIN; {self._schema}; PRAGMA user_version = {self._version}; COMMIT"
            )
        os.rename(draft, self.path)

    def _explained(self, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            return self.damaged(error)
        if code.startswith("SQLITE_BUSY"):
            self._busy_seconds = _BUSY_AGAIN_SECONDS  # its holder is stopped, so waiting for each row is no use
            return StorageError(
                tr("{path} is locked by another program, such as a stopped guard. Resume or end it.", path=self.path)
            )
        cause = getattr(error, "strerror", None) or error
        return StorageError(
            tr(
                "Cannot use {path}: {cause}. Free some disk space, or check the file's owner and mode.",
                path=self.path,
                cause=cause,
            )
        )


def _require_room(where: int | str) -> None:
    """Raises ENOSPC on a nearly full file system whose blocks are smaller than a page.

    SQLite reserves its memory-mapped WAL index by writing one byte of each page. With small blocks that leaves holes,
    and a write to a hole that the disk cannot fill kills the process with SIGBUS.
    """
    disk = os.statvfs(where)
    if disk.f_blocks and disk.f_frsize < os.sysconf("SC_PAGESIZE") and disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _inode(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0
