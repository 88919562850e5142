"""The log: what was asked, answered, refused and noticed, over all runs."""

import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from guardfs.audit.database import Database, beneath
from guardfs.audit.limits import Limits
from guardfs.base import places
from guardfs.base.wire import Message

VERSION = 1
KINDS = ("file", "command", "escape", "session")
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


class Filter(NamedTuple):
    session: str | None = None
    since: float | None = None
    until: float | None = None
    path: str | None = None  # this path, or one beneath it
    kind: str | None = None
    decision: str | None = None


class Log:
    """Any thread may use it."""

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
        with self._database.reading() as connection:
            return int(connection.execute("SELECT coalesce(max(id), 0) FROM records").fetchone()[0])

    def rows(self, wanted: Filter, after: int = 0, through: int | None = None) -> Iterator[Row]:
        """Oldest first. No read stays open between batches, so a pager cannot hold up the writers' checkpoints."""
        through = self.newest_id() if through is None else through
        while batch := self._select(wanted, after, through, "ASC", _BATCH):
            yield from batch
            after = batch[-1].id if len(batch) == _BATCH else through

    def last_rows(self, wanted: Filter, count: int, through: int | None = None) -> list[Row]:
        return self._select(wanted, 0, self.newest_id() if through is None else through, "DESC", count)[::-1]

    def prune(self, limits: Limits, go_on: Callable[[], bool] = lambda: True) -> None:
        """Drop the oldest rows. The newest always stays, or its id would be given out again."""
        while (condition := self._surplus(limits)) is not None:
            with self._database.writing() as connection:
                dropped = connection.execute(
                    "DELETE FROM records WHERE id IN (SELECT id FROM records WHERE time < ? "
                    "AND id < (SELECT max(id) FROM records) ORDER BY time LIMIT ?)",
                    (condition, _BATCH // 2),
                ).rowcount
            with self._database.reading() as connection:
                connection.executescript("PRAGMA incremental_vacuum")
            if not dropped or not go_on():
                return
            time.sleep(0.005)  # SQLite's lock has no queue: leave a gap for a guard that waits

    def _surplus(self, limits: Limits) -> float | None:
        """The time before which rows should go, if any should."""
        with self._database.reading() as connection:
            pages, page_size = (
                connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size")
            )
            oldest = connection.execute("SELECT min(time) FROM records").fetchone()[0]
        if pages * page_size > limits.size:
            return float("inf")
        expiry = time.time() - limits.seconds
        return expiry if oldest is not None and oldest < expiry else None

    def _select(self, wanted: Filter, after: int, through: int, order: str, count: int) -> list[Row]:
        """Nearby rows are tried first: an index on time or path finds rare rows fast, but common ones slowly."""
        reach = 10 * _BATCH
        near = (after, min(through, after + reach)) if order == "ASC" else (max(after, through - reach), through)
        found = self._query(wanted, *near, order, count, "NOT INDEXED")
        if len(found) < count and near != (after, through):
            found = self._query(wanted, after, through, order, count, "")
        return found

    def _query(self, wanted: Filter, after: int, through: int, order: str, count: int, hint: str) -> list[Row]:
        tests = {
            "session = ?": wanted.session,
            "time >= ?": wanted.since,
            "time <= ?": wanted.until,
            "kind = ?": wanted.kind,
            "decision = ?": wanted.decision,
        }
        conditions = [test for test, value in tests.items() if value is not None]
        values: list[Any] = [value for value in tests.values() if value is not None]
        if wanted.path is not None:
            (source, bounds), (target, _) = beneath("path", wanted.path), beneath("target", wanted.path)
            conditions.append(f"({source} OR {target})")
            values += bounds * 2
        # The plus keeps SQLite from walking the ids where an index would serve.
        key = "+id" if not hint and (wanted.path, wanted.since, wanted.until) != (None, None, None) else "id"
        where = " AND ".join([*conditions, f"{key} > ?", f"{key} <= ?"])
        query = (
            f"SELECT * FROM records WHERE id IN (SELECT id FROM records {hint} WHERE {where} "
            f"ORDER BY {key} {order} LIMIT ?) ORDER BY id {order}"
        )
        with self._database.reading() as connection:
            return [_row(*stored) for stored in connection.execute(query, [*values, after, through, count])]


def _row(
    identifier: int,
    moment: float,
    session: str,
    kind: str,
    path: bytes | None,
    target: bytes | None,
    decision: str | None,
    details: str,
) -> Row:
    try:
        parsed = json.loads(details)
    except ValueError:
        parsed = {"event": "damaged"}
    return Row(identifier, moment, session, kind, _decoded(path), _decoded(target), decision, parsed)


def _encoded(path: str | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def _decoded(path: bytes | None) -> str | None:
    return None if path is None else os.fsdecode(path)
