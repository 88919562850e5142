"""Whether any approver can reach a person now.

An approver attaches to a new guard a moment after that guard starts, too late for its first question.
So each approver also holds a shared lock on one file, which the kernel drops when the approver dies.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from guardfs.base import places

_FLOCK = struct.Struct("hhqqi4x")


def _path() -> str:
    return os.path.join(places.runtime_dir(), "approvers.lock")


@contextmanager
def attending() -> Iterator[None]:
    """Count as an approver for as long as the block runs."""
    places.make_private(places.runtime_dir())
    lock = os.open(_path(), os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        yield
    finally:
        os.close(lock)


def someone_attends() -> bool:
    try:
        with open(_path(), "rb") as lock:
            holder = fcntl.fcntl(lock, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except OSError:
        return False
    return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)
