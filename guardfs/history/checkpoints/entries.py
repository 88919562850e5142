"""The recorded states of a workspace.

A row says what was at a path from the version in which it was born until the one in which it died. So a new state
costs only as many rows as paths changed, and the changes between two states are one query.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from guardfs.base.language import tr
from guardfs.history.checkpoints.model import Change, Entry, Gap, State, ancestors
from guardfs.history.store import DamagedStoreError, Database

_ROWS = "SELECT path, name, mode, size, digest, gap FROM entries {} JOIN folders ON id = folder WHERE "
_ALIVE_AT = "born <= :at AND (died IS NULL OR died > :at)"
_BENEATH = "folder IN (SELECT id FROM folders WHERE path = :top OR (path > :low AND path < :high))"


class Entries:
    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def current(self) -> State:
        """The state that the last scan found."""
        return State(*self._database.fact("state", (0, 0)))

    def all_at(self, state: State) -> dict[str, Entry]:
        """Every entry of a state. Raises `DamagedStoreError` unless they match its checksum."""
        found = dict(self._select(_ALIVE_AT, at=state.version))
        if sum(_checksum(*each) for each in found.items()) != state.checksum:
            raise DamagedStoreError(self._database.folder, tr("a list of files does not match its checksum"))
        return found

    def beneath(self, folder: str, state: State) -> dict[str, Entry]:
        return dict(self._select(f"{_BENEATH} AND {_ALIVE_AT}", at=state.version, **_bounds(folder)))

    def at(self, path: str, state: State) -> Entry | None:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        rows = self._select(f"path = :top AND name = :name AND {_ALIVE_AT}", top=folder, name=name, at=state.version)
        return next((entry for _, entry in rows), None)

    def gaps(self, state: State) -> dict[str, Entry]:
        return dict(self._select(f"gap > 0 AND {_ALIVE_AT}", "entries_gap", at=state.version))

    def changes(self, old: State, new: State) -> list[Change]:
        """In order of path."""
        low, high = sorted((old.version, new.version))
        gone = dict(self._select("died > :low AND died <= :high AND born <= :low", "entries_died", low=low, high=high))
        come = dict(self._select(f"born > 1 AND born > :low AND {_ALIVE_AT}", "entries_born", low=low, at=high))
        return changes_between(gone, come) if old.version == low else changes_between(come, gone)

    def fingerprints(self) -> dict[str, int | None]:
        """For each folder that some state covers, what its listing last looked like."""
        rows = self._database.execute("SELECT path, fingerprint FROM folders")
        return {os.fsdecode(path): fingerprint for path, fingerprint in rows}

    def is_known_folder(self, path: str) -> bool:
        return bool(self._database.number("SELECT id FROM folders WHERE path = ?", os.fsencode(path)))

    def listing(self, folder: str, names: Iterable[str] | None = None) -> dict[str, tuple[Entry, int]]:
        """The current entries of one folder, or only those of `names`, with their stamps."""
        query = "SELECT name, mode, size, digest, gap, stamp FROM entries WHERE died IS NULL AND folder = ?"
        execute = self._database.execute
        if not (number := self._database.number("SELECT id FROM folders WHERE path = ?", os.fsencode(folder))):
            return {}
        rows: Iterable[Any]
        if names is None:
            rows = execute(query, (number,))
        else:
            rows = [row for name in names for row in execute(f"{query} AND name = ?", (number, os.fsencode(name)))]
        return {os.fsdecode(row[0]): (Entry(*row[1:5]), row[5]) for row in rows}

    def forget_stamps(self) -> None:
        """Makes the next scan read every file again."""
        self._database.execute("UPDATE entries SET stamp = 0 WHERE died IS NULL")
        self._database.execute("UPDATE folders SET fingerprint = NULL")

    def covered_bytes(self) -> int:
        return self._database.number("SELECT sum(size) FROM entries WHERE died IS NULL AND gap = 0")

    def update(self, folders: Iterable["FolderUpdate"]) -> State:
        """Makes a new current state, if anything differs."""
        before, execute, many = self.current, self._database.execute, self._database.executemany
        version, checksum, changed = before.version + 1, before.checksum, False
        for folder in folders:
            (number,) = execute(
                "INSERT INTO folders VALUES (NULL, ?1, ?2) ON CONFLICT DO UPDATE SET fingerprint = ?2 RETURNING id",
                (os.fsencode(folder.path), folder.fingerprint),
            ).fetchone()
            born, died, stamped = [], [], []
            for name, (new, stamp) in folder.found.items():
                old = folder.recorded[name][0] if name in folder.recorded else None
                path, key = f"{folder.path}/{name}", (number, os.fsencode(name))
                if old == new:
                    stamped += [(stamp, *key)] if new and stamp != folder.recorded[name][1] else []
                    continue
                if old:
                    died.append((version, *key))
                    checksum -= _checksum(path, old)
                    if old.is_folder and not (new and new.is_folder and not new.gap):
                        checksum -= self._end_all_beneath(path, before, version)
                if new:
                    born.append((*key, version, *new, stamp))
                    checksum += _checksum(path, new)
            many("UPDATE entries SET stamp = ? WHERE folder = ? AND name = ? AND died IS NULL", stamped)
            many("UPDATE entries SET died = ? WHERE folder = ? AND name = ? AND died IS NULL", died)
            many("INSERT INTO entries VALUES (?, ?, ?, NULL, ?, ?, ?, ?, ?)", born)
            changed |= bool(born or died)
        if changed:
            self._database.set_fact("state", (version, checksum))
        return self.current

    def keep_only(self, versions: Iterable[int]) -> None:
        """Drops the rows that neither these versions nor the current one need."""
        execute = self._database.execute
        execute("CREATE TEMP TABLE kept (version INTEGER PRIMARY KEY)")
        self._database.executemany("INSERT INTO kept VALUES (?)", [(version,) for version in set(versions)])
        needed = "SELECT 1 FROM kept WHERE version >= born AND version < died"
        execute(f"DELETE FROM entries WHERE died IS NOT NULL AND NOT EXISTS ({needed})")
        execute("DROP TABLE kept")
        execute("DELETE FROM folders WHERE NOT EXISTS (SELECT 1 FROM entries WHERE folder = id)")

    def _end_all_beneath(self, folder: str, current: State, version: int) -> int:
        checksum = sum(_checksum(*each) for each in self.beneath(folder, current).items())
        bounds = _bounds(folder)
        self._database.execute(
            f"UPDATE entries SET died = :at WHERE died IS NULL AND {_BENEATH}", bounds | {"at": version}
        )
        self._database.execute(
            f"UPDATE folders SET fingerprint = NULL WHERE {_BENEATH.replace('folder ', 'id ', 1)}", bounds
        )
        return checksum

    def _select(self, condition: str, index: str = "", **values: object) -> Iterator[tuple[str, Entry]]:
        query = _ROWS.format(f"INDEXED BY {index}" if index else "") + condition
        for folder, name, *fields in self._database.execute(query, values):
            if tuple(map(type, (folder, name, *fields))) != (bytes, bytes, int, int, bytes, int):
                raise DamagedStoreError(self._database.folder, tr("a list of files does not match its checksum"))
            yield os.fsdecode(folder + b"/" + name), Entry(*fields)


class FolderUpdate:
    """What a scan found in one folder, by name. None stands for a name that is gone."""

    def __init__(self, path: str, recorded: dict[str, tuple[Entry, int]], fingerprint: int | None = None) -> None:
        self.path = path
        self.recorded = recorded
        self.fingerprint = fingerprint
        self.found: dict[str, tuple[Entry | None, int]] = {}
        self.unread: dict[str, int] = {}  # the sizes of the files that are still to be copied


def changes_between(old: dict[str, Entry], new: dict[str, Entry]) -> list[Change]:
    """Leaves out what lies beneath a folder that only one side covers: nobody knows how that changed."""
    paths = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    changes = [Change(path, old.get(path), new.get(path)) for path in paths]
    unknown = {
        path for path, before, after in changes if before and after and before.is_folder and after.is_folder
        and max(before.gap, after.gap) != Gap.NONE
    }  # fmt: skip
    return [change for change in changes if unknown.isdisjoint(ancestors(change.path))] if unknown else changes


def _checksum(path: str, entry: Entry) -> int:
    return zlib.crc32(b"%b\0%d %d %b %d" % (os.fsencode(path), *entry))


def _bounds(folder: str) -> dict[str, Any]:
    top = os.fsencode(folder)
    return {"top": top, "low": top + b"/", "high": top + b"0"}  # "0" follows "/"
