"""Works something out in a forked process, which has a core and an interpreter lock of its own."""

import _pickle
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from guardfs.base.kernel import libc, memfd_create

Result = TypeVar("Result")
_PR_SET_PDEATHSIG = 1


class Forked(Generic[Result]):
    """`work` may be killed at any point, so it must change no file. Only this process's own child writes the result."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._file, self._pid = memfd_create("guardfs-result"), 0
        with suppress(OSError):
            if pid := os.fork():
                self._pid = pid
                return
            try:
                libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
                os.pwrite(self._file, _pickle.dumps(work(), -1), 0)
            finally:
                os._exit(0)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            if self._pid:
                os.kill(self._pid, signal.SIGKILL)

    def result(self) -> Result | None:
        """Blocks until the process has ended. After any failure it is None, and the caller does the work itself."""
        with suppress(ChildProcessError):
            if self._pid:
                os.waitpid(self._pid, 0)
        self._pid = 0
        with open(self._file, "rb") as file, suppress(EOFError, _pickle.UnpicklingError):
            result: Result = _pickle.load(file)
            return result
        return None
