"""Keeps the history from filling its disk, and sets a little room aside so that a rewind can start on a full one."""

import errno
import os
from contextlib import suppress

from guardfs.base.nofollow import closing_descriptor
from guardfs.history.store import store_folder

FULL = (errno.ENOSPC, errno.EDQUOT)
_SPARE_BYTES = 64 << 20  # left to other programs. On a small disk it is a quarter of the disk.
_RESERVE_BYTES = 1 << 20
_WAL_BYTES = 8 << 20  # SQLite's write-ahead log holds up to this much a second time


def room_for_copies(is_urgent: bool = False) -> int:
    """How many bytes of content the store may still take. What is about to be lost may use the spare room too."""
    disk = os.statvfs(store_folder())
    if not disk.f_blocks:  # the file system does not say
        return 1 << 62
    spare = _RESERVE_BYTES // 4 if is_urgent else min(_SPARE_BYTES, disk.f_blocks * disk.f_frsize // 4)
    free = max(0, disk.f_bavail * disk.f_frsize - spare)
    return max(free - _WAL_BYTES, free // 2)


def keep_reserve() -> None:
    with suppress(OSError):
        if not os.path.exists(path := store_folder("reserve")) and room_for_copies() > _RESERVE_BYTES:
            with closing_descriptor(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)) as reserve:
                os.posix_fallocate(reserve, 0, _RESERVE_BYTES)


def use_reserve_if_full() -> None:
    """SQLite needs room even to read. The next run that finds room sets the reserve aside again."""
    with suppress(OSError):
        if room_for_copies(is_urgent=True) < _RESERVE_BYTES:
            os.unlink(store_folder("reserve"))
