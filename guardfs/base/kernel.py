"""System calls that the standard library lacks, or that some builds of Python leave out.

conda's Python is built against an old C library, so it has no `memfd_create`, `pidfd_open` or `pwritev2`.
"""

import ctypes
import errno
import os
import select
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.symlinks import link_target

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE = 0x2, 0x4, 0x8
IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE = 0x40, 0x80, 0x100, 0x200
IN_Q_OVERFLOW, IN_IGNORED, IN_ISDIR = 0x4000, 0x8000, 0x4000_0000
IN_ONLYDIR, IN_DONT_FOLLOW, IN_EXCL_UNLINK = 0x100_0000, 0x200_0000, 0x400_0000
_INOTIFY_EVENT = struct.Struct("iIII")
_MFD_CLOEXEC = 1
_RWF_APPEND = 0x10
_CLOCK_MONOTONIC = 1


def checked(result: int) -> int:
    """Returns the result of a call into `libc`, or raises its errno as an `OSError`."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


@cache
def libseccomp() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libseccomp.so.2")
    except OSError as error:
        raise SetupError(tr("libseccomp is missing. Install the package libseccomp2 or libseccomp.")) from error


def syscall_number(name: str) -> int:
    """The number of a system call on this architecture."""
    number: int = libseccomp().seccomp_syscall_resolve_name(name.encode())
    if number < 0:
        raise SetupError(
            tr("This libseccomp does not know the system call {name}. Install version 2.5.2 or later.", name=name)
        )
    return number


def syscall(number: int | str, *arguments: int | bytes | None) -> int:
    """Makes a system call, given by its name or its number."""
    typed = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return checked(libc.syscall(ctypes.c_long(syscall_number(number) if isinstance(number, str) else number), *typed))


def renameat2(old_folder: int, old_name: bytes, new_folder: int, new_name: bytes, flags: int) -> None:
    checked(libc.renameat2(old_folder, old_name, new_folder, new_name, ctypes.c_uint(flags)))


def append(descriptor: int, data: bytes) -> int:
    """Writes at the file's present end in one step, even if it was not opened to append. Returns the bytes written."""
    vector = (ctypes.c_size_t * 2)(ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0, len(data))
    return checked(libc.pwritev2(descriptor, vector, 1, ctypes.c_long(0), _RWF_APPEND))


def memfd_create(name: str) -> int:
    """An anonymous file in memory, closed on exec."""
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return syscall("pidfd_open", pid, 0)


def borrow_descriptor(pid: int, descriptor: int) -> int:
    """A duplicate of another process's descriptor, with exactly its rights."""
    handle = pidfd_open(pid)
    try:
        return syscall("pidfd_getfd", handle, descriptor, 0)
    finally:
        os.close(handle)


def inotify_on(folders: Iterable[str], events: int) -> int:
    """A non-blocking inotify descriptor that watches the folders. Raises `OSError` at the user's inotify limits."""
    descriptor = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    try:
        for folder in folders:
            inotify_add(descriptor, folder, events)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def close_inotify_after_exit() -> None:
    """Spares this process the last close of each inotify descriptor, in which the kernel waits some milliseconds.

    Copies wait unread in a socket that also holds itself, so only the kernel's garbage collector can free them.
    """
    import socket

    links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    found = [int(os.path.basename(link)) for link in links if link_target(link) == "anon_inode:inotify"]
    with suppress(OSError):
        sender, holder = socket.socketpair()
        with sender:
            socket.send_fds(sender, [b"."], [*found, holder.detach()])


def is_readable(descriptor: int) -> bool:
    """Whether a read would return at once."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))


def inotify_add(descriptor: int, folder: str, events: int) -> int:
    return checked(libc.inotify_add_watch(descriptor, os.fsencode(folder), ctypes.c_uint32(events)))


def inotify_remove(descriptor: int, watch: int) -> None:
    """Ends a watch, unless the kernel has dropped it already."""
    libc.inotify_rm_watch(descriptor, watch)


def inotify_events(descriptor: int) -> Iterator[tuple[int, int, bytes]]:
    """The watch, mask and name of each event that waits."""
    try:
        raw, offset = os.read(descriptor, 1 << 20), 0
    except BlockingIOError:
        return
    while offset < len(raw):
        watch, mask, _, length = _INOTIFY_EVENT.unpack_from(raw, offset)
        offset += _INOTIFY_EVENT.size + length
        yield watch, mask, raw[offset - length : offset].rstrip(b"\0")


def inotify_or_timer(folders: Iterable[str], events: int, poll_seconds: float) -> int:
    """A non-blocking descriptor that is readable when the folders may have changed. Read it, then look at them.

    At the user's inotify limits it is a timer, so the caller polls.
    """
    try:
        return inotify_on(folders, events)
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENOSPC, errno.ENOMEM, errno.ENOSYS):
            raise
    timer = checked(libc.timerfd_create(_CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC))
    period = divmod(round(poll_seconds * 1e9), 10**9)
    checked(libc.timerfd_settime(timer, 0, (ctypes.c_long * 4)(*period, *period), None))
    return timer
