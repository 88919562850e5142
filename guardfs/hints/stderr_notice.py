"""Tells a refused process why, in one line on its own stderr."""

import fcntl
import os
import socket
import stat
import termios
import threading
from contextlib import suppress

from guardfs.base.kernel import borrow_descriptor
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.text import printable, shortened
from guardfs.core.approval.requests import Answer, Request

_STREAMS = ("pipe:", "socket:", "/dev/pts/", "/dev/tty")
# Never FUSE, which may be our own overlay, nor /proc and its like, where a write acts with the writer's rights.
_DISK_FILESYSTEMS = frozenset("bcachefs btrfs ecryptfs ext2 ext3 ext4 f2fs nfs nfs4 overlay tmpfs xfs zfs".split())  # noqa: SIM905
_FILE_SECONDS = 0.1
_LOCAL_MODES = 3  # in termios's list
_MAX_PART = 400  # keeps the line under PIPE_BUF, so that it is written whole


def refusal_reason(answer: Answer) -> str:
    """A rule's reason can quote the command, so it is masked too."""
    return mask_credentials(answer.reason) or tr("the user said no")


def refusal_line(request: Request, answer: Answer) -> str:
    subject = request.subject
    if request.target is not None:
        subject = f"{subject} -> {request.target}"
    return tr(
        "guardfs: refused {operation} {subject}: {reason}",
        operation=request.operation,
        subject=shortened(printable(subject), _MAX_PART),
        reason=shortened(printable(refusal_reason(answer)), _MAX_PART),
    )


def tell_refused(request: Request, answer: Answer) -> None:
    if request.pid is not None:
        tell(request.pid, refusal_line(request, answer))


def tell(pid: int, text: str) -> None:
    """Writes one line to a process's stderr, if that can be done safely and at once."""
    with suppress(OSError):
        # Reopening /proc/PID/fd/2 to write would reach files that the process may only read.
        borrowed = borrow_descriptor(pid, 2)
        line = f"{text}\n".encode()
        if os.readlink(f"/proc/self/fd/{borrowed}").startswith(_STREAMS):
            try:
                _write_without_blocking(borrowed, line)
            finally:
                os.close(borrowed)
            return
        # Even closing a file on our own overlay would wait for this very loop, and a native one may be locked.
        is_native = filesystem_of(borrowed, pid) in _DISK_FILESYSTEMS
        thread = threading.Thread(target=_write_and_close, args=(borrowed, line if is_native else b""), daemon=True)
        thread.start()
        if is_native:
            thread.join(_FILE_SECONDS)


def filesystem_of(descriptor: int, pid: int) -> str | None:
    """A descriptor's type of file system. It reads /proc, because `fstat` on the overlay would ask this guard."""
    with suppress(OSError):
        with open(f"/proc/self/fdinfo/{descriptor}", "rb") as facts:
            mount_id = next(line.split()[1] for line in facts if line.startswith(b"mnt_id:"))
        for process in (pid, "self"):  # a file that the sandbox inherited lies on a mount of the host's
            with open(f"/proc/{process}/mountinfo", "rb") as mounts:
                for line in mounts:
                    if line.startswith(mount_id + b" "):
                        return os.fsdecode(line.partition(b" - ")[2].split()[0])
    return None


def _write_and_close(descriptor: int, line: bytes) -> None:
    """The kernel refuses the write unless the process opened the file for writing."""
    with suppress(OSError):
        try:
            if line and stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.write(descriptor, line)
        finally:
            os.close(descriptor)


def _shows_plain_lines(descriptor: int) -> bool:
    """Whether this is a terminal in line mode. In raw mode a program draws the screen, and a line would spoil it."""
    try:
        return bool(termios.tcgetattr(descriptor)[_LOCAL_MODES] & termios.ICANON)
    except termios.error:
        return False


def _write_without_blocking(descriptor: int, line: bytes) -> None:
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        return
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISSOCK(mode):
        with socket.socket(fileno=os.dup(descriptor)) as connection:
            connection.send(line, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
    elif stat.S_ISFIFO(mode) or _shows_plain_lines(descriptor):
        # The process may write here. A description of our own can be non-blocking without changing theirs.
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.write(own, line)
        finally:
            os.close(own)
