"""Keeps the host's programs that use locks out of a file while the sandbox has it open to write.

pyfuse3 passes on no locks, so the sandbox's own bind only the sandbox. Passing them on would not be enough either:
SQLite's write-ahead log relies on a shared mapping, and the overlay's pages are not the host's. So the two sides take
turns. The guard holds both kinds of lock on the real file, from the first such open to the last close.

If the host has a lock, the sandbox's open waits for `WAIT_SECONDS` and then fails with `EBUSY`. A file that the sandbox
only reads is not locked on the host, except by the `flock` command. Two guards may append to one file at once.
"""

import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.core.overlay.inodes import Node, NodeTable
from guardfs.core.process.procfs import is_interrupted
from guardfs.core.process.tree import ProcessTree

WAIT_SECONDS = 10
_POLL_SECONDS = 0.005
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # conda's Python lacks these names
_FLOCK_STRUCT = struct.Struct("hhqqi4x")
_GUARDS_LENGTH = 1 << 62  # covers any file, and lets one guard recognise another's lock


@dataclass(slots=True)
class _Holding:
    """The host's locks that are held for one of the sandbox's files."""

    users: set[int] = field(default_factory=set)  # the descriptors of the open handles that rely on the locks
    flock: int | None = None  # the descriptors that own the two locks. Their handles may have been closed
    record: int | None = None


class HostLocks:
    """A lock belongs to a handle's own descriptor, so most files need no other.

    Pass `processes` only if it hears of each exec.
    """

    def __init__(
        self, nodes: NodeTable, report_fault: Callable[[str], None], processes: ProcessTree | None = None
    ) -> None:
        self._nodes, self._report_fault, self._processes = nodes, report_fault, processes
        self._holdings: dict[Node, _Holding] = {}
        self._refused_at: dict[int, float] = {}  # by thread

    def locks_readers(self, tid: int) -> bool:
        """Whether the thread is flock(1), which opens the file that it locks read-only."""
        if self._processes and not self._processes.may_run(tid, "flock"):
            return False
        try:
            fd = os.open(f"/proc/{tid}/comm", os.O_RDONLY)
            try:
                return os.read(fd, 16) == b"flock\n"
            finally:
                os.close(fd)
        except OSError:
            return False

    def take(self, node: Node, fd: int, flags: int) -> bool:
        """Locks the file for this descriptor's handle. False if a program outside has a lock on it."""
        held = self._holdings.get(node) or _Holding()
        needs_flock = held.flock is None
        needs_record = held.record is None and flags & os.O_ACCMODE != os.O_RDONLY
        if needs_flock and not _try(fcntl.flock, fd, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return bool(flags & os.O_APPEND) and _is_another_guards(fd)  # two sandboxes may share a log
        # An ordinary POSIX lock would end as soon as the guard closed any descriptor of the file.
        if needs_record and not _try(fcntl.fcntl, fd, _F_OFD_SETLK, _whole_file()):
            if needs_flock:
                _try(fcntl.flock, fd, fcntl.LOCK_UN)
            return False
        held.flock = fd if needs_flock else held.flock
        held.record = fd if needs_record else held.record
        held.users.add(fd)
        self._holdings[node] = held
        return True

    async def wait(self, node: Node, fd: int, flags: int, tid: int) -> None:
        """Repeats `take` for up to `WAIT_SECONDS`, and then raises EBUSY.

        It raises EINTR if the thread is signalled meanwhile.
        A thread that was just refused does not wait again, because SQLite retries such an open many times.
        """
        now = trio.current_time()
        self._refused_at = {each: at for each, at in self._refused_at.items() if now - at < WAIT_SECONDS}
        with trio.move_on_after(0 if tid in self._refused_at else WAIT_SECONDS):
            while not self.take(node, fd, flags):
                if tid and is_interrupted(tid):
                    raise OSError(errno.EINTR, "interrupted")
                await trio.sleep(_POLL_SECONDS)
            return
        self._refused_at[tid] = trio.current_time()
        self._report_fault(
            tr(
                "A program outside the sandbox has locked {path}, so it could not be opened. "
                "Close that program, or share the file's folder with `guardfs run --allow`.",
                path=printable(self._nodes.path(node)),
            )
        )
        raise OSError(errno.EBUSY, "the host has locked it")

    def close(self, node: Node, fd: int) -> None:
        """Closes a handle's descriptor. One that owns a lock stays open until no handle relies on that."""
        closing: set[int | None] = {fd}
        if (held := self._holdings.get(node)) and fd in held.users:
            held.users.remove(fd)
            if held.users:
                closing -= {held.flock, held.record}
            else:
                del self._holdings[node]
                closing |= {held.flock, held.record}
        for each in closing:
            if each is not None:
                with suppress(OSError):
                    os.close(each)


def _whole_file() -> bytes:
    return _FLOCK_STRUCT.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, _GUARDS_LENGTH, 0)


def _is_another_guards(fd: int) -> bool:
    kind, _, _, length, _ = _FLOCK_STRUCT.unpack(fcntl.fcntl(fd, _F_OFD_GETLK, _whole_file()))
    return bool(kind != fcntl.F_UNLCK and length == _GUARDS_LENGTH)


def _try(call: Callable[..., object], *arguments: object) -> bool:
    """False only for a conflict. On a file system without locks, the host's programs have none either."""
    try:
        call(*arguments)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
