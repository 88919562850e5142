"""Starts the guard of a `Sandbox` as a child process, sends it requests, and ends it."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from guardfs.api.descriptors import content_of, memory_file, rights
from guardfs.api.errors import SandboxClosedError, error_from
from guardfs.base import wire
from guardfs.base.kernel import pidfd_open
from guardfs.base.language import tr
from guardfs.base.wire import Message

log = logging.getLogger("guardfs")
# Neither the current folder nor PYTHONPATH may supply a module, which a sandbox could have written.
PYTHON = (sys.executable, "-E", "-P")
_MAX_PACKET = 1 << 16
_LAST_LINES = 5


class GuardProcess:
    """A running guard. Any thread may use it."""

    def __init__(self, options: Message, folder: str, has_approver: bool) -> None:
        self._owner = os.getpid()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self._stderr, self._logged = memory_file(), 0
        self._last_words = ""
        self._closing = threading.Lock()
        settings = {"options": options, "label": ["guardfs.Sandbox", *sys.argv[:1]], "has_approver": has_approver}
        with theirs, memory_file(wire.encode(settings)) as file, open(pidfd_open(self._owner), "rb") as caller:
            theirs.setblocking(True)
            given = (theirs.fileno(), caller.fileno(), file.fileno())
            # In a session of its own it has no terminal, and the caller's Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                [*PYTHON, "-m", "guardfs.api.guard_main", *map(str, given)],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=given,
                start_new_session=True,
            )
        try:
            if not (packet := self._channel.recv(_MAX_PACKET)):
                raise self.closed_error()
            if "error" in (greeting := wire.decode(packet)):
                raise error_from(greeting)
        except BaseException:
            self._process.terminate()
            self.close()
            raise
        self.session: str = greeting["session"]
        self.workspace: str = greeting["workspace"]
        self.unrecorded: list[str] = greeting["unrecorded"]  # the workspaces that have no checkpoints
        self._log_new_lines(logging.WARNING)

    def send(self, descriptors: Sequence[int]) -> None:
        try:
            self._channel.sendmsg([b"."], rights(*descriptors), socket.MSG_NOSIGNAL)
        except OSError:
            raise self.closed_error() from None

    def closed_error(self) -> SandboxClosedError:
        """If the guard failed or was killed, the error quotes its last lines."""
        if os.getpid() == self._owner:
            self.close()
        text = tr("The sandbox has ended. Open a new one.")
        return SandboxClosedError(f"{text}\n{self._last_words}".strip() if self._process.returncode else text)

    def close(self) -> None:
        """Returns once the sandbox's processes and mounts are gone. In a fork of the caller it does nothing."""
        if os.getpid() != self._owner:
            return
        with self._closing:
            if self._stderr.closed:
                return
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            try:
                self._process.wait()
            finally:
                self._process.terminate()  # if the wait was interrupted
                self._last_words = "\n".join(self._lines()[self._logged :][-_LAST_LINES:])
                self._log_new_lines(logging.INFO)
                self._channel.close()
                self._stderr.close()

    def _lines(self) -> list[str]:
        return content_of(self._stderr.fileno()).decode(errors="replace").splitlines()

    def _log_new_lines(self, level: int) -> None:
        for line in self._lines()[self._logged :]:
            log.log(level, "%s", line)
            self._logged += 1
