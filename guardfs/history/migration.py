"""Moves what version 1 stored into the store: a database of checkpoints for each workspace, and one of undo data.

The old data is removed only once all of it is in the store, so a migration that is killed is simply done again. Data
that an older guard still has open waits until that guard has ended.
"""

import json
import os
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from guardfs.base.errors import StorageError
from guardfs.base.kernel import checked, libc
from guardfs.base.language import tr
from guardfs.base.nofollow import closing_descriptor
from guardfs.history.changes.files import FileState, file_state
from guardfs.history.changes.steps import Steps
from guardfs.history.checkpoints.edits import Author
from guardfs.history.checkpoints.entries import checksum_of
from guardfs.history.checkpoints.history import History
from guardfs.history.checkpoints.model import DAY, Entry, Limits, State
from guardfs.history.checkpoints.timeline import stored
from guardfs.history.contents import DIGEST_BYTES, LINKED, Batch, new_hash, unpacked
from guardfs.history.location import version_1_folder
from guardfs.history.store import BATCH, GoOn, pause, store_folder, undo_folder

_LIST = 2  # version 1 stored a large content as the list of its chunks' digests
_DROPPED = bytes(DIGEST_BYTES)  # a hold that nobody has


def migrate_checkpoints(history: History) -> str | None:
    """Returns why it cannot, if it cannot. New checkpoints are taken all the same."""
    folder = version_1_folder(history.workspace)
    with history.locked():
        try:
            if os.path.exists(path := f"{folder}/store.sqlite"):
                with _opened(path, folder) as old:
                    names = [name for (name,) in old.execute("SELECT id FROM checkpoints")]
                    if names and not any(map(history.timeline.get, names)):
                        _copy_checkpoints(old, history, folder)
                _remove(path)
        except StorageError as error:
            if history.timeline.newest() is None:
                history.entries.clear()
            return str(error)
        shutil.rmtree(folder, ignore_errors=True)
    return None


def migrate_changes(steps: Steps, go_on: GoOn = lambda: True) -> None:
    if not os.path.exists(path := undo_folder("steps.sqlite")):
        return
    with steps.store.locked("undo"):
        if not os.path.exists(path):
            return
        with _opened(path, path) as old:
            newest_first = "(SELECT max(id) FROM steps WHERE steps.session = runs.session) DESC"
            query = f"SELECT session, iif(pid, ?, time) FROM runs ORDER BY {newest_first}"  # with a pid, it was killed
            for session, ended in old.execute(query, (time.time(),)).fetchall():
                if not go_on():
                    return
                _copy_run(old, steps, session, ended)
            copies = old.execute("SELECT session, copy FROM steps WHERE copy IS NOT NULL").fetchall()
        _remove(*(undo_folder(*copy) for copy in copies), path)


def remove_abandoned_checkpoints(in_use: Sequence[str]) -> None:
    """A workspace is migrated when it is next used. Until then, its own age limit holds for the old data."""
    top = os.path.dirname(version_1_folder("/"))
    with suppress(OSError):
        for folder in {f"{top}/{name}" for name in os.listdir(top)} - set(map(version_1_folder, in_use)):
            with suppress(OSError, StorageError):
                age = time.time() - os.stat(path := f"{folder}/store.sqlite").st_mtime
                if age > DAY:
                    with _opened(path, folder) as old:
                        limits = Limits(*_facts(old).get("limits", ()))
                    if age > limits.max_days * DAY:
                        shutil.rmtree(folder)
        os.rmdir(top)


def _copy_checkpoints(old: sqlite3.Connection, history: History, folder: str) -> None:
    """Where the store has checkpoints of this workspace already, the old ones become the versions before them."""
    store, timeline, facts = history.store, history.timeline, _facts(old)
    if is_first := timeline.newest() is None:
        history.entries.clear()
    end = min(0, store.number("SELECT min(born) FROM entries WHERE workspace = ?", timeline.id))
    shift = 0 if is_first else end - facts["state"][0] - 1
    with history.contents.adding(timeline.id) as batch:
        found = old.execute("SELECT DISTINCT digest FROM entries WHERE gap = 0 AND length(digest)").fetchall()
        digests = {digest: _copy_content(old, batch, digest, folder) for (digest,) in found}

    # Each checksum is adjusted, and not made anew, so that a damaged list of files is still noticed.
    adjustments: Counter[int] = Counter()
    columns = "path, name, born, died, mode, size, digest, gap"
    entries = old.execute(f"SELECT {columns} FROM entries JOIN folders ON id = folder")
    while (rows := entries.fetchmany(BATCH)) and pause():
        with store.writing():
            for parent, name, born, died, mode, size, digest, gap in rows:
                path, entry = parent + b"/" + name, Entry(mode, size, digests.get(digest, digest), gap)
                earlier = zlib.crc32(b"%b\0%d %d %b %d" % (path, mode, size, digest, gap))
                difference = checksum_of(history.workspace, os.fsdecode(path), entry) - earlier
                adjustments[born] += difference
                if died is not None:
                    adjustments[died] -= difference
                life = born + shift, died + shift if died is not None else None if is_first else end
                # With no stamp, the next scan reads the file again, and so learns its layout.
                history.entries.insert([(history.entries.folder_id(os.fsdecode(parent)), name, *life, *entry, 0)])

    def moved(version: int, checksum: int) -> tuple[int, int]:
        return version + shift, checksum + sum(amount for since, amount in adjustments.items() if since <= version)

    checkpoints = [
        (timeline.id, *row[1:5], stored(json.loads(row[5])), *row[6:10], *moved(*row[10:12]), row[12])
        for row in old.execute("SELECT * FROM checkpoints ORDER BY number DESC")
    ]
    starts = [(timeline.id, row[1], stored(json.loads(row[2])), *row[3:]) for row in old.execute("SELECT * FROM runs")]
    with store.writing():
        first = "(SELECT coalesce(min(number), 0) - 1 FROM checkpoints)"
        store.run_many(f"INSERT INTO checkpoints VALUES ({first}{', ?' * 13})", checkpoints)
        store.run_many("INSERT OR IGNORE INTO starts VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, 0)", starts)
        if is_first:
            timeline.set_fact("state", moved(*facts["state"]))
            timeline.set_fact("limits", facts.get("limits", ()))
        migrated = timeline.all()[: len(checkpoints)]
        # Version 1 knew no authors. It took all changes as a run's, except those after its baseline.
        last = State(*moved(*facts.get("baseline") or facts["state"]))
        for checkpoint, state in zip(migrated, [*(each.state for each in migrated[1:]), last], strict=True):
            changes = history.entries.changes(checkpoint.state, state) if state > checkpoint.state else []
            author, edited = Author(checkpoint.session, is_certain=False), set(facts.get("edited", ()))
            history.edits.add([(change, author) for change in changes if change.path not in edited], checkpoint)
        if is_first and not facts.get("baseline"):
            timeline.set_fact("unheard", migrated[-1].session)


