"""Hears a run's writes: claims each name for its command, and first has recorded what the write would destroy."""

import stat
import threading
from collections.abc import Callable, Sequence

from guardfs.base.language import tr
from guardfs.base.text import printable
from guardfs.core.syscalls.file_calls import Action, CallObserver, FileCall
from guardfs.history.checkpoints.commands import Commands
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.recorder import Recorder


class WriteObserver(CallObserver):
    """Hands each call to the recorders of the workspaces that it touches."""

    def __init__(self, recorders: Sequence[Recorder], commands: Commands, is_unrecorded: Callable[[str], bool]) -> None:
        self._recorders, self._commands = recorders, commands
        self._is_unrecorded = is_unrecorded  # whether a path outside the workspaces is the person's, with no copy kept
        self._lock = threading.Lock()

    def hear(self, call: FileCall) -> bool:
        with self._lock:
            if not (recorders := self._recorders_of(call)) and not self._commands.has_destroyer:
                return False
            command = self._commands.of(call.tid)
            if self._unrecorded_loss(call, command) or any(each.must_record_first(call, command) for each in recorders):
                return True
            for recorder in recorders:
                recorder.claim(call, command)
            return False

    def keep(self, call: FileCall) -> str | None:
        command, recorders = self._commands.of(call.tid), self._recorders_of(call)
        if path := self._unrecorded_loss(call, command):
            return tr("{path} lies outside the workspace, so no checkpoint holds it.", path=printable(path))
        reason = next(filter(None, [recorder.record_first(call, command) for recorder in recorders]), None)
        with self._lock:
            for recorder in recorders:
                recorder.claim(call, command, is_asked=reason is not None)
        return reason

    def _recorders_of(self, call: FileCall) -> list[Recorder]:
        return [
            each for each in self._recorders if each.records(call.path) or (call.target and each.records(call.target))
        ]

    def _unrecorded_loss(self, call: FileCall, command: Command) -> str | None:
        """What a command that was let through as reversible would destroy where nothing is recorded."""
        if not command.destroys or call.action in (Action.CREATE, Action.LINK):
            return None
        path, found = (call.target, call.replaced) if call.target else (call.path, call.found)
        if not path or not found or stat.S_ISDIR(found.st_mode) or any(each.records(path) for each in self._recorders):
            return None
        return path if self._is_unrecorded(path) else None
