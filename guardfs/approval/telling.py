"""Tells a refused process why, in one line on its own stderr."""

import fcntl
import os
import socket
import stat
import threading
from contextlib import suppress

from guardfs.approval.requests import Answer, Request
from guardfs.base.kernel import borrow_descriptor
from guardfs.base.language import tr
from guardfs.base.text import printable, shortened

_STREAMS = ("pipe:", "socket:", "/dev/pts/", "/dev/tty")
_MAX_PART = 400  # keeps the line under PIPE_BUF, so that it is written whole


def refusal_line(request: Request, answer: Answer) -> str:
    subject = request.path or request.raw_command
    if request.target is not None:
        subject = f"{subject} -> {request.target}"
    return tr(
        "guardfs: refused {operation} {subject}: {reason}",
        operation=request.operation,
        subject=shortened(printable(subject), _MAX_PART),
        reason=shortened(printable(answer.reason or tr("the user said no")), _MAX_PART),
    )


def tell_refused(request: Request, answer: Answer) -> None:
    if request.pid is None:
        return
    with suppress(OSError):
        # Reopening /proc/PID/fd/2 to write would reach files that the process may only read.
        borrowed = borrow_descriptor(request.pid, 2)
        if not os.readlink(f"/proc/self/fd/{borrowed}").startswith(_STREAMS):
            # It may be a file on our own overlay, and closing that would wait for this very loop.
            threading.Thread(target=os.close, args=(borrowed,), daemon=True).start()
            return
        try:
            _write_without_blocking(borrowed, f"{refusal_line(request, answer)}\n".encode())
        finally:
            os.close(borrowed)


def _write_without_blocking(descriptor: int, line: bytes) -> None:
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        return
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISSOCK(mode):
        with socket.socket(fileno=os.dup(descriptor)) as connection:
            connection.send(line, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
    elif stat.S_ISFIFO(mode) or os.isatty(descriptor):
        # The process may write here. A description of our own can be non-blocking without changing theirs.
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.write(own, line)
        finally:
            os.close(own)
