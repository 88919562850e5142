"""Keeps a write in a native folder from reaching a file outside through a hard link, such as a package store's."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from stat import S_IMODE

from guardfs.base.long_paths import status
from guardfs.base.nofollow import attributes_in, closing_descriptor, copy_content, opened_file, opened_parent
from guardfs.base.paths import outermost

_MAX_REMEMBERED = 200_000
_QUICK_SECONDS = 0.05  # such a search is never skipped: without it, a moved link counts as lying outside
_REST_FACTOR = 20  # slower searches take at most a twentieth of the time


class HardLinks:
    """Knows the names of files that have several in the writable folders."""

    def __init__(self) -> None:
        self._names: dict[int, set[str]] = {}
        self._lock = threading.Lock()
        self._resting_until = 0.0

    def note(self, inode: int, *names: str) -> None:
        """A call is giving the file one of these names. That spares a search."""
        if len(self._names) > _MAX_REMEMBERED:
            self._names = {}
        self._names[inode] = self._names.get(inode, set()).union(names)

    def other_names(self, path: str, found: os.stat_result, folders: Sequence[str]) -> list[str]:
        """The file's other names in these folders. It may search them all, so keep it off the listener's thread."""
        if len(names := self._known(path, found)) < found.st_nlink - 1:
            with self._lock:
                if time.monotonic() >= self._resting_until:
                    began = time.thread_time()
                    self._search(folders)
                    if (spent := time.thread_time() - began) > _QUICK_SECONDS:
                        self._resting_until = time.monotonic() + _REST_FACTOR * spent
            names = self._known(path, found)
        return names

    def _known(self, path: str, found: os.stat_result) -> list[str]:
        names = self._names.get(found.st_ino, set()) - {path}
        return sorted(name for name in names if (now := status(name)) and os.path.samestat(now, found))

    def _search(self, folders: Sequence[str]) -> None:
        first: dict[int, str] = {}
        waiting = outermost(folders)
        while waiting:
            with suppress(OSError), os.scandir(waiting.pop()) as listing:
                for entry in listing:
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif (earlier := first.setdefault(entry.inode(), entry.path)) != entry.path:
                        self.note(entry.inode(), earlier, entry.path)


def give_own_inode(path: str) -> None:
    """Replaces a file with a copy that has its content, mode, times and attributes."""
    draft = f".guardfs-{os.urandom(6).hex()}"
    with opened_parent(path) as (folder, name), opened_file(folder, name) as source:
        found = os.fstat(source)
        try:
            with closing_descriptor(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)) as copy:
                copy_content(source, copy)
                for key, value in attributes_in(folder, name).items():
                    os.setxattr(copy, key, bytes.fromhex(value))
                os.fchmod(copy, S_IMODE(found.st_mode))
                os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
                os.fsync(copy)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
