"""Finds a workspace's history, which follows the project's folder when that is moved or renamed."""

import json
import os
import time
import zlib
from contextlib import closing, suppress

from guardfs.base import places
from guardfs.base.language import tr
from guardfs.core.process.birth_times import birth_time
from guardfs.history.store import SetAsideError, Store

_SAMPLED_FILES = 50


def version_1_folder(workspace: str) -> str:
    """Where version 1 kept a workspace's checkpoints."""
    raw = os.fsencode(workspace)
    name = f"{os.fsdecode(os.path.basename(raw)[:64])}-{zlib.crc32(raw):08x}{zlib.crc32(raw[::-1]):08x}"
    return os.path.join(places.state_dir(), "checkpoints", name)


def has_store(workspace: str) -> bool:
    with closing(Store()) as store:
        return bool(_known_id(store, workspace)) or os.path.exists(f"{version_1_folder(workspace)}/store.sqlite")


def id_in_place(workspace: str) -> int:
    """The id of a history that is known to be this folder's, and needs no moving or migrating. Otherwise zero."""
    if os.path.exists(version_1_folder(workspace)):
        return 0
    query = "SELECT id FROM workspaces WHERE path = ? AND identity IS ? ORDER BY active DESC"
    with closing(Store()) as store:
        return store.number(query, os.fsencode(workspace), _identity(workspace))


def workspace_id(store: Store, workspace: str) -> int:
    """Makes a new workspace known. Its id is random, so it means nothing in a store that replaces a damaged one."""
    if number := _known_id(store, workspace):
        return number
    with store.writing():
        if not (number := _known_id(store, workspace)):
            number = int.from_bytes(os.urandom(7)) + 1
            row = number, os.fsencode(workspace), time.time(), _identity(workspace)
            store.run("INSERT INTO workspaces VALUES (?, ?, ?, ?)", *row)
            store.run("INSERT INTO usage VALUES (?, 0)", number)
    return number


def note_identity(store: Store, number: int, workspace: str) -> None:
    """From now on the history follows the folder that is at its path now."""
    store.run("UPDATE workspaces SET identity = ? WHERE id = ?", _identity(workspace), number)


def is_lost(store: Store, number: int, workspace: str) -> bool:
    """Whether the workspace's folder is gone, or an empty one has taken its place."""
    query = "SELECT 1 FROM workspaces WHERE id = ? AND identity = ?"
    return not store.number(query, number, _identity(workspace)) and _is_empty(workspace)


def present_path(store: Store, number: int, recorded: bytes) -> str:
    """A workspace's path, to which its history moves if the folder was renamed since it was last used."""
    path = os.fsdecode(recorded)
    for (known,) in store.rows("SELECT identity FROM workspaces WHERE id = ? AND identity IS NOT NULL", number):
        if known != _identity(path) and (renamed := _beside(path, known)):
            _relocate(store, number, recorded, os.fsencode(renamed))
            return renamed
    return path


def require_in_place(store: Store, number: int, workspace: str) -> None:
    if not store.number("SELECT 1 FROM workspaces WHERE id = ? AND path = ?", number, os.fsencode(workspace)):
        raise SetAsideError(tr("The history was set aside or removed during the run."))


def _known_id(store: Store, workspace: str) -> int:
    """The history of this very folder, or else that of an earlier one at its path, if that was the same project."""
    identity, path = _identity(workspace), os.fsencode(workspace)
    query = "SELECT id, path, identity FROM workspaces WHERE identity = ?1 OR path = ?2"
    for number, recorded, known in store.rows(f"{query} ORDER BY identity IS ?1 DESC, active DESC", identity, path):
        if recorded != path:
            _relocate(store, number, recorded, path)
        elif identity and known not in (None, identity) and (renamed := _beside(workspace, known)):
            _relocate(store, number, recorded, os.fsencode(renamed))
            continue
        if known in (None, identity) or _is_empty(workspace) or _resembles(store, number):
            return int(number)
    return 0


def _identity(folder: str) -> str | None:
    """What a folder keeps when it is moved. An inode's number alone is reused, and a device's changes with a boot."""
    with suppress(OSError):
        return f"{os.stat(folder).st_ino} {born}" if (born := birth_time(folder)) else None
    return None


def _beside(folder: str, identity: str) -> str | None:
    """Where the folder of that identity lies, if it has been renamed within the same parent."""
    inode = int(identity.partition(" ")[0])
    with suppress(OSError), os.scandir(os.path.dirname(folder)) as entries:
        return next((each.path for each in entries if each.inode() == inode and _identity(each.path) == identity), None)
    return None


def _is_empty(folder: str) -> bool:
    with suppress(OSError):
        return not os.listdir(folder)
    return not os.path.lexists(folder)


def _resembles(store: Store, number: int) -> bool:
    """Whether most files of the last recorded state are there at their sizes, as after a restore from a backup."""
    query = """SELECT path, name, size FROM folders JOIN entries ON id = folder
        WHERE owner = ? AND died IS NULL AND size > 0 AND NOT instr(path, ?) LIMIT ?"""
    sample, alike = store.rows(query, number, b"/.git", _SAMPLED_FILES), 0
    for folder, name, size in sample:
        with suppress(OSError):
            alike += os.lstat(folder + b"/" + name).st_size == size
    return 2 * alike > len(sample) or not sample


def _relocate(store: Store, number: int, old: bytes, new: bytes) -> None:
    def moved(path: bytes) -> bytes:
        return new + path[len(old) :] if (path + b"/").startswith(old + b"/") else path

    with store.locked(str(number)), store.writing():
        if not store.number("SELECT 1 FROM workspaces WHERE id = ? AND path = ?", number, old):
            return
        store.run("UPDATE workspaces SET path = ? WHERE id = ?", new, number)
        folders = {path: row for row, path in store.rows("SELECT id, path FROM folders WHERE owner = ?", number)}
        store.run("DELETE FROM folders WHERE owner = ?", number)
        # The workspace's own entry lies in the folder above it.
        (old_parent, _, old_name), (new_parent, _, new_name) = old.rpartition(b"/"), new.rpartition(b"/")
        rows = [(row, number, moved(path)) for path, row in folders.items()]
        store.run_many("INSERT OR REPLACE INTO folders VALUES (?, ?, ?, NULL)", rows)
        add = "INSERT INTO folders VALUES (NULL, ?, ?, NULL) ON CONFLICT DO UPDATE SET fingerprint = NULL RETURNING id"
        place = store.number(add, number, new_parent), new_name, folders.get(old_parent), old_name
        store.run("UPDATE entries SET folder = ?, name = ? WHERE folder = ? AND name = ?", *place)
        for (stored,) in store.rows("SELECT DISTINCT git_dirs FROM checkpoints WHERE workspace = ?", number):
            git_dirs = json.dumps([os.fsdecode(moved(os.fsencode(each))) for each in store.parsed(stored)])
            store.run(
                "UPDATE checkpoints SET git_dirs = ? WHERE workspace = ? AND git_dirs = ?", git_dirs, number, stored
            )
