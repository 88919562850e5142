"""The lists of a workspace's checkpoints and runs. Text is stored as JSON, since a command may hold any bytes."""

import json
import os
import time
from typing import Any

from guardfs.history.checkpoints.model import Checkpoint, Counts, Kind, Run, State
from guardfs.history.store import Database

MAX_COMMAND = 4096


class Timeline:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[Checkpoint]:
        """The oldest first."""
        return [_checkpoint(row) for row in self._database.execute("SELECT * FROM checkpoints ORDER BY number")]

    def newest(self, session: str | None = None) -> Checkpoint | None:
        return self._one("?1 IS NULL OR session = ?1", session)

    def get(self, checkpoint_id: str) -> Checkpoint | None:
        return self._one("id = ?", checkpoint_id)

    def before(self, checkpoint: Checkpoint) -> Checkpoint | None:
        return self._one("number < (SELECT number FROM checkpoints WHERE id = ?)", checkpoint.id)

    def add(self, session: str, kind: Kind, command: str | None, state: State, git_dirs: tuple[str, ...]) -> Checkpoint:
        while self.get(checkpoint_id := f"c{os.urandom(3).hex()}"):
            pass
        self._database.execute(
            "INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, 0, 0, 0, 0, ?, ?, ?)",
            (checkpoint_id, time.time(), session, kind, _stored(command), *state, json.dumps(git_dirs)),
        )
        return Checkpoint(checkpoint_id, time.time(), session, kind, command, Counts(), False, state, git_dirs)

    def set_command(self, checkpoint: Checkpoint, command: str) -> None:
        self._database.execute("UPDATE checkpoints SET command = ? WHERE id = ?", (_stored(command), checkpoint.id))

    def set_counts(self, checkpoint: Checkpoint, counts: Counts, git_changed: bool) -> None:
        query = "UPDATE checkpoints SET added = ?, changed = ?, deleted = ?, git_changed = ? WHERE id = ?"
        self._database.execute(query, (*counts, git_changed, checkpoint.id))

    def remove(self, checkpoint: Checkpoint, stand_in: Checkpoint | None = None) -> None:
        """The runs that started there start at `stand_in` instead, or are forgotten."""
        self._database.execute("DELETE FROM checkpoints WHERE id = ?", (checkpoint.id,))
        if stand_in:
            self._database.execute("UPDATE runs SET start = ? WHERE start = ?", (stand_in.id, checkpoint.id))
        self._database.execute("DELETE FROM runs WHERE start = ?", (checkpoint.id,))

    def runs(self) -> list[Run]:
        """The one that was last active comes last."""
        rows = self._database.execute("SELECT session, command, time, start FROM runs ORDER BY active")
        return [Run(session, json.loads(command), started, start) for session, command, started, start in rows]

    def start_of(self, session: str) -> Checkpoint | None:
        return self._one("id = (SELECT start FROM runs WHERE session = ?)", session)

    def add_run(self, session: str, command: str, start: Checkpoint) -> None:
        values = (session, _stored(command), start.time, start.id, start.time)
        self._database.execute("INSERT OR REPLACE INTO runs VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def note_activity(self, session: str) -> None:
        self._database.execute("UPDATE runs SET active = ? WHERE session = ?", (time.time(), session))

    def _one(self, condition: str, *values: object) -> Checkpoint | None:
        query = f"SELECT * FROM checkpoints WHERE {condition} ORDER BY number DESC LIMIT 1"
        row = self._database.execute(query, values).fetchone()
        return _checkpoint(row) if row else None


def _stored(command: str | None) -> str:
    return json.dumps(command and command[:MAX_COMMAND])


def _checkpoint(row: tuple[Any, ...]) -> Checkpoint:
    _, checkpoint_id, taken, session, kind, command, added, changed, deleted, git, version, checksum, git_dirs = row
    counts, state = Counts(added, changed, deleted), State(version, checksum)
    return Checkpoint(
        checkpoint_id, taken, session, kind, json.loads(command), counts, bool(git), state, tuple(json.loads(git_dirs))
    )
