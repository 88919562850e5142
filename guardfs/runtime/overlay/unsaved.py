"""Keeps the content of staged files where it outlives the guard.

A staged file has no name on the host, yet its program believes it written and may have removed the original. So from
its creation it also has a name in the state folder: `unsaved/ID/NAME`. The link `unsaved/ID.origin` holds its path
until the person has been told. Both go when the file lands or is removed.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from guardfs.base import places
from guardfs.core.overlay.inodes import proc_path
from guardfs.core.process.procfs import Identity, identify, is_alive

KEPT_DAYS = 14
_ORIGIN = ".origin"
_serial = count(1)


class Unsaved:
    """The second name of the staged file `fd`. On another file system it is a copy, which `mirror` keeps up to date."""

    def __init__(self, fd: int, origin: str) -> None:
        own = identify(os.getpid())
        assert own is not None
        self._folder = os.path.join(_unsaved_folder(), f"{own.identity.pid}-{own.identity.start_ticks}-{next(_serial)}")
        self.path = os.path.join(places.make_private(self._folder), os.path.basename(origin))
        self._fd, self._is_copy = fd, False
        os.symlink(origin[-1000:], self._folder + _ORIGIN)
        try:
            os.link(proc_path(fd), self.path, src_dir_fd=fd, follow_symlinks=True)
        except OSError:
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
            self._is_copy = True

    def mirror(self, offset: int, data: bytes) -> None:
        """Call this after each write to the staged file, and with no data after each change of its size."""
        if self._is_copy:
            with open(self.path, "r+b") as copy:
                copy.seek(offset)
                copy.write(data)
                copy.truncate(os.fstat(self._fd).st_size)

    def discard(self) -> None:
        import shutil

        shutil.rmtree(self._folder, ignore_errors=True)
        self.leave()

    def leave(self) -> None:
        """Keep the content, and do not mention it at the next start."""
        with suppress(OSError):
            os.unlink(self._folder + _ORIGIN)


def left_by_ended_guards() -> Iterator[tuple[str, str]]:
    """The origin and the kept path of each staged file whose guard died, once. It also removes what is too old."""
    oldest = time.time() - KEPT_DAYS * 86400
    with suppress(OSError):
        for entry in list(os.scandir(_unsaved_folder())):
            with suppress(OSError, ValueError):
                if entry.name.endswith(_ORIGIN):
                    pid, start_ticks, _ = entry.name.split("-")
                    if not is_alive(Identity(int(pid), int(start_ticks))):
                        origin = os.readlink(entry)
                        kept = os.path.join(entry.path.removesuffix(_ORIGIN), os.path.basename(origin))
                        os.unlink(entry)
                        os.utime(os.path.dirname(kept))  # its retention period starts when the user is told
                        if os.stat(kept).st_size:
                            yield origin, kept
                elif os.stat(entry).st_mtime < oldest and not os.path.lexists(entry.path + _ORIGIN):
                    import shutil

                    shutil.rmtree(entry)


def _unsaved_folder() -> str:
    return os.path.join(places.state_dir(), "unsaved")
