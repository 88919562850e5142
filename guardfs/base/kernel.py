"""System calls that the standard library lacks."""

import ctypes
import os
import struct
from collections.abc import Iterator

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

# Calls added since Linux 5.1 have one number on every architecture.
_PIDFD_GETFD = 438
_INOTIFY_EVENT = struct.Struct("iIII")


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(number: int, *arguments: int | bytes | None) -> int:
    typed = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return checked(_libc.syscall(ctypes.c_long(number), *typed))


def renameat2(old_folder: int, old_name: bytes, new_folder: int, new_name: bytes, flags: int) -> None:
    checked(_libc.renameat2(old_folder, old_name, new_folder, new_name, ctypes.c_uint(flags)))


def inotify_on(folders: list[str], events: int) -> int:
    """A non-blocking inotify descriptor."""
    descriptor = checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    for folder in folders:
        inotify_add(descriptor, folder, events)
    return descriptor


def inotify_add(descriptor: int, folder: str, events: int) -> int:
    return checked(_libc.inotify_add_watch(descriptor, os.fsencode(folder), ctypes.c_uint32(events)))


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


def borrow_descriptor(pid: int, descriptor: int) -> int:
    """A duplicate of another process's descriptor, with exactly its rights."""
    handle = os.pidfd_open(pid)
    try:
        return syscall(_PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)
