"""The one store behind checkpoints and approved changes: an SQLite file, and a folder of large contents.

If the database is damaged, the next run renames the store to `history-damaged-NUMBER` and begins a new one. That folder
is never deleted.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from guardfs.base import places, suspension
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import closing_descriptor
from guardfs.log.database import DamagedError, Database

VERSION = 2  # the separate stores of checkpoints and of undo data were each version 1
BATCH = 1000  # rows a transaction, so that no other guard waits long
GoOn = Callable[[], bool]  # asked between batches. Work that is cut short is taken up again later.
_LOCK_SECONDS = 60
# With the default pages of 4 KB, contents of just over 2 KB would leave half of each page empty.
_PRAGMAS = """PRAGMA page_size = 1024; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 0;
PRAGMA cache_size = -8000"""
_SCHEMA = """
-- A content stays while an owner holds it. An owner is a workspace's id, or the session of a run's approved changes.
CREATE TABLE contents (digest BLOB NOT NULL UNIQUE, encoding INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX contents_in_files ON contents (encoding, digest) WHERE encoding > 1;
CREATE TABLE holds (owner, digest BLOB, tag BLOB, size INTEGER, PRIMARY KEY (owner, digest, tag)) WITHOUT ROWID;
CREATE INDEX holds_digest ON holds (digest);
CREATE TABLE usage (owner PRIMARY KEY, size INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;
CREATE TRIGGER held AFTER INSERT ON holds BEGIN
    INSERT INTO usage VALUES (new.owner, new.size) ON CONFLICT DO UPDATE SET size = size + new.size; END;
CREATE TRIGGER released AFTER DELETE ON holds BEGIN
    UPDATE usage SET size = size - old.size WHERE owner = old.owner; END;

-- Checkpoints. No id or checksum depends on where a workspace lies.
CREATE TABLE workspaces (id INTEGER PRIMARY KEY, path BLOB NOT NULL, active REAL NOT NULL, identity TEXT);
CREATE TABLE facts (workspace INTEGER, name TEXT, value TEXT NOT NULL, PRIMARY KEY (workspace, name)) WITHOUT ROWID;
CREATE TABLE folders (id INTEGER PRIMARY KEY, owner INTEGER, path BLOB, fingerprint INTEGER, UNIQUE (owner, path));
CREATE TABLE entries (
    workspace INTEGER, folder INTEGER, name BLOB, born INTEGER, died INTEGER,
    mode INTEGER, size INTEGER, digest BLOB, gap INTEGER, stamp INTEGER,
    link_group INTEGER, is_sparse INTEGER,
    PRIMARY KEY (folder, name, born)
) WITHOUT ROWID;
CREATE INDEX entries_born ON entries (workspace, born);
CREATE INDEX entries_died ON entries (workspace, died) WHERE died IS NOT NULL;
CREATE INDEX entries_gap ON entries (workspace, gap) WHERE gap > 0;
-- What runs and rewinds changed. Paths in the workspace are relative. `after` is a checkpoint's number.
CREATE TABLE edits (
    id INTEGER PRIMARY KEY, workspace INTEGER, path BLOB, session TEXT, command INTEGER, after INTEGER,
    is_certain INTEGER, undoes TEXT, old_mode INTEGER, old_size INTEGER, old_digest BLOB, old_gap INTEGER,
    new_mode INTEGER, new_size INTEGER, new_digest BLOB, new_gap INTEGER
);
CREATE INDEX edits_path ON edits (workspace, path);
CREATE INDEX edits_session ON edits (workspace, session, after);
CREATE TABLE commands (
    workspace INTEGER, session TEXT, number INTEGER, line TEXT, is_promised INTEGER,
    PRIMARY KEY (workspace, session, number)
) WITHOUT ROWID;
-- Copies of files that checkpoints only list, by the size and modification time that are listed.
CREATE TABLE kept (
    workspace INTEGER, path BLOB, size INTEGER, modified BLOB, session TEXT, digest BLOB, gap INTEGER,
    PRIMARY KEY (workspace, path, size, modified)
) WITHOUT ROWID;
CREATE TABLE checkpoints (
    number INTEGER PRIMARY KEY, workspace INTEGER, id TEXT, time REAL, session TEXT, kind TEXT, command TEXT,
    added INTEGER, changed INTEGER, deleted INTEGER, git_changed INTEGER, version INTEGER, checksum INTEGER,
    git_dirs TEXT, UNIQUE (workspace, id)
);
CREATE INDEX checkpoints_order ON checkpoints (workspace);
CREATE TABLE starts (
    workspace INTEGER, session TEXT, command TEXT, time REAL, start TEXT, active REAL, pid INTEGER, ticks INTEGER,
    is_heard INTEGER, PRIMARY KEY (workspace, session)
);

-- Approved changes.
CREATE TABLE runs (session TEXT PRIMARY KEY, time REAL NOT NULL, seconds REAL NOT NULL, pid INTEGER, ticks INTEGER);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, session TEXT NOT NULL, touched REAL NOT NULL, path BLOB NOT NULL, target BLOB,
    action TEXT NOT NULL, stage TEXT NOT NULL, before TEXT NOT NULL, after TEXT NOT NULL, copy BLOB, command TEXT
);
CREATE INDEX steps_session ON steps (session);
CREATE INDEX steps_path ON steps (path);
CREATE INDEX steps_target ON steps (target) WHERE target IS NOT NULL
"""


class SetAsideError(StorageError):
    """The store was damaged, and a new one has taken its place."""


def store_folder(*names: str) -> str:
    return os.path.join(places.state_dir(), "history", *names)


def undo_folder(*names: str) -> str:
    """For each run, the files that `undo` has left for the person. Version 1 kept its undo data here too."""
    return os.path.join(places.state_dir(), "undo", *names)


class Store(Database):
    """Any thread may use it. Nothing is created until something is written."""

    def __init__(self) -> None:
        super().__init__(store_folder("history.sqlite"), VERSION, _SCHEMA, _PRAGMAS)

    def delete(self, table: str, key: str, condition: str, *values: object, go_on: GoOn = lambda: True) -> bool:
        """Deletes rows in batches, and returns whether all are gone."""
        found = self.rows(f"SELECT {key} FROM {table} WHERE {condition}", *values)
        for start in range(0, len(found), BATCH):
            if start and not pause(go_on):
                return False
            marks = ", ".join("?" * len(found[0]))
            self.run_many(f"DELETE FROM {table} WHERE ({key}) = ({marks})", found[start : start + BATCH])
        return True

    def shrink(self, go_on: GoOn) -> None:
        """Gives free pages back to the file system, a few at a time."""
        while self.number("PRAGMA freelist_count") > BATCH and pause(go_on):
            with suspension.postponed(), self.reading() as connection:
                connection.executescript(f"PRAGMA incremental_vacuum({BATCH // 4})")

    @contextmanager
    def locked(self, name: str, wait: bool = True) -> Iterator[None]:
        """Excludes others from one workspace or migration. It waits only for a process that is at work."""
        path = os.path.join(places.make_private(store_folder("locks")), name)
        deadline = time.monotonic() + wait * _LOCK_SECONDS
        with closing_descriptor(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                holder = os.pread(lock, 10, 0).decode(errors="replace").strip()
                if time.monotonic() >= deadline or _is_stopped(holder):
                    raise StorageError(tr("Process {pid} is using the history. Resume or end it.", pid=holder))
                time.sleep(0.01)
            with suppress(OSError):  # a full disk must not stop a rewind here
                os.pwrite(lock, b"%10d" % os.getpid(), 0)
            with suspension.postponed():
                yield


@contextmanager
def setting_aside_if_damaged() -> Iterator[None]:
    """For code that records. Code that only reads leaves a damaged store in place, since parts may still restore."""
    try:
        yield
    except DamagedError as error:
        aside = f"{store_folder()}-damaged-{error.inode}"
        with suppress(FileNotFoundError), closing_descriptor(os.open(store_folder(), os.O_RDONLY)) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if os.stat(store_folder("history.sqlite")).st_ino == error.inode:  # or another guard has done it
                os.rename(store_folder(), aside)
        text = tr("The history was damaged, so it was set aside as {folder}, and a new one begins.", folder=aside)
        raise SetAsideError(text) from error


def pause(go_on: GoOn = lambda: True) -> bool:
    """Between two batches. SQLite's lock has no queue, so this leaves a gap for a guard that waits."""
    time.sleep(0.002)
    return go_on()


def _is_stopped(pid: str) -> bool:
    import psutil

    with suppress(ValueError, psutil.Error):
        return bool(psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED)
    return False
