"""The undo store: each run's steps in order, and copies of the files that they replaced."""

import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.core.process.procfs import Identity, identify, is_alive
from guardfs.history.changes.files import FileState, copy_out, same
from guardfs.log.database import Database, undo_folder

VERSION = 1
DISPLACED = "displaced"
_SCHEMA = """
CREATE TABLE runs (session TEXT PRIMARY KEY, time REAL NOT NULL, size INTEGER NOT NULL, pid INTEGER, ticks INTEGER);
CREATE TABLE steps (
    id INTEGER PRIMARY KEY, session TEXT NOT NULL, touched REAL NOT NULL, path BLOB NOT NULL, target BLOB,
    action TEXT NOT NULL, stage TEXT NOT NULL, before TEXT NOT NULL, after TEXT NOT NULL, copy TEXT
);
CREATE INDEX by_session ON steps (session);
CREATE INDEX by_path ON steps (path);
CREATE INDEX by_target ON steps (target) WHERE target IS NOT NULL
"""
_COLUMNS = "id, path, target, action, stage, before, after, copy"
_BATCH = 500


class Action(StrEnum):
    CHANGE = "change"
    METADATA = "metadata"  # leaves the content alone, and so needs no copy
    MOVE = "move"
    EXCHANGE = "exchange"


class Stage(StrEnum):
    OPEN = "open"  # the change is under way, so `after` may be out of date
    SETTLED = "settled"
    UNDOING = "undoing"
    UNDONE = "undone"


@dataclass(eq=False)
class Step:
    """One name going from `before` to `after`. With a `target`, what `path` held moved there, and is `after`."""

    path: str
    before: FileState | None
    after: FileState | None
    copy: str | None = None  # names the copy of the earlier content
    target: str | None = None
    action: Action = Action.CHANGE
    stage: Stage = Stage.SETTLED
    id: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return (self.path,) if self.target is None else (self.path, self.target)

    @property
    def lacks_copy(self) -> bool:
        return self.action is Action.CHANGE and self.before is not None and self.before.is_file and self.copy is None

    @property
    def is_pending(self) -> bool:
        """Whether there may be something to take back."""
        if self.stage is not Stage.SETTLED:
            return self.stage is not Stage.UNDONE
        return not same(self.before, self.after) if self.target is None else self.after is not None


