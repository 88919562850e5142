"""Each run's approved changes in the store, as steps in order."""

import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from guardfs.base import places
from guardfs.base.nofollow import closing_descriptor
from guardfs.core.process.procfs import Identity, identify, is_alive
from guardfs.history.changes.files import FileState, same
from guardfs.history.contents import Contents
from guardfs.history.store import BATCH, Store, undo_folder

_COLUMNS = "id, path, target, action, stage, before, after, copy"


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
    copy: bytes | None = None  # the run's hold on the earlier content
    target: str | None = None
    action: Action = Action.CHANGE
    stage: Stage = Stage.SETTLED
    id: int | None = None  # until it is stored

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


class Steps:
    """Any thread may use it."""

    def __init__(self) -> None:
        self.store = Store()
        self.contents = Contents(self.store)

    def close(self) -> None:
        self.store.close()

    def begin_run(self, session: str, seconds: float) -> None:
        """This process is the run's guard, and `seconds` its age limit. It does nothing if the run has begun."""
        if not self.store.number("SELECT pid FROM runs WHERE session = ?", session):
            guard = found[0] if (found := identify(os.getpid())) else (None, None)
            self.store.run("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", session, time.time(), seconds, *guard)

    def end_run(self, session: str) -> None:
        """Its age counts from here."""
        self.store.run("UPDATE runs SET pid = NULL, time = ? WHERE session = ?", time.time(), session)

    def sizes_of_ended_runs(self) -> dict[str, int]:
        query = "SELECT session, size FROM runs JOIN usage ON owner = +session WHERE pid IS NULL ORDER BY time"
        return dict(self.store.rows(query))

    def has_dropped(self, session: str, step: Step) -> bool:
        return step.copy is not None and not self.contents.is_held(session, step.copy)

    def is_running(self, session: str) -> bool:
        found = self.store.rows("SELECT pid, ticks FROM runs WHERE session = ? AND pid IS NOT NULL", session)
        return any(is_alive(Identity(*each)) for each in found)

    @contextmanager
    def undoing(self, session: str, how: int = fcntl.LOCK_EX) -> Iterator[None]:
        """Waits for any other undo of this run."""
        places.make_private(undo_folder())
        with closing_descriptor(os.open(places.make_private(undo_folder(session)), os.O_RDONLY)) as folder:
            fcntl.flock(folder, how)
            yield

    def is_being_undone(self, session: str) -> bool:
        try:
            with self.undoing(session, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True

    def add(self, session: str, steps: Sequence[Step]) -> None:
        query = f"INSERT INTO steps VALUES (NULL{', ?' * 9}, NULL) RETURNING id"
        for batch in _batches(steps):
            with self.store.writing():
                for step in batch:
                    names = (os.fsencode(step.path), step.target and os.fsencode(step.target))
                    states = (step.stage, json.dumps(step.before), json.dumps(step.after), step.copy)
                    step.id = self.store.number(query, session, time.time(), *names, step.action, *states)

    def update(self, session: str, steps: Sequence[Step]) -> None:
        for batch in _batches(steps):
            rows = [(time.time(), step.stage, json.dumps(step.after), step.id, session) for step in batch]
            self.store.run_many("UPDATE steps SET touched = ?, stage = ?, after = ? WHERE id = ? AND session = ?", rows)

    def remove(self, session: str, steps: Sequence[Step]) -> None:
        for batch in _batches([step for step in steps if step.id is not None]):
            self.store.run_many(
                "DELETE FROM steps WHERE id = ? AND session = ?", [(each.id, session) for each in batch]
            )
        self.contents.release(session, [step.copy for step in steps if step.copy])

    def sessions(self) -> list[str]:
        """Those with steps, the one that changed something last coming first."""
        return [row[0] for row in self.store.rows("SELECT session FROM steps GROUP BY session ORDER BY max(id) DESC")]

    def of(self, session: str) -> list[Step]:
        rows = self.store.rows(f"SELECT {_COLUMNS} FROM steps WHERE session = ? ORDER BY id", session)
        return [*map(self._step, rows)]

    def naming(self, path: str, since: float) -> list[tuple[str, float, Step]]:
        """Every run's steps that name `path` and are unfinished, or were touched since then."""
        query = (
            f"SELECT session, touched, {_COLUMNS} FROM steps WHERE (path = ?1 OR target = ?1) "
            "AND (touched >= ?2 OR stage IN ('open', 'undoing'))"
        )
        return [(row[0], row[1], self._step(row[2:])) for row in self.store.rows(query, os.fsencode(path), since)]

    def expire(self, seconds: float) -> None:
        """Forgets the runs that ended longer ago than that, and than their own age limit."""
        for (session,) in self.store.rows("SELECT session FROM runs WHERE pid IS NOT NULL"):
            if not self.is_running(session):
                self.end_run(session)  # it was killed
        query = "SELECT session FROM runs WHERE pid IS NULL AND time + max(seconds, ?) < ?"
        for (session,) in self.store.rows(query, seconds, time.time()):
            if not self.is_being_undone(session):
                import shutil

                self.store.delete("steps", "id", "session = ?", session)
                shutil.rmtree(undo_folder(session), ignore_errors=True)
                self.store.run("DELETE FROM runs WHERE session = ?", session)

    def _step(self, row: Sequence[Any]) -> Step:
        number, path, target, action, stage, *states, copy = row
        try:
            before, after = (fields and FileState(*fields) for fields in map(json.loads, states))
            moved_to = target and os.fsdecode(target)
            return Step(os.fsdecode(path), before, after, copy, moved_to, Action(action), Stage(stage), number)
        except (ValueError, TypeError) as error:
            raise self.store.damaged(error) from error


def _batches(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    return (steps[start : start + BATCH] for start in range(0, len(steps), BATCH))
