"""Copies the files that a scan found changed into the store, as far as the limits allow."""

import io
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from guardfs.history.checkpoints.entries import Entries, FolderUpdate
from guardfs.history.checkpoints.folders import READING, closing_descriptor, open_folder, set_mode, stamp_of
from guardfs.history.checkpoints.model import MEGABYTE, Entry, Gap, Limits, Progress
from guardfs.history.checkpoints.scanner import is_settled
from guardfs.history.contents import Contents
from guardfs.history.git_objects import is_object_file

_FILLED = 0.8  # of the size limit. The rest is for later changes.
_ONE_STEP = 0.1  # of the size limit: what a checkpoint may add to a full store, which is thinned afterwards
_ALWAYS_FITS = 64 << 10


class Copier:
    """With `unlock`, a file that its owner may not read is opened up for the moment of opening it."""

    def __init__(self, entries: Entries, contents: Contents, limits: Limits, unlock: bool = False) -> None:
        self._entries, self._contents, self._limits, self._unlock = entries, contents, limits, unlock
        self._no_room: set[str] = set()

    def copy(self, updates: Sequence[FolderUpdate], progress: Progress | None = None) -> None:
        """Moves each update's `unread` names into its `found`."""
        done, total = 0, sum(len(update.unread) for update in updates)
        if total:
            self._no_room = self._without_room(updates)
        for update in (update for update in updates if update.unread):
            try:
                folder = open_folder(update.path)
            except OSError:  # it has just gone, which the next scan will find
                update.fingerprint = None
                continue
            with closing_descriptor(folder):
                for name in update.unread:
                    update.found[name] = self._entry(folder, name, f"{update.path}/{name}")
                    if progress:
                        progress(done := done + 1, total)
            if not all(update.found[name][1] for name in update.unread):
                update.fingerprint = None

    def _without_room(self, updates: Sequence[FolderUpdate]) -> set[str]:
        """Small files go first. Git's objects go last, since a hard link can stand in for their copy."""
        limit, largest = self._limits.max_megabytes * MEGABYTE, self._limits.max_file_megabytes * MEGABYTE
        sizes = [size for update in updates for size in update.unread.values()]
        room = _FILLED * limit - self._contents.used_bytes()
        if sum(sizes) <= max(room, _ALWAYS_FITS) and max(sizes) <= largest:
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
        except OSError:
            return _without_copy(status, Gap.UNREADABLE), 0
        return entry, stamp_of(status) if is_settled(status, now) else 0

    def _stored(self, folder: int, name: str, path: str, status: os.stat_result) -> Entry | None:
        mode = status.st_mode
        if stat.S_ISLNK(mode):
            target = os.readlink(os.fsencode(name), dir_fd=folder)
            digest, size = self._contents.add(io.BytesIO(target).read, len(target))
            return Entry(mode, size, digest)
        if not stat.S_ISREG(mode):
            return Entry(mode) if stat.S_ISFIFO(mode) else None  # a socket is nothing without its server
        if path in self._no_room:
            if is_object_file(path):
                with suppress(OSError):  # the store is on another file system
                    return Entry(mode, status.st_size, self._contents.link(folder, name, path, status.st_size))
            return _without_copy(status, Gap.TOO_BIG)
        descriptor = self._open(folder, name, mode)
        try:
            digest, size = self._contents.add(partial(os.read, descriptor), status.st_size, ".git/objects/" not in path)
        finally:
            os.close(descriptor)
        return Entry(mode, size, digest)

    def _open(self, folder: int, name: str, mode: int) -> int:
        if not self._unlock or mode & stat.S_IRUSR:
            return os.open(name, READING, dir_fd=folder)
        set_mode(folder, name, mode | stat.S_IRUSR)
        try:
            return os.open(name, READING, dir_fd=folder)
        finally:
            set_mode(folder, name, mode)


def _without_copy(status: os.stat_result, gap: Gap) -> Entry:
    """The time stands in for the digest, so that a change to the file still shows."""
    return Entry(status.st_mode, status.st_size, b"%d" % status.st_mtime_ns, gap)
