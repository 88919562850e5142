"""Reads files that the agent may have written, with limits and without blocking."""

import fcntl
import os
import stat
from contextlib import suppress
from itertools import islice

from guardfs.base import own_mount

MAX_NAMES = 512
_SIGURG = 23


def read_regular_file(path: str, limit: int) -> bytes:
    """Up to `limit` + 1 bytes. The agent may have put a FIFO there, which must not stall the guard."""
    if own_mount.leads_into_it(path):
        raise OSError(0, "A link into the guard's own mount")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(0, "Not a regular file")
        return file.read(limit + 1)


def is_open_for_writing(path: str) -> bool:
    """Whether any process has a regular file open for writing, in which case the kernel refuses a read lease.

    False where it cannot tell: for another user's file, or on a file system that has no leases.
    """
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, _SIGURG)  # which is ignored. A broken lease would send SIGIO.
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
    return False


class Files:
    """The host's files. A subclass can show them as a sandbox sees them."""

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def names_in(self, folder: str) -> list[str]:
        """Up to `MAX_NAMES` of them."""
        try:
            with os.scandir(folder) as entries:
                return sorted(entry.name for entry in islice(entries, MAX_NAMES))
        except (OSError, ValueError):
            return []

    def data(self, path: str, limit: int) -> bytes | None:
        """A whole file. None where it cannot be read, or is longer than `limit`."""
        try:
            content = read_regular_file(path, limit)
        except (OSError, ValueError):
            return None
        return content if len(content) <= limit else None

    def nearest(self, name: str, folder: str) -> str | None:
        """The first folder from here upwards that holds `name`."""
        while not self.exists(os.path.join(folder, name)):
            if folder == os.path.dirname(folder):
                return None
            folder = os.path.dirname(folder)
        return folder


HOST = Files()
