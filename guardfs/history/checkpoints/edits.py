"""Who changed what in a workspace, and the copies that were kept just before a file was destroyed.

An *edit* is one path's change by one command of a run, or by a rewind. A change with no edit is somebody else's.
"""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from guardfs.base.paths import is_within
from guardfs.history.checkpoints.model import Change, Checkpoint, Entry, Gap
from guardfs.history.checkpoints.timeline import Timeline
from guardfs.history.store import BATCH, Store

_NOTHING = (None,) * len(Entry._fields)
_ROW_BYTES = 150


class Command(NamedTuple):
    """Number 0 stands for the run's own program, and for whatever belongs to no command."""

    number: int = 0
    line: str = ""
    is_promised: bool = False  # it was let through because it can be taken back, so its edits are never merged
    destroys: bool = False  # it is promised, and is known to discard files


class Author(NamedTuple):
    session: str
    command: Command = Command()
    is_certain: bool = True  # false where the run's writes were not heard, so that anybody may have made the change
    undoes: str | None = None  # for a rewind: the run whose changes it took back


class Edit(NamedTuple):
    change: Change
    session: str
    command: int
    is_certain: bool
    undoes: str | None
    after: int  # the number of the checkpoint that was the newest when it was recorded
    row: int


class Edits:
    def __init__(self, store: Store, timeline: Timeline, workspace: str) -> None:
        self._store, self._timeline, self._id, self._workspace = store, timeline, timeline.id, workspace

    def add(self, changes: Sequence[tuple[Change, Author]], since: Checkpoint | None = None) -> None:
        """A command's successive writes to one file become one edit. A deletion stays apart, with what it deleted."""
        after = newest.number if (newest := since or self._timeline.newest()) else 0
        extend = f"""UPDATE edits SET (new_mode, new_size, new_digest, new_gap) = (?, ?, ?, ?)
            WHERE id = (SELECT max(id) FROM edits WHERE workspace = ? AND path = ?)
            AND (session, command, after, new_mode, new_size, new_digest, new_gap) = ({", ".join("?" * 7)})"""
        for start in range(0, len(changes), BATCH):
            with self._store.writing() as connection:
                commands = set()
                for (path, old, new), (session, command, is_certain, undoes) in changes[start : start + BATCH]:
                    place = self._id, self._stored(path)
                    commands.add((self._id, session, command.number, json.dumps(command.line), command.is_promised))
                    same = session, command.number, after
                    if not (old and new and connection.execute(extend, (*new, *place, *same, *old)).rowcount):
                        values = (*place, *same, is_certain, undoes, *(old or _NOTHING), *(new or _NOTHING))
                        connection.execute(f"INSERT INTO edits VALUES (NULL{', ?' * len(values)})", values)
                connection.executemany("INSERT OR REPLACE INTO commands VALUES (?, ?, ?, ?, ?)", commands)

    def of(self, session: str, after: int | None = None) -> list[Edit]:
        """What a run or a rewind did, oldest first. With `after`, only since the checkpoint of that number."""
        if after is None:
            return self._select("session = ?", session)
        return self._select("session = ? AND after >= ?", session, after)

    def first_of(self, session: str, command: int | None = None) -> Edit | None:
        """The first edit of a run, or of one of its commands."""
        condition = "session = ?2 AND (?3 IS NULL OR command = ?3) ORDER BY id LIMIT 1"
        return next(iter(self._select(condition, session, command, in_order=False)), None)

    def has_deletion(self, session: str, after: int) -> bool:
        """Whether a run has deleted anything since the checkpoint of that number."""
        condition = "session = ? AND after >= ? AND new_mode IS NULL LIMIT 1"
        return bool(self._select(condition, session, after, in_order=False))

    def to_take_back(self, target: Checkpoint, command: int | None = None) -> list[Edit]:
        """What a rewind to a checkpoint reverses, oldest first. Earlier rewinds of the same run count as the run's."""
        if command is not None:
            return self._select("session = ? AND command = ? AND after >= ?", target.session, command, target.number)
        is_unheard = target.kind != "rewind" and not self._timeline.is_heard(target.session)
        whose = "session = ?2 OR undoes = ?2" + " OR NOT is_certain" * is_unheard
        return self._select(f"({whose}) AND after >= ?3", target.session, target.number)

    def commands(self, session: str) -> dict[int, str]:
        query = "SELECT number, line FROM commands WHERE workspace = ? AND session = ?"
        return {number: self._store.parsed(line) for number, line in self._store.rows(query, self._id, session)}

    def is_by(self, session: str, path: str, entry: Entry) -> bool:
        """Whether a run made the content that is at a path. A change of mode or times does not make it the run's."""
        for edit in self._select("path = ? ORDER BY id DESC LIMIT 1", self._stored(path), in_order=False):
            old = self.with_copy(path, edit.change.old)
            is_same_content = old is not None and (entry.is_folder or (old.gap and old.size == entry.size))
            return edit.session == session and edit.change.new == entry and not is_same_content
        return False

    def deleted_before(self, session: str, path: str) -> Entry | None:
        """What was at a path, if the last thing that any other run did to it was to delete it."""
        last = "path = ? AND session != ? ORDER BY id DESC LIMIT 1"
        for edit in self._select(last, self._stored(path), session, in_order=False):
            return None if edit.change.new else self.with_copy(path, edit.change.old)
        return None

    def forget(self, session: str, paths: Iterable[str]) -> None:
        rows = [(self._id, session, self._stored(path)) for path in paths]
        self._store.run_many("DELETE FROM edits WHERE workspace = ? AND session = ? AND path = ?", rows)

    def finish_rewind(self, session: str, undoes: str | None) -> None:
        """Only now do its edits cancel that run's, so that an interrupted rewind leaves the rest to take back."""
        self._store.run("UPDATE edits SET undoes = ? WHERE workspace = ? AND session = ?", undoes, self._id, session)

    def compact(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Once checkpoints were dropped: drops the edits that none of the rest leads to, and merges successive ones."""
        first = {each.session: each.number for each in reversed(checkpoints)}
        promised = set(
            self._store.rows("SELECT session, number FROM commands WHERE workspace = ? AND is_promised", self._id)
        )
        latest: dict[str, Edit] = {}
        merged: dict[int, Entry | None] = {}
        dropped = []
        for edit in self._select("1"):
            earlier, (path, old, new) = latest.get(edit.change.path), edit.change
            if edit.after < first.get(edit.session, edit.after + 1) and (
                edit.is_certain or edit.after < checkpoints[0].number
            ):
                dropped.append((edit.row,))
            elif (
                earlier
                and (earlier.session, merged.get(earlier.row, earlier.change.new)) == (edit.session, old)
                and promised.isdisjoint([(edit.session, earlier.command), (edit.session, edit.command)])
                and not any(earlier.after < each.number <= edit.after for each in checkpoints)
            ):
                merged[earlier.row] = new
                dropped.append((edit.row,))
            else:
                latest[path] = edit
        with self._store.writing():
            update = "UPDATE edits SET (new_mode, new_size, new_digest, new_gap) = (?, ?, ?, ?) WHERE id = ?"
            self._store.run_many(update, [(*(new or _NOTHING), row) for row, new in merged.items()])
            self._store.run_many("DELETE FROM edits WHERE id = ?", dropped)
            ended = "workspace = ?1 AND session NOT IN (SELECT value FROM json_each(?2))"
            self._store.run(f"DELETE FROM commands WHERE {ended}", self._id, json.dumps([*first]))
            self._store.run(f"DELETE FROM kept WHERE {ended}", self._id, json.dumps([*first]))

    def used_bytes(self) -> int:
        return _ROW_BYTES * self._store.number("SELECT count(*) FROM edits WHERE workspace = ?", self._id)

    # Kept copies

    def add_kept(self, session: str, copies: Mapping[str, tuple[Entry, bytes]]) -> None:
        """Takes, by path, each entry that has no copy and the digest of the one that was made now."""
        rows = [
            (self._id, self._stored(path), entry.size, entry.digest, session, digest, entry.gap)
            for path, (entry, digest) in copies.items()
        ]
        self._store.run_many("INSERT OR REPLACE INTO kept VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def count_kept(self, session: str) -> int:
        return self._store.number("SELECT count(*) FROM kept WHERE workspace = ? AND session = ?", self._id, session)

    def with_copy(self, path: str, entry: Entry | None) -> Entry | None:
        """The same entry with its content's digest, if a copy was kept."""
        if entry and entry.gap and entry.is_file:
            query = "SELECT digest FROM kept WHERE workspace = ? AND path = ? AND size = ? AND modified = ?"
            for (digest,) in self._store.rows(query, self._id, self._stored(path), entry.size, entry.digest):
                return Entry(entry.mode, entry.size, digest)
        return entry

    def with_copies(self, changes: Iterable[Change]) -> list[Change]:
        return [Change(path, self.with_copy(path, old), self.with_copy(path, new)) for path, old, new in changes]

    def drop_kept_output(self, but_of: Collection[str]) -> None:
        others = "session NOT IN (SELECT value FROM json_each(?))"
        query = f"DELETE FROM kept WHERE workspace = ? AND gap = ? AND {others}"
        self._store.run(query, self._id, Gap.OUTPUT, json.dumps([*but_of]))

    def _stored(self, path: str) -> bytes:
        """Relative to the workspace, so that it may move."""
        return os.fsencode(path[len(self._workspace) + 1 :] if is_within(path, self._workspace) else path)

    def _select(self, condition: str, *values: object, in_order: bool = True) -> list[Edit]:
        query = f"SELECT * FROM edits WHERE workspace = ? AND {condition}{' ORDER BY id' * in_order}"
        return [self._edit(*row) for row in self._store.rows(query, self._id, *values)]

    def _edit(self, row: int, _: int, stored: bytes, *fields: Any) -> Edit:
        session, command, after, is_certain, undoes, *entries = fields
        old, new = (None if each[0] is None else Entry(*each) for each in (entries[:4], entries[4:]))
        path = os.path.join(self._workspace, os.fsdecode(stored)) if stored else self._workspace
        return Edit(Change(path, old, new), session, command, bool(is_certain), undoes, after, row)


def net_changes(edits: Iterable[Edit]) -> list[Change]:
    """From what each path held before its first edit to what it held after its last, in order of path."""
    found: dict[str, Change] = {}
    for change in (edit.change for edit in edits):
        found[change.path] = found.get(change.path, change)._replace(new=change.new)
    return [change for _, change in sorted(found.items()) if change.old != change.new]
