"""Notices when the host writes a file that an approved program holds open. Undo must then leave that file alone."""

import os
import stat

from guardfs.history.changes.files import FileState

_SHARED = (-1, -1)


class OwnWrites:
    """Remembers each file's size and time as the overlay last left them, by inode."""

    def __init__(self) -> None:
        self._left: dict[int, tuple[int, int]] = {}

    def before(self, found: os.stat_result, is_first: bool = False) -> None:
        if stat.S_ISREG(found.st_mode):
            is_own = is_first or self._is_as_left(found.st_ino, found.st_size, found.st_mtime_ns)
            self._left[found.st_ino] = (found.st_size, found.st_mtime_ns) if is_own else _SHARED

    def after(self, found: os.stat_result) -> None:
        if self._left.get(found.st_ino, _SHARED) != _SHARED:
            self._left[found.st_ino] = found.st_size, found.st_mtime_ns

    def disown(self, inode: int) -> None:
        self._left[inode] = _SHARED

    def is_own(self, found: os.stat_result) -> bool:
        """Whether the file holds nothing that the host has put there."""
        is_known = found.st_ino in self._left and self._is_as_left(found.st_ino, found.st_size, found.st_mtime_ns)
        return is_known or not found.st_size or not stat.S_ISREG(found.st_mode)

    def has_other_writer(self, now: FileState, is_last: bool) -> bool:
        is_own = now.inode not in self._left or self._is_as_left(now.inode, now.size, now.modified)
        if is_last:
            self._left.pop(now.inode, None)
        return not is_own

    def _is_as_left(self, inode: int, size: int, modified: int) -> bool:
        """Whether the file is as the run left it. An empty one counts, because `O_TRUNC` may just have emptied it."""
        left = self._left.get(inode)
        return left != _SHARED and (size == 0 or left in (None, (size, modified)))
