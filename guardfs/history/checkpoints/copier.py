"""Copies the files that a scan found changed into the store, as far as the limits allow.

A file that is too big, unreadable or over 200 folders deep gets no copy, and `guardfs checkpoints` names it.
"""

import errno
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

from guardfs.base.nofollow import has_holes, opened_file, opened_folder, set_mode
from guardfs.git.objects import is_object_file
from guardfs.history import disk_room
from guardfs.history.checkpoints import databases
from guardfs.history.checkpoints.entries import Entries, FolderUpdate, Layout
from guardfs.history.checkpoints.model import ALWAYS_FITS, MEGABYTE, Entry, Gap, Limits, Progress
from guardfs.history.checkpoints.scanner import is_settled, stamp_of, statuses_in
from guardfs.history.contents import Batch

_FILLED = 0.8  # of the size limit. The rest is for later changes.
_ONE_STEP = 0.3  # of the size limit: what a checkpoint may add to a full store, by evicting older ones
_LARGE_BYTES = 256 << 10
_IN_USE_NANOSECONDS = 10**9


class Copier:
    """With `unlock`, a file that its owner may not read is opened up while it is copied."""

    def __init__(self, entries: Entries, batch: Batch, limits: Limits, unlock: bool = False) -> None:
        self._entries, self._batch, self._limits, self._unlock = entries, batch, limits, unlock
        self._too_big: set[str] = set()
        self._databases: set[str] = set()
        self._output: set[str] = set()

    def copy(self, updates: Sequence[FolderUpdate], used_bytes: int, progress: Progress | None = None) -> None:
        """Moves each update's `unread` names into its `found`. Small files go first, in case the room runs out."""
        updates = [update for update in updates if update.unread]
        done, total = 0, sum(len(update.unread) for update in updates)
        for update in (update for update in updates if update.is_output):
            listed = update.unread.keys() - {name for name, (entry, _) in update.recorded.items() if not entry.gap}
            self._output |= {f"{update.path}/{name}" for name in listed}
            update.unread |= dict.fromkeys(listed, 0)
        self._too_big = self._without_room(updates, used_bytes)
        for are_large, update in product((False, True), updates):
            if names := [name for name, size in update.unread.items() if (size > _LARGE_BYTES) == are_large]:
                # If the folder has just gone, the next scan will find that.
                with suppress(OSError), opened_folder(update.path) as folder:
                    for name in names:
                        update.found[name] = self._entry(folder, name, update)
                        if progress:
                            progress(done := done + 1, total)
        for update in updates:
            names = [*filter(databases.is_journal, update.found)]
            names += [name for name in update.unread if f"{update.path}/{name}" in self._databases]
            for family in set(map(databases.family, names)):
                with suppress(OSError), opened_folder(update.path) as folder:
                    self._align_database(folder, family, update)
            if not all(name in update.found and update.found[name][1] for name in update.unread):
                update.fingerprint = None

    def _align_database(self, folder: int, family: Sequence[str], update: FolderUpdate) -> None:
        """Copies a database and its journals again, unless all still are as they were when they were copied."""
        update.recorded |= self._entries.listing(update.path, family)
        known = {name: update.found.get(name) or update.recorded.get(name) or (None, 0) for name in family}
        entries = [entry for entry, _ in known.values() if entry]
        if not any(entry.gap == Gap.BUSY for entry in entries) and not known[family[0]][0]:
            return
        if not all(entry.is_file and entry.gap in (Gap.NONE, Gap.BUSY) for entry in entries):
            return
        statuses = statuses_in(folder, family)
        stamps = {name: 0 if entry.gap else stamp for name, (entry, stamp) in known.items() if entry}
        if stamps == {name: stamp_of(status) for name, status in statuses.items()}:
            return
        update.fingerprint, gap, found = None, Gap.BUSY, {}
        try:
            if sum(status.st_size for status in statuses.values()) > disk_room.room_for_copies(self._unlock):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            with databases.copies_of_one_moment(folder, family[0]) as copies:
                for name, copy in (copies or {}).items():
                    if copy.status:
                        digest, size = self._batch.add_file(copy.file, earlier=_earlier(update, name))
                        found[name] = Entry(copy.status.st_mode, size, digest)
                gap = Gap.NONE if copies else gap
        except OSError as error:
            gap = _gap_for(error)
        if gap:
            found = {name: _without_copy(status, gap) for name, status in statuses.items()}
        update.found |= {name: (found.get(name), 0) for name in family}

    def _without_room(self, updates: Sequence[FolderUpdate], used_bytes: int) -> set[str]:
        """Small files go first. Git's objects go last, since a hard link can stand in for their copy."""
        limit, largest = self._limits.max_megabytes * MEGABYTE, self._limits.max_file_megabytes * MEGABYTE
        sizes = [size for update in updates for size in update.unread.values()]
        room = _FILLED * limit - used_bytes
        if sum(sizes) <= max(room, ALWAYS_FITS) and max(sizes, default=0) <= largest:
            return set()
        files = []
        for update in updates:
            for name, size in update.unread.items():
                old = update.recorded[name][0] if name in update.recorded else None
                is_covered = old is not None and old.gap in (Gap.NONE, Gap.BUSY) and size <= old.size + ALWAYS_FITS
                path = f"{update.path}/{name}"
                files.append((is_object_file(path), not is_covered, size, path))
        room = max(room, min(_ONE_STEP * limit, _FILLED * limit - self._entries.covered_bytes()))
        left_out = set()
        for is_object, is_new, size, path in sorted(files):
            if is_new and (size > room or (size > largest and not is_object)):
                left_out.add(path)
            elif is_new:
                room -= size
        return left_out

    def _entry(self, folder: int, name: str, update: FolderUpdate) -> tuple[Entry | None, int]:
        """What is there, and its stamp. A stamp of zero makes the next scan read it again."""
        now = time.time_ns()
        try:
            status = os.lstat(name, dir_fd=folder)
        except OSError:
            return None, 0
        try:
            entry = self._stored(folder, name, update, status)
        except FileNotFoundError:
            return None, 0
        except OSError as error:
            if (entry := _without_copy(status, _gap_for(error))).gap != Gap.NO_ROOM:  # that waits for the next run
                return entry, 0
        if entry and entry.is_file and (status.st_nlink > 1 or has_holes(status)):
            link_group = hash((status.st_dev, status.st_ino)) if status.st_nlink > 1 else 0
            update.layouts[name] = Layout(link_group, has_holes(status))
        return entry, stamp_of(status) if is_settled(status, now) else 0

    def _stored(self, folder: int, name: str, update: FolderUpdate, status: os.stat_result) -> Entry | None:
        mode, path = status.st_mode, f"{update.path}/{name}"
        if stat.S_ISLNK(mode):
            target = os.readlink(os.fsencode(name), dir_fd=folder)
            return Entry(mode, len(target), self._batch.add_bytes(target))
        if not stat.S_ISREG(mode):
            return Entry(mode) if stat.S_ISFIFO(mode) else None  # a socket is nothing without its server
        if path in self._output:
            return _without_copy(status, Gap.OUTPUT)
        if path in self._too_big:
            return self._linked(folder, name, path, status) or _without_copy(status, Gap.TOO_BIG)
        if is_closed := self._unlock and not mode & stat.S_IRUSR:
            set_mode(folder, name, mode | stat.S_IRUSR)
        try:
            with opened_file(folder, name) as file:
                is_large = status.st_size > _LARGE_BYTES
                if (is_large or status.st_size % 512 == 0) and databases.is_database_or_wal(file):
                    self._databases.add(path)
                    if is_large and time.time_ns() - status.st_ctime_ns < _IN_USE_NANOSECONDS:
                        return _without_copy(status, Gap.BUSY)  # a copy would be torn, so `_align_database` makes it
                digest, size = self._batch.add_file(file, ".git/objects/" not in path, _earlier(update, name))
        except OSError as error:
            if error.errno in disk_room.FULL and (linked := self._linked(folder, name, path, status)):
                return linked
            raise
        finally:
            if is_closed:
                set_mode(folder, name, mode)
        return Entry(mode, size, digest)

    def _linked(self, folder: int, name: str, path: str, status: os.stat_result) -> Entry | None:
        """Keeps a git object as a hard link."""
        if is_object_file(path):
            with suppress(OSError):  # the store is on another file system
                label = os.fsencode(f"{status.st_size} {'/'.join(path.split('/')[-2:])}")
                return Entry(status.st_mode, status.st_size, self._batch.add_link(folder, name, label))
        return None


def _earlier(update: FolderUpdate, name: str) -> bytes:
    """The digest of the version that is recorded, if there is a copy of one."""
    entry = update.recorded[name][0] if name in update.recorded else None
    return entry.digest if entry and entry.is_file and not entry.gap else b""


def _gap_for(error: OSError) -> Gap:
    return Gap.NO_ROOM if error.errno in disk_room.FULL else Gap.UNREADABLE


def _without_copy(status: os.stat_result, gap: Gap) -> Entry:
    """Describes a file that was not copied. Its modification time replaces the digest, so changes are still noticed."""
    return Entry(status.st_mode, status.st_size, b"%d" % status.st_mtime_ns, gap)
