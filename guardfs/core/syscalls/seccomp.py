"""Seccomp user notification: the filter that pauses chosen system calls, and the listener that hears of them.

A signal that comes just as a call is paused can make the call fail with `EINTR`, unless the kernel has
`SECCOMP_FILTER_FLAG_RESTART_BEFORE_RECV`.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.errors import SetupError
from guardfs.base.kernel import libseccomp, memfd_create, syscall, syscall_number
from guardfs.base.language import tr

COMPLETED = -1  # an answer: the guard has made the call itself, and it worked
EXEC_CALLS = ("execve", "execveat")
_WRITING_BITS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
WRITING_FLAGS = sum(_WRITING_BITS)
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}  # these are heard only with one of the writing flags
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_MASKED_EQUAL = 7
_COMPARISON = struct.Struct("=IIQQ")
_NEW_LISTENER, _WAIT_KILLABLE_RECV, _RESTART_BEFORE_RECV = 1 << 3, 1 << 5, 1 << 6
_SET_MODE_FILTER = 1
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_NOTIFICATION = struct.Struct("=QI4xiI8x6Q")
_BLANK = bytes(_NOTIFICATION.size)
_RESPONSE = struct.Struct("=QqiI")
_ARCH_64_BIT, _X32_CALL = 0x80000000, 0x40000000
# The other calling conventions that a kernel accepts. The filter kills a caller that uses one it does not know.
_COMPATIBLE = {b"x86_64": (b"x86", b"x32"), b"aarch64": (b"arm",), b"s390x": (b"s390",), b"ppc64": (b"ppc",)}
# libseccomp knows fchmodat2 only from 2.5.5. It has one number on all architectures, so four instructions test for it:
# load the call's number, drop the x32 bit, compare, notify.
_FCHMODAT2 = 452
_HEAR_FCHMODAT2 = b"".join(
    struct.pack("=HBBI", *instruction)
    for instruction in ((0x20, 0, 0, 0), (0x54, 0, 0, _X32_CALL - 1), (0x15, 0, 1, _FCHMODAT2), (0x06, 0, 0, _NOTIFY))
)


class Filter(NamedTuple):
    job: tuple[int, int, bytes]  # for the launcher: the number of seccomp(2), its flags and the program
    names: dict[tuple[int, int], str]  # of the calls, by architecture and number


class Notification(NamedTuple):
    id: int
    tid: int
    call: str
    arguments: tuple[int, ...]  # all six
    pointer_bytes: int


def build_filter(calls: Collection[str] = EXEC_CALLS) -> Filter:
    """A filter that hears `openat` also switches io_uring off, whose operations no filter sees."""
    library = libseccomp()
    library.seccomp_init.restype = ctypes.c_void_p
    native, token_of = library.seccomp_arch_native(), library.seccomp_arch_resolve_name
    others = [token_of(name) for own, names in _COMPATIBLE.items() if token_of(own) == native for name in names]
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def add(action: int, name: str, comparison: bytes | None = None) -> int:
        # A call that only another architecture has gets a negative number here, which libseccomp translates.
        number = library.seccomp_syscall_resolve_name(name.encode())
        return int(library.seccomp_rule_add_array(context, action, number, comparison is not None, comparison))

    with open(memfd_create("filter"), "rb") as file:
        results = [library.seccomp_arch_add(context, token) for token in others]
        for name in calls:
            if (position := _FLAGS_ARGUMENT.get(name)) is not None:
                results += [add(_NOTIFY, name, _COMPARISON.pack(position, _MASKED_EQUAL, n, n)) for n in _WRITING_BITS]
            elif name != "fchmodat2":
                results.append(add(_NOTIFY, name))
        if "openat" in calls:
            results.append(add(_ERRNO | errno.ENOSYS, "io_uring_setup"))
        results.append(library.seccomp_export_bpf(context, file.fileno()))
        library.seccomp_release(context)
        if min(results) < 0:
            raise unavailable(f"libseccomp: {os.strerror(-min(results))}")
        file.seek(0)
        program = (_HEAR_FCHMODAT2 if "fchmodat2" in calls else b"") + file.read()
    names = {}
    for token in (native, *others):
        for name in calls:
            number = library.seccomp_syscall_resolve_name_arch(token, name.encode())
            names[token & 0xFFFFFFFF, _FCHMODAT2 if name == "fchmodat2" else number & ~_X32_CALL] = name
    return Filter((syscall_number("seccomp"), _filter_flags(), program), names)


def _filter_flags() -> int:
    """Without the last flag, which Linux 7.3 lacks, a signal can fail a call that the listener has yet to receive."""
    flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV
    try:
        syscall("seccomp", _SET_MODE_FILTER, flags | _RESTART_BEFORE_RECV, None)
    except OSError as error:  # the kernel checks the flags before it finds that there is no program
        flags |= _RESTART_BEFORE_RECV if error.errno == errno.EFAULT else 0
    return flags


def unavailable(cause: str) -> SetupError:
    return SetupError(
        tr(
            "Cannot start the exec gate: {cause}. With --no-exec-gate, files are still guarded but commands are not.",
            cause=cause,
        )
    )


def refused_by_kernel(code: int) -> SetupError:
    causes = {
        errno.EBUSY: tr("another program already supervises this process's system calls, as a container or WSL2 may"),
        errno.EINVAL: tr("it needs Linux 5.19 or later"),
    }
    return unavailable(causes.get(code) or os.strerror(code))


class Listener:
    """Receives paused calls and answers them. Once its descriptor closes, as when the guard dies, they all fail."""

    def __init__(self, descriptor: int, names: dict[tuple[int, int], str]) -> None:
        self._descriptor = descriptor
        self._names = names
        with suppress(OSError):  # Since Linux 6.6: hand the CPU straight to the other side.
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Notification | None:
        """Waits for the next call. None when no process is left under the filter."""
        while True:
            try:
                packet = fcntl.ioctl(self._descriptor, _RECEIVE, _BLANK)
                break
            except (FileNotFoundError, InterruptedError):  # the caller was killed first
                poller = select.poll()
                poller.register(self._descriptor, select.POLLHUP)
                if poller.poll(0):
                    return None
        fields = _NOTIFICATION.unpack(packet)
        number, arch = fields[2:4]
        if number & _X32_CALL:  # x32 reports itself as x86-64
            number, arch = number & ~_X32_CALL, arch & ~_ARCH_64_BIT
        # A call with no name here is 32-bit x86's `socketcall`.
        call = self._names.get((arch, number), "socketcall")
        if arch & _ARCH_64_BIT:
            return Notification(fields[0], fields[1], call, fields[4:], 8)
        return Notification(fields[0], fields[1], call, tuple(each & 0xFFFFFFFF for each in fields[4:]), 4)

    def answer(self, notification: Notification, code: int) -> None:
        """Fails the call with an errno, lets it go on with 0, or ends it with `COMPLETED`. Any thread may answer."""
        response = _RESPONSE.pack(notification.id, 0, -max(code, 0), 0 if code else _CONTINUE)
        try:
            fcntl.ioctl(self._descriptor, _SEND, response)
        except InterruptedError:
            self.answer(notification, code)
        except (FileNotFoundError, BlockingIOError):  # the caller was killed meanwhile, or has its answer
            pass
