"""Copies the files that a scan found changed into the store, as far as the limits allow."""

import errno
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base.nofollow import opened_file, opened_folder, set_mode
from guardfs.git.objects import is_object_file
from guardfs.history.checkpoints.entries import Entries, FolderUpdate
from guardfs.history.checkpoints.model import MEGABYTE, Entry, Gap, Limits, Progress
from guardfs.history.checkpoints.scanner import is_settled, stamp_of
from guardfs.history.contents import Batch

_FILLED = 0.8  # of the size limit. The rest is for later changes.
_ONE_STEP = 0.3  # of the size limit: what a checkpoint may add to a full store, which is thinned afterwards
_ALWAYS_FITS = 64 << 10


class Copier:
    """With `unlock`, a file that its owner may not read is opened up while it is copied."""

    def __init__(self, entries: Entries, batch: Batch, limits: Limits, unlock: bool = False) -> None:
        self._entries, self._batch, self._limits, self._unlock = entries, batch, limits, unlock
        self._no_room: set[str] = set()

    def copy(self, updates: Sequence[FolderUpdate], used_bytes: int, progress: Progress | None = None) -> None:
        """Moves each update's `unread` names into its `found`."""
        done, total = 0, sum(len(update.unread) for update in updates)
        self._no_room = self._without_room(updates, used_bytes)
        for update in (update for update in updates if update.unread):
            # If the folder has just gone, the next scan will find that.
            with suppress(OSError), opened_folder(update.path) as folder:
                for name in update.unread:
                    update.found[name] = self._entry(folder, name, f"{update.path}/{name}")
                    if progress:
                        progress(done := done + 1, total)
            if not all(name in update.found and update.found[name][1] for name in update.unread):
                update.fingerprint = None

    def _without_room(self, updates: Sequence[FolderUpdate], used_bytes: int) -> set[str]:
        """Small files go first. Git's objects go last, since a hard link can stand in for their copy."""
        limit, largest = self._limits.max_megabytes * MEGABYTE, self._limits.max_file_megabytes * MEGABYTE
        sizes = [size for update in updates for size in update.unread.values()]
        room = _FILLED * limit - used_bytes
        if sum(sizes) <= max(room, _ALWAYS_FITS) and max(sizes, default=0) <= largest:
            return set()
        files = []
        for update in updates:
            for name, size in update.unread.items():
                old = update.recorded[name][0] if name in update.recorded else None
                is_covered = old is not None and not old.gap and size <= old.size + _ALWAYS_FITS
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

    def _entry(self, folder: int, name: str, path: str) -> tuple[Entry | None, int]:
        """What is there, and its stamp. A stamp of zero makes the next scan read it again."""
        now = time.time_ns()
        try:
            status = os.lstat(name, dir_fd=folder)
        except OSError:
            return None, 0
        try:
            entry = self._stored(folder, name, path, status)
        except FileNotFoundError:
            return None, 0
        except OSError as error:
            is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            return _without_copy(status, Gap.TOO_BIG if is_disk_full else Gap.UNREADABLE), 0
        return entry, stamp_of(status) if is_settled(status, now) else 0

    def _stored(self, folder: int, name: str, path: str, status: os.stat_result) -> Entry | None:
        mode = status.st_mode
        if stat.S_ISLNK(mode):
            target = os.readlink(os.fsencode(name), dir_fd=folder)
            return Entry(mode, len(target), self._batch.add_bytes(target))
        if not stat.S_ISREG(mode):
            return Entry(mode) if stat.S_ISFIFO(mode) else None  # a socket is nothing without its server
        if path in self._no_room:
            if is_object_file(path):
                with suppress(OSError):  # the store is on another file system
                    label = os.fsencode(f"{status.st_size} {'/'.join(path.split('/')[-2:])}")
                    return Entry(mode, status.st_size, self._batch.add_link(folder, name, label))
            return _without_copy(status, Gap.TOO_BIG)
        if is_closed := self._unlock and not mode & stat.S_IRUSR:
            set_mode(folder, name, mode | stat.S_IRUSR)
        try:
            with opened_file(folder, name) as file:
                digest, size = self._batch.add_file(file, compress=".git/objects/" not in path)
        finally:
            if is_closed:
                set_mode(folder, name, mode)
        return Entry(mode, size, digest)


def _without_copy(status: os.stat_result, gap: Gap) -> Entry:
    """Describes a file that was not copied. Its modification time replaces the digest, so changes are still noticed."""
    return Entry(status.st_mode, status.st_size, b"%d" % status.st_mtime_ns, gap)
