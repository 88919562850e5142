"""One workspace's checkpoints, runs and settings in the store. Text is stored as JSON, as it may hold any bytes."""

import json
import os
import time
from typing import Any

from guardfs.base.masking import mask_credentials
from guardfs.core.process.procfs import Identity, identify, is_alive
from guardfs.history.checkpoints.model import DAY, Checkpoint, Counts, Kind, Limits, Run, State
from guardfs.history.store import Store

MAX_COMMAND = 4096


class Timeline:
    def __init__(self, store: Store, number: int) -> None:
        self._store, self.id = store, number

    def fact(self, name: str, default: Any = None) -> Any:
        found = self._store.rows("SELECT value FROM facts WHERE workspace = ? AND name = ?", self.id, name)
        return self._store.parsed(found[0][0]) if found else default

    def set_fact(self, name: str, value: object) -> None:
        if self.fact(name) != json.loads(text := json.dumps(value)):
            self._store.run("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", self.id, name, text)

    def all(self) -> list[Checkpoint]:
        """The oldest first."""
        return self._select("1 ORDER BY number")

    def oldest_time(self) -> float:
        return next((each.time for each in self._select("1 ORDER BY number LIMIT 1")), time.time())

    def newest(self, session: str | None = None) -> Checkpoint | None:
        return self._last("?2 IS NULL OR session = ?2", session)

    def get(self, checkpoint_id: str) -> Checkpoint | None:
        return self._last("id = ?2", checkpoint_id)

    def before(self, checkpoint: Checkpoint, session: str | None = None) -> Checkpoint | None:
        return self._last("number < ?2 AND (?3 IS NULL OR session = ?3)", checkpoint.number, session)

    def has_edits_after(self, checkpoint: Checkpoint) -> bool:
        query = "SELECT 1 FROM edits WHERE workspace = ? AND session = ? AND after >= ? LIMIT 1"
        return bool(self._store.number(query, self.id, checkpoint.session, checkpoint.number))

    def start_of(self, session: str) -> Checkpoint | None:
        return self._last("id = (SELECT start FROM starts WHERE workspace = ?1 AND session = ?2)", session)

    def needed(self) -> set[str]:
        """The ids that never go: the newest, the latest run's start, and each live run's first and last."""
        live = self._live_sessions()
        found = [self.newest(), *map(self.start_of, live), *map(self.newest, live)]
        return {each.id for each in found if each} | {run.start for run in self.runs()[-1:]}

    def current_sessions(self) -> set[str]:
        """The latest run, and each that is still going."""
        return {*self._live_sessions(), *(run.session for run in self.runs()[-1:])}

    def is_heard(self, session: str) -> bool:
        """Whether the run's writes were heard, so that its changes can be told from other people's."""
        return bool(
            self._store.number("SELECT is_heard FROM starts WHERE workspace = ? AND session = ?", self.id, session)
        )

    def is_live(self, session: str) -> bool:
        return session in self._live_sessions()

    def add(self, session: str, kind: Kind, command: str | None, state: State, git_dirs: tuple[str, ...]) -> Checkpoint:
        while self.get(name := f"c{os.urandom(3).hex()}"):
            pass
        with self._store.writing():
            values = (self.id, name, now := time.time(), session, kind, stored(command), *state, json.dumps(git_dirs))
            self._store.run("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, 0, 0, 0, ?, ?, ?)", *values)
            self._store.run("UPDATE workspaces SET active = ? WHERE id = ?", now, self.id)
            if kind != "rewind":
                self._set("starts", "active = ?3", "session = ?2", session, now)
        return self._select("id = ?2", name)[0]

    def set_command(self, checkpoint: Checkpoint, command: str) -> Checkpoint:
        self._set("checkpoints", "command = ?3", "id = ?2", checkpoint.id, text := stored(command))
        return checkpoint._replace(command=json.loads(text))

    def set_counts(self, checkpoint: Checkpoint, counts: Counts, git_changed: bool) -> None:
        columns = "added = ?3, changed = ?4, deleted = ?5, git_changed = ?6"
        self._set("checkpoints", columns, "id = ?2", checkpoint.id, *counts, git_changed)

    def remove(self, checkpoint: Checkpoint, stand_in: Checkpoint | None = None) -> None:
        """The runs that started there start at `stand_in` instead, or are forgotten."""
        with self._store.writing():
            self._store.run("DELETE FROM checkpoints WHERE workspace = ? AND id = ?", self.id, checkpoint.id)
            if stand_in:
                self._set("starts", "start = ?3", "start = ?2", checkpoint.id, stand_in.id)
            self._store.run("DELETE FROM starts WHERE workspace = ? AND start = ?", self.id, checkpoint.id)

    def runs(self) -> list[Run]:
        """The one that was last active comes last."""
        query = "SELECT session, command, time, start FROM starts WHERE workspace = ? ORDER BY active"
        return [Run(row[0], self._store.parsed(row[1]), *row[2:]) for row in self._store.rows(query, self.id)]

    def begin_run(self, session: str, command: str, start: Checkpoint, is_heard: bool) -> None:
        """This process is the run's guard."""
        guard = found[0] if (found := identify(os.getpid())) else (None, None)
        values = (self.id, session, stored(command), start.time, start.id, start.time, *guard, is_heard)
        self._store.run("INSERT OR REPLACE INTO starts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)

    def end_run(self, session: str) -> None:
        self._set("starts", "pid = NULL", "session = ?2", session)

    def is_abandoned(self) -> bool:
        expiry = time.time() - Limits(*self.fact("limits", ())).max_days * DAY
        is_old = self._store.number("SELECT active < ? FROM workspaces WHERE id = ?", expiry, self.id)
        return bool(is_old) and not self._live_sessions()

    def forget(self) -> None:
        """Its entries and contents are then nobody's, and eviction frees them."""
        with self._store.writing():
            for table in ("facts", "checkpoints", "starts", "edits", "commands", "kept"):
                self._store.run(f"DELETE FROM {table} WHERE workspace = ?", self.id)
            self._store.run("DELETE FROM workspaces WHERE id = ?", self.id)

    def _live_sessions(self) -> list[str]:
        rows = self._store.rows("SELECT session, pid, ticks FROM starts WHERE workspace = ? AND pid", self.id)
        return [session for session, *guard in rows if is_alive(Identity(*guard))]

    def _set(self, table: str, columns: str, condition: str, *values: object) -> None:
        self._store.run(f"UPDATE {table} SET {columns} WHERE workspace = ?1 AND {condition}", self.id, *values)

    def _last(self, condition: str, *values: object) -> Checkpoint | None:
        return next(iter(self._select(f"({condition}) ORDER BY number DESC LIMIT 1", *values)), None)

    def _select(self, condition: str, *values: object) -> list[Checkpoint]:
        found = []
        for row in self._store.rows(
            f"SELECT * FROM checkpoints WHERE workspace = ?1 AND {condition}", self.id, *values
        ):
            number, _, name, taken, session, kind, command, *counts, git, version, checksum, git_dirs = row
            command, git_dirs = self._store.parsed(command), tuple(self._store.parsed(git_dirs))
            recorded = Counts(*counts), bool(git), State(version, checksum), git_dirs
            found.append(Checkpoint(name, taken, session, kind, command, *recorded, number))
        return found


def stored(command: str | None) -> str:
    """Every command enters the timeline through here. It is masked first, as a cut could break a token's shape."""
    return json.dumps(command and mask_credentials(command)[:MAX_COMMAND])
