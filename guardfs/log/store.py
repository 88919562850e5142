"""The log: what was asked, answered, refused and noticed, over all runs."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from guardfs.base import places
from guardfs.base.wire import Message
from guardfs.log.database import Database
from guardfs.log.limits import Limits
from guardfs.log.search import Filter, Search

VERSION = 1
# Paths are blobs, because a name need not be UTF-8.
_SCHEMA = """
CREATE TABLE records (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, session TEXT NOT NULL, kind TEXT NOT NULL,
    path BLOB, target BLOB, decision TEXT, details TEXT NOT NULL
);
CREATE INDEX by_time ON records (time);
CREATE INDEX by_session ON records (session);
CREATE INDEX by_kind ON records (kind);
CREATE INDEX by_decision ON records (decision);
CREATE INDEX by_path ON records (path) WHERE path IS NOT NULL;
CREATE INDEX by_target ON records (target) WHERE target IS NOT NULL
"""
_BATCH = 2000  # rows a transaction, so that other guards never wait long
_UNASKED_REFUSAL = """decision = 'deny' AND instr(details, '"event": "refused"')"""
_DROP = """DELETE FROM records WHERE id IN (
    SELECT id FROM records WHERE time < ? AND id < (SELECT max(id) FROM records) AND {} ORDER BY time LIMIT ?
)"""


class Row(NamedTuple):
    id: int
    time: float
    session: str
    kind: str
    path: str | None
    target: str | None
    decision: str | None
    details: Message

    def to_json(self) -> Message:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(self.time))
        return {
            "time": f"{stamp}.{int(self.time % 1 * 1000):03d}+00:00",
            "session": self.session,
            "kind": self.kind,
            "path": self.path,
            "decision": self.decision,
            **({"target": self.target} if self.target is not None else {}),
            **self.details,
        }


class Log:
    """The log's file, which any thread may use. A missing file reads as empty, and a replaced one is opened anew."""

    def __init__(self) -> None:
        self._database = Database(os.path.join(places.state_dir(), "log.sqlite"), VERSION, _SCHEMA)

    def exists(self) -> bool:
        return self._database.exists()

    def close(self) -> None:
        self._database.close()

    def append(
        self,
        session: str,
        kind: str,
        details: Message,
        path: str | None = None,
        target: str | None = None,
        decision: str | None = None,
        replacing: Row | None = None,
    ) -> Row:
        """A row that replaces another gets a new id, so that a follower sees it."""
        with self._database.writing() as connection:
            now = time.time()
            values = (now, session, kind, _encoded(path), _encoded(target), decision, json.dumps(details))
            identifier = connection.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid
            if replacing is not None:
                connection.execute("DELETE FROM records WHERE id = ? AND time = ?", (replacing.id, replacing.time))
        return Row(identifier or 0, now, session, kind, path, target, decision, details)

    def newest_id(self) -> int:
        return self._database.number("SELECT max(id) FROM records")

    def runs(self) -> dict[str, list[str]]:
        """Each run's workspaces. The run that started or ended last comes first."""
        runs: dict[str, list[str]] = {}
        for stored in self._database.rows("SELECT * FROM records WHERE kind = 'session' ORDER BY id DESC"):
            if (row := _row(stored)).details.get("event") in ("started", "ended"):
                runs.setdefault(row.session, []).extend(row.details.get("workspaces", ()))
        return runs

    def rows(self, wanted: Filter, after: int = 0, through: int | None = None) -> Iterator[Row]:
        """Oldest first. No read stays open between batches, so a pager cannot hold up the writers' checkpoints."""
        search = Search(wanted, after, self.newest_id() if through is None else through)
        while batch := self._find(search, _BATCH, newest_first=False):
            yield from batch
            search.after = batch[-1].id

    def last_rows(self, wanted: Filter, count: int, through: int | None = None) -> list[Row]:
        search = Search(wanted, 0, self.newest_id() if through is None else through)
        return self._find(search, count, newest_first=True)[::-1]

    def prune(self, limits: Limits, go_on: Callable[[], bool] = lambda: True) -> None:
        """Drop the oldest rows, and for room the refusals that asked nobody before any other.

        The newest row always stays, or its id would be given out again.
        """
        while (expiry := self._expiry(limits)) is not None:
            with self._database.writing() as connection:
                for condition in (_UNASKED_REFUSAL, "1") if expiry == math.inf else ("1",):
                    if dropped := connection.execute(_DROP.format(condition), (expiry, _BATCH // 2)).rowcount:
                        break
            with self._database.reading() as connection:
                connection.executescript("PRAGMA incremental_vacuum")
            if not dropped or not go_on():
                return
            time.sleep(0.005)  # SQLite's lock has no queue: leave a gap for a guard that waits

    def _expiry(self, limits: Limits) -> float | None:
        """The time before which rows should go, if any should."""
        if (
            self._database.number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            > limits.size
        ):
            return math.inf
        expiry = time.time() - limits.seconds
        return expiry if self._database.rows("SELECT 1 FROM records WHERE time < ? LIMIT 1", expiry) else None

    def _find(self, search: Search, count: int, newest_first: bool) -> list[Row]:
        if not self.exists():
            return []
        with self._database.reading() as connection:
            return [_row(stored) for stored in search.find(connection, count, newest_first)]


def _row(stored: Any) -> Row:
    identifier, moment, session, kind, path, target, decision, details = stored
    try:
        parsed = json.loads(details)
    except ValueError:
        parsed = {"event": "damaged"}
    return Row(identifier, moment, session, kind, _decoded(path), _decoded(target), decision, parsed)


def _encoded(path: str | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def _decoded(path: bytes | None) -> str | None:
    return None if path is None else os.fsdecode(path)
