"""Watches any number of folders with one inotify instance."""

import errno
import os

from guardfs.base import kernel

# Nobody but this kernel changes these, so inotify hears all.
LOCAL_FILESYSTEMS = ("bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")
_CONTENT = kernel.IN_MODIFY | kernel.IN_CLOSE_WRITE | kernel.IN_ATTRIB
_NAMES = kernel.IN_CREATE | kernel.IN_DELETE | kernel.IN_MOVED_FROM | kernel.IN_MOVED_TO
_NEW_FOLDER = kernel.IN_CREATE | kernel.IN_ISDIR
_MASK = _CONTENT | _NAMES | kernel.IN_ONLYDIR | kernel.IN_DONT_FOLLOW | kernel.IN_EXCL_UNLINK


class Notifier:
    """Reports the names that change in the watched folders. Raises `OSError` if no inotify instance is left."""

    def __init__(self) -> None:
        self._descriptor = kernel.inotify_on([], 0)
        self.ran_out = False
        self.saw_new_folder = False
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def watch(self, folder: str, opened: int | None = None) -> bool:
        """False if it cannot. Pass the folder's descriptor as `opened`, so that no swapped-in link is followed."""
        try:
            watch = kernel.inotify_add(
                self._descriptor, folder if opened is None else f"/proc/self/fd/{opened}/.", _MASK
            )
        except OSError as error:
            self.ran_out |= error.errno in (errno.ENOSPC, errno.ENOMEM)
            return False
        earlier = self._watches.get(folder, watch)
        if earlier != watch and self._folders.get(earlier) == folder:  # that folder has been moved away
            kernel.inotify_remove(self._descriptor, earlier)
        self._folders[watch], self._watches[folder] = folder, watch
        return True

    def has_events(self) -> bool:
        return kernel.is_readable(self._descriptor)

    def read(self) -> set[tuple[str, str]] | None:
        """The folders and names in which something happened, or None if the kernel dropped events."""
        touched, overflowed = set(), False
        for watch, mask, name in kernel.inotify_events(self._descriptor):
            overflowed |= bool(mask & kernel.IN_Q_OVERFLOW)
            self.saw_new_folder |= mask & _NEW_FOLDER == _NEW_FOLDER
            if mask & kernel.IN_IGNORED:
                folder = self._folders.pop(watch, "")
                if self._watches.get(folder) == watch:
                    del self._watches[folder]
            elif name and watch in self._folders:
                touched.add((self._folders[watch], name))
        return None if overflowed else {(folder, os.fsdecode(name)) for folder, name in touched}
