"""Tells which of a run's commands a thread belongs to."""

import os
import time

from guardfs.base.masking import mask_credentials
from guardfs.core.process.procfs import identify, status_of
from guardfs.core.process.tree import ByProcess
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.timeline import MAX_COMMAND

_REMEMBERED_SECONDS = 1  # a thread's id is not reused sooner


class Commands:
    """A thread belongs to the command of its nearest ancestor that was noted."""

    def __init__(self) -> None:
        self._by_process: ByProcess[Command] = ByProcess()
        self._by_thread: dict[int, Command] = {}
        self._forget_at = 0.0
        self._count = 0
        self.has_destroyer = False

    def note(self, pid: int, line: str, is_promised: bool = False, destroys: bool = False) -> int:
        """A process is about to start a command. Returns its number."""
        if (earlier := self._by_process.of_pid(pid)) and earlier.is_promised:
            return earlier.number  # a wrapper has executed the program in its own place
        self._count += 1
        command = Command(self._count, mask_credentials(line)[:MAX_COMMAND], is_promised, destroys)
        self.has_destroyer |= destroys
        self._by_process.put(pid, command)
        self._by_thread = {}
        return command.number

    def of(self, tid: int) -> Command:
        if (now := time.monotonic()) > self._forget_at:
            self._by_thread, self._forget_at = {}, now + _REMEMBERED_SECONDS
        known = self._by_thread
        if tid not in known:
            known[tid] = self._by_process.of_pid(tid) or self._inherited(int(status_of(tid).get("Tgid", 0)))
        return known[tid]

    def _inherited(self, pid: int) -> Command:
        while pid > 1 and pid != os.getpid() and (found := identify(pid)):
            if command := self._by_process.get(found.identity):
                return command
            pid = found.parent
        return Command()