class UndoStore:
    """Any thread may use it. Nothing is created until something is kept."""

    def __init__(self) -> None:
        self.folder = undo_folder()
        self._database = Database(os.path.join(self.folder, "steps.sqlite"), VERSION, _SCHEMA)

    def close(self) -> None:
        self._database.close()

    def begin_run(self, session: str) -> None:
        """This process is the run's guard."""
        identity = identify(os.getpid())
        with self._database.writing() as connection:
            values = (session, time.time(), *(identity[0] if identity else (None, None)))
            connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, 0, ?, ?)", values)
        places.make_private(self.place(session))

    def end_run(self, session: str) -> None:
        """Its age and size count from here."""
        self.measure(session)
        with self._database.writing() as connection:
            connection.execute("UPDATE runs SET pid = NULL, time = ? WHERE session = ?", (time.time(), session))

    def measure(self, session: str) -> None:
        """What undo has displaced may exist nowhere else, so it goes only by its age, and does not count."""
        size = 0
        with suppress(FileNotFoundError), os.scandir(self.place(session)) as entries:
            size = sum(entry.stat(follow_symlinks=False).st_size for entry in entries if entry.name != DISPLACED)
        with self._database.writing() as connection:
            connection.execute("UPDATE runs SET size = ? WHERE session = ?", (size, session))

    def size(self) -> int:
        """Of the runs that have ended."""
        return sum(row[0] for row in self._select("SELECT size FROM runs WHERE pid IS NULL"))

    def has_dropped(self, session: str, step: Step) -> bool:
        return step.copy is not None and not os.path.lexists(self.place(session, step.copy))

    def is_running(self, session: str) -> bool:
        found = self._select("SELECT pid, ticks FROM runs WHERE session = ? AND pid IS NOT NULL", session)
        return any(is_alive(Identity(*each)) for each in found)

    @contextmanager
    def undoing(self, session: str) -> Iterator[None]:
        """Waits for any other undo of this run."""
        with self._locked(session, fcntl.LOCK_EX):
            yield

    def is_being_undone(self, session: str) -> bool:
        try:
            with self._locked(session, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True

    def place(self, session: str, *names: str) -> str:
        return os.path.join(self.folder, session, *names)

    def keep_copy(self, session: str, folder: int, name: str) -> str:
        copy = os.urandom(8).hex()
        copy_out(folder, name, self.place(session, copy))
        return copy

    def drop_copy(self, session: str, step: Step) -> None:
        if step.copy is not None:
            with suppress(OSError):
                os.unlink(self.place(session, step.copy))

    def add(self, session: str, steps: Sequence[Step]) -> None:
        for batch in _batches(steps):
            with self._database.writing() as connection:
                for step in batch:
                    names = (os.fsencode(step.path), step.target and os.fsencode(step.target))
                    states = (step.stage, json.dumps(step.before), json.dumps(step.after), step.copy)
                    cursor = connection.execute(
                        "INSERT INTO steps VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                        (session, time.time(), *names, step.action, *states),
                    )
                    step.id = cursor.lastrowid or 0

    def update(self, session: str, steps: Sequence[Step]) -> None:
        for batch in _batches(steps):
            with self._database.writing() as connection:
                connection.executemany(
                    "UPDATE steps SET touched = ?, stage = ?, after = ? WHERE id = ? AND session = ?",
                    [(time.time(), step.stage, json.dumps(step.after), step.id, session) for step in batch],
                )

    def remove(self, session: str, steps: Sequence[Step]) -> None:
        for batch in _batches(steps):
            with self._database.writing() as connection:
                rows = [(step.id, session) for step in batch]
                connection.executemany("DELETE FROM steps WHERE id = ? AND session = ?", rows)
            for step in batch:
                self.drop_copy(session, step)

    def sessions(self) -> list[str]:
        """Those with steps, the one that changed something last coming first."""
        return [row[0] for row in self._select("SELECT session FROM steps GROUP BY session ORDER BY max(id) DESC")]

    def steps(self, session: str) -> list[Step]:
        rows = self._select(f"SELECT {_COLUMNS} FROM steps WHERE session = ? ORDER BY id", session)
        return [self._step(*row) for row in rows]

    def naming(self, path: str, since: float) -> list[tuple[str, float, Step]]:
        """Every run's steps that name `path` and are unfinished, or were touched since then."""
        query = (
            f"SELECT session, touched, {_COLUMNS} FROM steps WHERE (path = ?1 OR target = ?1) "
            "AND (touched >= ?2 OR stage IN ('open', 'undoing'))"
        )
        return [(row[0], row[1], self._step(*row[2:])) for row in self._select(query, os.fsencode(path), since)]

    def expire(self, seconds: float) -> dict[str, int]:
        """Drops the runs that ended longer ago than that, and returns the sizes of the other ended ones."""
        for (session,) in self._select("SELECT session FROM runs WHERE pid IS NOT NULL"):
            if not self.is_running(session):
                self.end_run(session)  # it was killed, and never said how much it had kept
        sizes = {}
        for session, moment, size in self._select(
            "SELECT session, time, size FROM runs WHERE pid IS NULL ORDER BY time"
        ):
            if moment >= time.time() - seconds:
                sizes[session] = size
            elif not self.is_being_undone(session):
                self._forget(session)
        return sizes

    @contextmanager
    def _locked(self, session: str, how: int) -> Iterator[None]:
        folder = os.open(places.make_private(self.place(session)), os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, how)
            yield
        finally:
            os.close(folder)

    def _forget(self, session: str) -> None:
        import shutil

        with self._database.writing() as connection:
            connection.execute("DELETE FROM steps WHERE session = ?", (session,))
        shutil.rmtree(self.place(session), ignore_errors=True)
        with self._database.writing() as connection:
            connection.execute("DELETE FROM runs WHERE session = ?", (session,))

    def _select(self, query: str, *values: object) -> list[Any]:
        if not self._database.exists():
            return []
        with self._database.reading() as connection:
            return connection.execute(query, values).fetchall()

    def _step(
        self,
        identifier: int,
        path: bytes,
        target: bytes | None,
        action: str,
        stage: str,
        before: str,
        after: str,
        copy: str | None,
    ) -> Step:
        try:
            moved_to = os.fsdecode(target) if target else None
            states = _state(before), _state(after)
            return Step(os.fsdecode(path), *states, copy, moved_to, Action(action), Stage(stage), identifier)
        except (ValueError, TypeError) as error:
            raise StorageError(
                tr("{path} is damaged. Move it away to start afresh.", path=self._database.path)
            ) from error


def _state(stored: str) -> FileState | None:
    fields = json.loads(stored)
    return None if fields is None else FileState(*fields)


def _batches(steps: Sequence[Step]) -> Iterable[Sequence[Step]]:
    return (steps[start : start + _BATCH] for start in range(0, len(steps), _BATCH))
