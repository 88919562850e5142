"""Reads a paused call out of its process. That can fault in a page from the overlay, so never do it on the loop."""

import ctypes
import errno
import os
import sys
from collections.abc import Collection

from guardfs.base.kernel import checked, libc
from guardfs.core.process.procfs import status_of
from guardfs.core.process.tree import Launch
from guardfs.core.syscalls.seccomp import Notification

AT_FDCWD = -100
_PAGE = 4096  # a larger page is a multiple of this
# The kernel's own limits, so that whatever it would run is read whole.
_MAX_WORD_BYTES = 32 * os.sysconf("SC_PAGESIZE")
_MAX_ARGV_BYTES = 6 << 20
_MAX_KEPT_PAGES = 4096
_SHORT_PATH_BYTES = 256
_ENCODING = sys.getfilesystemencoding()

_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)  # declaring `argtypes` would convert these at every call


class CallReader:
    """For one thread. It uses process_vm_readv, because /proc/PID/mem is closed for a process that is not dumpable."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._remote = (ctypes.c_size_t * 2)(0, _PAGE)
        self._short = (ctypes.c_size_t * 2)(0, _SHORT_PATH_BYTES)
        self._tid = 0
        self._pages: dict[int, bytes] = {}

    def read(self, notification: Notification) -> Launch:
        """Raises OSError: EFAULT or E2BIG where the exec itself would, and another where the process is closed."""
        tid = self._tid = notification.tid
        self._pages.clear()
        folder, path_address, argv_address, _ = _exec_arguments(notification)
        strings = self._string(path_address), *self._words(argv_address, notification.pointer_bytes)
        path, *argv = b"\0".join(strings).decode(_ENCODING, "surrogateescape").split("\0")
        cwd = os.readlink(f"/proc/{tid}/cwd")
        program = _program(tid, folder, path, cwd)
        return Launch(program, tuple(argv) or (program,), cwd)

    def variables(self, notification: Notification, names: Collection[str]) -> tuple[tuple[str, str], ...]:
        """Those of `names` that the call sets. It must be the one that `read` was last given."""
        words = self._words(_exec_arguments(notification)[3], notification.pointer_bytes) if names else ()
        found: dict[str, str] = {}
        for name, _, value in (os.fsdecode(word).partition("=") for word in words):
            if name in names:
                found.setdefault(name, value)  # as getenv does
        return tuple(found.items())

    def path_at(self, tid: int, address: int) -> str:
        """A string in a paused thread's memory. Nearly all are short, and one read gets them."""
        self._short[0] = address
        size = libc.process_vm_readv(tid, self._local, _ONE, self._short, _ONE, _NO_FLAGS)
        if len(raw := self._buffer.value) >= size:
            self._tid = tid
            self._pages.clear()
            raw = self._string(address)
        return raw.decode(_ENCODING, "surrogateescape")

    def bytes_at(self, tid: int, address: int, size: int) -> bytes:
        """Up to a page of a paused thread's memory."""
        self._tid, offset = tid, address % _PAGE
        self._pages.clear()
        data = self._page(address - offset)[offset : offset + size]
        return data if len(data) == size else data + self._page(address - offset + _PAGE)[: size - len(data)]

    def _words(self, array: int, width: int) -> list[bytes]:
        words: list[bytes] = []
        size = 0
        while array:
            offset = array % _PAGE
            data = self._page(array - offset)[offset:]
            if spill := -len(data) % width:  # an array that is not aligned
                data += self._page(array - offset + _PAGE)[:spill]
            for pointer in memoryview(data).cast("Q" if width == 8 else "I"):
                if not pointer:
                    return words
                words.append(word := self._string(pointer))
                size += len(word) + 1 + width
                if size > _MAX_ARGV_BYTES:
                    raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
            array += len(data)
        return words

    def _page(self, start: int) -> bytes:
        if (page := self._pages.get(start)) is None:
            if len(self._pages) > _MAX_KEPT_PAGES:
                self._pages.clear()
            self._remote[0] = start
            checked(libc.process_vm_readv(self._tid, self._local, _ONE, self._remote, _ONE, _NO_FLAGS))
            page = self._pages[start] = self._buffer.raw
        return page

    def _string(self, address: int) -> bytes:
        text = b""
        while len(text) < _MAX_WORD_BYTES:
            offset = address % _PAGE
            page = self._page(address - offset)
            if (end := page.find(0, offset)) >= 0:
                return text + page[offset:end]
            text += page[offset:]
            address += _PAGE - offset
        raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))


def _exec_arguments(notification: Notification) -> tuple[int, ...]:
    """The folder that a relative path starts from, and the addresses of the path, the words and the environment."""
    arguments = notification.arguments
    if notification.call == "execveat":
        return ctypes.c_int(arguments[0]).value, *arguments[1:4]
    return AT_FDCWD, *arguments[:3]


def _program(tid: int, folder: int, path: str, cwd: str) -> str:
    """Absolute, and without the links in /proc that mean something else to each reader."""
    if not path.startswith("/"):
        start = cwd if folder == AT_FDCWD else os.readlink(f"/proc/{tid}/fd/{folder}")
        return os.path.join(start, path) if path else start
    if path == "/proc/self/exe" or path.rpartition("/")[0] in ("/proc/self/fd", "/dev/fd"):
        return os.readlink(f"/proc/{tid}/{path.removeprefix('/proc/self/').removeprefix('/dev/')}")
    return path


def pid_of(tid: int) -> int:
    """A thread that executes a program takes over its process's pid and start time."""
    if libc.tgkill(tid, tid, 0) == 0:  # Signal 0 only looks: is this a process's first thread?
        return tid
    if pid := status_of(tid).get("Tgid"):
        return int(pid)
    raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
