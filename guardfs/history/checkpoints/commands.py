"""Tells which of a run's commands a thread belongs to."""

import os
import time
from functools import cached_property

from guardfs.base.masking import mask_credentials
from guardfs.core.process.procfs import identify
from guardfs.core.process.tree import ByProcess
from guardfs.core.syscalls.call_reader import pid_of
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.timeline import MAX_COMMAND

_REMEMBERED_SECONDS = 1  # a thread's id is not reused sooner


class _Noted:
    """Masking a line takes as long as all the rest of an exec's checks, and most commands never write."""

    def __init__(self, unmasked: Command) -> None:
        self.unmasked = unmasked
        if len(unmasked.line) > MAX_COMMAND:  # so that long lines do not pile up
            self.unmasked = self.command

    @cached_property
    def command(self) -> Command:
        number, line, is_promised, destroys = self.unmasked
        return Command(number, mask_credentials(line)[:MAX_COMMAND], is_promised, destroys)


class Commands:
    """A thread belongs to the command of its nearest ancestor that was noted."""

    def __init__(self) -> None:
        self._by_process: ByProcess[_Noted] = ByProcess()
        self._by_thread: dict[int, Command] = {}
        self._forget_at = 0.0
        self._count = 0
        self.has_destroyer = False

    def note(self, pid: int, line: str, is_promised: bool = False, destroys: bool = False) -> int:
        """A process is about to start a command. Returns its number."""
        if (earlier := self._by_process.of_pid(pid)) and earlier.unmasked.is_promised:
            return earlier.unmasked.number  # a wrapper has executed the program in its own place
        self._count += 1
        self.has_destroyer |= destroys
        self._by_process.put(pid, _Noted(Command(self._count, line, is_promised, destroys)))
        self._by_thread = {}
        return self._count

    def of(self, tid: int) -> Command:
        if (now := time.monotonic()) > self._forget_at:
            self._by_thread, self._forget_at = {}, now + _REMEMBERED_SECONDS
        known = self._by_thread
        if tid not in known:
            noted = self._by_process.of_pid(tid)
            known[tid] = noted.command if noted else self._inherited(_process_of(tid))
        return known[tid]

    def _inherited(self, pid: int) -> Command:
        while pid > 1 and pid != os.getpid() and (found := identify(pid)):
            if noted := self._by_process.get(found.identity):
                return noted.command
            pid = found.parent
        return Command()


def _process_of(tid: int) -> int:
    try:
        return pid_of(tid)
    except ProcessLookupError:
        return 0