def _copy_content(old: sqlite3.Connection, batch: Batch, digest: bytes, folder: str) -> bytes:
    """Returns the new digest. A damaged content keeps its old one, and a rewind names it as missing."""

    def chunk(digest: bytes) -> tuple[int, bytes]:
        for encoding, data in old.execute("SELECT encoding, data FROM chunks WHERE digest = ?", (digest,)):
            if (content := unpacked(encoding, data)) is not None:
                encoding, data = 0, content
            if encoding in range(4) and new_hash(data, encoding).digest() == digest:
                return encoding, data
        raise LookupError

    with suppress(LookupError, FileNotFoundError):
        encoding, data = chunk(digest)
        if encoding == LINKED:
            with closing_descriptor(os.open(f"{folder}/links", os.O_PATH)) as links:
                return batch.add_link(links, digest.hex(), data)
        if encoding != _LIST:
            return batch.add_bytes(data)
        with tempfile.TemporaryFile(dir=store_folder()) as file:
            file.writelines(chunk(data[at : at + DIGEST_BYTES])[1] for at in range(0, len(data), DIGEST_BYTES))
            file.flush()
            return batch.add_file(file.fileno())[0]
    return digest


def _copy_run(old: sqlite3.Connection, steps: Steps, session: str, ended: float) -> None:
    """Its steps get ids below all others, so that it counts as the earliest run."""
    store = steps.store
    if store.number("SELECT 1 FROM steps WHERE session = ? AND id < 0", session):
        return
    store.run("INSERT OR IGNORE INTO runs VALUES (?, ?, 0, NULL, NULL)", session, ended)
    steps.contents.release(session, [*steps.contents.holds(session) - {step.copy for step in steps.of(session)}])
    rows = []
    with steps.contents.adding(session, tagged=True) as batch:
        for _, *row, copy in old.execute("SELECT * FROM steps WHERE session = ? ORDER BY id DESC", (session,)):
            rows.append((*row, copy and _copy_file(batch, undo_folder(session, copy), FileState(*json.loads(row[6])))))
    first = "(SELECT min(coalesce(min(id), 0), 0) - 1 FROM steps)"
    store.run_many(f"INSERT INTO steps VALUES ({first}{', ?' * 9}, NULL)", rows)


def _copy_file(batch: Batch, path: str, before: FileState) -> bytes | None:
    if (copy := file_state(os.path.realpath(path))) is None:
        return _DROPPED
    with open(path, "rb") as file:
        is_intact = (copy.size, copy.content) == (before.size, before.content)
        return batch.add_file(file.fileno())[0] if is_intact else None


@contextmanager
def _opened(path: str, whole: str) -> Iterator[sqlite3.Connection]:
    """Opens an old database that nobody else has open. If it is damaged, `whole` is set aside."""
    try:
        with closing(sqlite3.connect(path, timeout=0.2, isolation_level=None)) as old:
            old.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            yield old
    except (OSError, sqlite3.Error, ValueError, TypeError, KeyError) as error:
        code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
        if isinstance(error, OSError) or not code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            text = tr(
                "{path}, from an earlier guardfs, cannot be read yet: {cause}. End its runs, or free some disk space.",
                path=path,
                cause=error,
            )
            raise StorageError(text) from error
        os.rename(whole, aside := f"{whole}-damaged-{os.stat(path).st_ino}")
        text = tr("The history was damaged, so it was set aside as {folder}, and a new one begins.", folder=aside)
        raise StorageError(text) from error


def _facts(old: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in old.execute("SELECT * FROM facts WHERE name != 'workspace'")}


def _remove(*paths: str) -> None:
    """Removes old files, once the new ones would survive a power cut."""
    with suppress(FileNotFoundError), closing_descriptor(os.open(store_folder(), os.O_RDONLY)) as folder:
        checked(libc.syncfs(folder))
    for path in paths:
        with suppress(FileNotFoundError):
            os.unlink(path)
