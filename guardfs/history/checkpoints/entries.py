"""The recorded states of a workspace.

A row says what was at a path from the version in which it was born until the one in which it died. So a new state
costs only as many rows as paths changed, and the changes between two states are one query.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.history.checkpoints.model import Change, Entry, Gap, State, ancestors
from guardfs.history.checkpoints.timeline import Timeline
from guardfs.history.contents import Contents
from guardfs.history.store import BATCH, GoOn, Store, pause

_ALIVE_AT = "born <= ?2 AND (died IS NULL OR died > ?2)"
_KEY = "folder, name, born"
_ROW_BYTES = 100


class Layout(NamedTuple):
    """How a file lies on the disk. A rewind restores it with the content, but by itself it is no change."""

    link_group: int = 0  # the same for all names of a file that has several
    is_sparse: bool = False


class Entries:
    def __init__(self, store: Store, timeline: Timeline, workspace: str) -> None:
        self._store, self._timeline, self._id, self._workspace = store, timeline, timeline.id, workspace

    @property
    def current(self) -> State:
        """The state that the last scan found."""
        return State(*self._timeline.fact("state", (0, 0)))

    def all_at(self, state: State) -> dict[str, Entry]:
        """Every entry of a state. Raises `StorageError` unless they match its checksum."""
        found = dict(self._select(f"owner = ?1 AND {_ALIVE_AT}", state.version))
        if sum(checksum_of(self._workspace, *each) for each in found.items()) != state.checksum:
            text = tr("{path} is damaged. Move it away to start afresh.", path=os.path.dirname(self._store.path))
            raise StorageError(text)
        return found

    def at(self, path: str, state: State) -> Entry | None:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        rows = self._select(f"owner = ?1 AND path = ?3 AND name = ?4 AND {_ALIVE_AT}", state.version, folder, name)
        return next((entry for _, entry in rows), None)

    def gaps(self, state: State) -> dict[str, Entry]:
        """The paths of which a state holds no copy, apart from the files in build folders."""
        return dict(
            self._select(f"gap > 0 AND gap < ?3 AND {_ALIVE_AT}", state.version, Gap.OUTPUT, index="entries_gap")
        )

    def caches(self) -> set[str]:
        """The folders that the current state leaves out, because a tool rebuilds them."""
        found = self._select("gap > 0 AND gap = ?2 AND died IS NULL", Gap.REBUILDABLE, index="entries_gap")
        return {path for path, _ in found}

    def gaps_within(self, path: str) -> dict[str, Entry]:
        """The current entries at a path and beneath it that have no copy, or the folder above it that is not read."""
        state, top = self.current, os.fsencode(path)
        beneath = "owner = ?1 AND path >= ?3 AND path < ?5 AND (path = ?3 OR path > ?4)"
        bounds = top, top + b"/", top + b"0"  # "0" follows "/"
        found = dict(self._select(f"{beneath} AND gap > 0 AND {_ALIVE_AT}", state.version, *bounds))
        for each in (path, *ancestors(path)):
            if entry := self.at(each, state):
                return found | ({each: entry} if entry.gap and (each == path or entry.is_folder) else {})
        return found

    def layouts(self, state: State) -> dict[str, Layout]:
        """The files of a state that had several names, or holes."""
        query = "SELECT path, name, link_group, is_sparse FROM folders CROSS JOIN entries ON id = folder"
        condition = f"owner = ?1 AND {_ALIVE_AT} AND (link_group OR is_sparse)"
        rows = self._store.rows(f"{query} WHERE {condition}", self._id, state.version)
        return {os.fsdecode(folder + b"/" + name): Layout(*layout) for folder, name, *layout in rows}

    def changes(self, old: State, new: State) -> list[Change]:
        """In order of path."""
        low, high = sorted((old.version, new.version))
        gone = dict(self._select("died > ?3 AND died <= ?2 AND born <= ?3", high, low, index="entries_died"))
        come = dict(self._select(f"born > ?3 AND {_ALIVE_AT}", high, low, index="entries_born"))
        return changes_between(gone, come) if old.version == low else changes_between(come, gone)

    def fingerprints(self) -> dict[str, int | None]:
        """For each folder that some state covers, what its listing last looked like."""
        rows = self._store.rows("SELECT path, fingerprint FROM folders WHERE owner = ?", self._id)
        return {os.fsdecode(path): fingerprint for path, fingerprint in rows}

    def known_folder(self, path: str) -> int:
        """Its id, or zero if no state covers it."""
        return self._store.number("SELECT id FROM folders WHERE owner = ? AND path = ?", self._id, os.fsencode(path))

    def folder_id(self, path: str, fingerprint: int | None = None) -> int:
        """Makes a folder known. Call it within a transaction."""
        query = "INSERT INTO folders VALUES (NULL, ?1, ?2, ?3) ON CONFLICT DO UPDATE SET fingerprint = ?3 RETURNING id"
        return self._store.number(query, self._id, os.fsencode(path), fingerprint)

    def listing(self, folder: str, names: Iterable[str] | None = None) -> dict[str, tuple[Entry, int]]:
        """The current entries of one folder, or only those of `names`, with their stamps."""
        query = "SELECT name, mode, size, digest, gap, stamp FROM entries WHERE died IS NULL"
        query += " AND folder = (SELECT id FROM folders WHERE owner = ? AND path = ?)"
        place = self._id, os.fsencode(folder)
        if names is None:
            rows = self._store.rows(query, *place)
        else:
            query += " AND name = ?"
            rows = [row for name in names for row in self._store.rows(query, *place, os.fsencode(name))]
        return {os.fsdecode(row[0]): (Entry(*row[1:5]), row[5]) for row in rows}

    def forget_stamps(self) -> None:
        """Makes the next scan read every file again."""
        folders = self._store.rows("SELECT id FROM folders WHERE owner = ?", self._id)
        for start in range(0, len(folders), 50):
            with self._store.writing() as connection:
                connection.executemany("UPDATE entries SET stamp = 0 WHERE folder = ?", some := folders[start:][:50])
                connection.executemany("UPDATE folders SET fingerprint = NULL WHERE id = ?", some)
            pause()

    def covered_bytes(self) -> int:
        query = "SELECT sum(size) FROM entries WHERE workspace = ? AND died IS NULL AND gap = 0"
        return self._store.number(query, self._id)

    def used_bytes(self) -> int:
        """About what the rows of earlier states take. Those of the current one are counted with their contents."""
        query = "SELECT count(*) FROM entries WHERE workspace = ? AND died IS NOT NULL"
        return _ROW_BYTES * self._store.number(query, self._id)

    def unused_digests(self) -> list[bytes]:
        uses = ("digest FROM entries", "digest FROM kept", "old_digest FROM edits", "new_digest FROM edits")
        query = "SELECT digest FROM holds WHERE owner = ?1"
        query += "".join(f" EXCEPT SELECT {use} WHERE workspace = ?1" for use in uses)
        unused = [digest for (digest,) in self._store.rows(query, self._id)]
        return Contents(self._store).without_needed_parts(self._id, unused)

    def insert(self, rows: Iterable[Sequence[object]]) -> None:
        """Each is a folder's id, a name, the versions of its birth and death, an `Entry`'s fields, and a stamp."""
        self._store.run_many(f"INSERT INTO entries VALUES ({self._id}{', ?' * 9}, 0, 0)", rows)

    def update(self, folders: Sequence["FolderUpdate"]) -> State:
        """Makes a new current state, if anything differs.

        It commits in batches. Each leaves a valid state, since a folder is written before what is in it, and is
        ended after it.
        """
        before, pieces = self.current, self._pieces(folders)
        version, checksum = before.version + 1, before.checksum
        waiting = next(pieces, None)
        while waiting:
            batch, rows = [], 0
            while waiting and rows < BATCH:
                batch.append(waiting)
                rows += 1 + len(waiting.found)
                waiting = next(pieces, None)
            with self._store.writing():
                for folder in batch:
                    if (difference := self._update_folder(folder, version)) is not None:
                        self._timeline.set_fact("state", (version, checksum := checksum + difference))
            if waiting:
                pause()
        return self.current

    def keep_only(self, versions: Iterable[int], go_on: GoOn) -> bool:
        """Drops the rows that neither these versions nor the current one need. Returns whether it got through all."""
        needed = "SELECT 1 FROM json_each(?) WHERE value >= born AND value < died"
        unneeded = f"workspace = ? AND died IS NOT NULL AND NOT EXISTS ({needed})"
        is_done = self._store.delete("entries", _KEY, unneeded, self._id, str([*versions]), go_on=go_on)
        empty = "owner = ? AND NOT EXISTS (SELECT 1 FROM entries WHERE folder = id)"
        return is_done and self._store.delete("folders", "id", empty, self._id, go_on=go_on)

    def clear(self) -> None:
        self._store.delete("entries", _KEY, "workspace = ?", self._id)
        self._store.delete("folders", "id", "owner = ?", self._id)
        self._timeline.set_fact("state", (0, 0))

    def _pieces(self, folders: Sequence["FolderUpdate"]) -> Iterator["FolderUpdate"]:
        """The updates in small pieces, with those that empty each folder that has gone."""
        query = "SELECT path FROM folders WHERE owner = ?1 AND path >= ?2 AND path < ?4 AND (path = ?2 OR path > ?3)"
        for folder in reversed(folders):
            for name, (old, _) in folder.recorded.items():
                new = folder.found.get(name, (old, 0))[0]
                if old.is_folder and old != new and not (new and new.is_folder and not new.gap):
                    top = os.fsencode(f"{folder.path}/{name}")
                    bounds = top, top + b"/", top + b"0"  # "0" follows "/"
                    for (path,) in self._store.rows(f"{query} ORDER BY path DESC", self._id, *bounds):
                        emptied = FolderUpdate(os.fsdecode(path), self.listing(os.fsdecode(path)))
                        emptied.found = dict.fromkeys(emptied.recorded, (None, 0))
                        yield from emptied.split(BATCH)
            yield from folder.split(BATCH)

    def _update_folder(self, folder: "FolderUpdate", version: int) -> int | None:
        """Returns what that adds to the checksum, or None if no entry has changed."""
        number, checksum = self.folder_id(folder.path, folder.fingerprint), 0
        born, died, stamped = [], [], []
        for name, (new, stamp) in folder.found.items():
            old, old_stamp = folder.recorded.get(name, (None, 0))
            path, key = f"{folder.path}/{name}", (number, os.fsencode(name))
            layout = folder.layouts.get(name, Layout())
            if old == new and not (new and new.is_file and layout != self._layout(*key)):
                stamped += [(stamp, *key)] if new and stamp != old_stamp else []
                continue
            if old:
                died.append((version, *key))
                checksum -= checksum_of(self._workspace, path, old)
            if new:
                born.append((*key, version, None, *new, stamp, *layout))
                checksum += checksum_of(self._workspace, path, new)
        self._store.run_many("UPDATE entries SET stamp = ? WHERE folder = ? AND name = ? AND died IS NULL", stamped)
        self._store.run_many("UPDATE entries SET died = ? WHERE folder = ? AND name = ? AND died IS NULL", died)
        self._store.run_many(f"INSERT INTO entries VALUES ({self._id}{', ?' * 11})", born)
        return checksum if born or died else None

    def _layout(self, folder: int, name: bytes) -> Layout:
        query = "SELECT link_group, is_sparse FROM entries WHERE folder = ? AND name = ? AND died IS NULL"
        return next((Layout(*row) for row in self._store.rows(query, folder, name)), Layout())

    def _select(self, condition: str, *values: object, index: str = "") -> Iterator[tuple[str, Entry]]:
        source = f"entries INDEXED BY {index} CROSS JOIN folders" if index else "folders CROSS JOIN entries"
        query = f"SELECT path, name, mode, size, digest, gap FROM {source} ON id = folder WHERE {condition}"
        for folder, name, *fields in self._store.rows(query + bool(index) * " AND workspace = ?1", self._id, *values):
            if tuple(map(type, (folder, name, *fields))) != (bytes, bytes, int, int, bytes, int):
                raise self._store.damaged(tr("an entry is malformed"))
            yield os.fsdecode(folder + b"/" + name), Entry(*fields)


class FolderUpdate:
    """What a scan found in one folder, by name. None stands for a name that is gone."""

    def __init__(self, path: str, recorded: dict[str, tuple[Entry, int]], fingerprint: int | None = None) -> None:
        self.path = path
        self.recorded = recorded
        self.fingerprint = fingerprint
        self.found: dict[str, tuple[Entry | None, int]] = {}
        self.unread: dict[str, int] = {}  # the sizes of the files that are still to be copied
        self.is_output = False  # it lies in a folder such as `build`, so its new files are only listed
        self.layouts: dict[str, Layout] = {}  # of those that were copied, where it is not the usual one

    def split(self, names: int) -> Iterator["FolderUpdate"]:
        """Only the last piece has the fingerprint, which says that all is recorded."""
        found = list(self.found.items())
        for start in range(0, len(found) or 1, names):
            piece = FolderUpdate(self.path, self.recorded, self.fingerprint if start + names >= len(found) else None)
            piece.found, piece.layouts = dict(found[start : start + names]), self.layouts
            yield piece


def changes_between(old: dict[str, Entry], new: dict[str, Entry]) -> list[Change]:
    """Leaves out what lies beneath a folder that only one side covers: nobody knows how that changed."""
    paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    changes = [Change(path, old.get(path), new.get(path)) for path in paths]
    unknown = {
        path for path, before, after in changes if before and after and before.is_folder and after.is_folder
        and max(before.gap, after.gap) != Gap.NONE
    }  # fmt: skip
    return [change for change in changes if unknown.isdisjoint(ancestors(change.path))] if unknown else changes


def checksum_of(workspace: str, path: str, entry: Entry) -> int:
    """An entry's share of its state's checksum, wherever the workspace lies."""
    return zlib.crc32(b"%b\0%d %d %b %d" % (os.fsencode(path.removeprefix(workspace)), *entry))
