"""Hears a run's writes: claims each name for its command, and first has recorded what the write would destroy."""

import stat
import threading
from collections.abc import Callable, Sequence

from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.text import printable
from guardfs.core.approval.requests import Record
from guardfs.core.syscalls.file_calls import CallObserver, FileCall
from guardfs.history.checkpoints.commands import Commands
from guardfs.history.checkpoints.edits import Command
from guardfs.history.checkpoints.recorder import Recorder


class WriteObserver(CallObserver):
    """Hands each call to the recorders of the workspaces that it touches.

    A call in one of the `recorded` folders waits until each recorder has begun.
    """

    def __init__(
        self,
        recorders: Sequence[Recorder],
        commands: Commands,
        is_unrecorded: Callable[[str], bool],
        recorded: Sequence[str] = (),
    ) -> None:
        self._recorded = recorded  # empty once they all have
        self._recorders, self._commands = recorders, commands
        self._is_unrecorded = is_unrecorded  # whether a path outside the workspaces is the person's, with no copy kept
        self._lock = threading.Lock()
        self._accepted: set[str] = set()  # the workspaces with no checkpoints whose losses the person has approved

    def note_answer(self, record: Record) -> None:
        """One yes covers all the run's losses in a workspace that has no checkpoints, as its question says."""
        if record.event == "answered" and record.answer and record.answer.allowed:
            workspaces = (each.workspace for each in self._recorders)
            self._accepted.update(each for each in workspaces if record.request.explanation == _no_checkpoints(each))

    def hear(self, call: FileCall) -> bool:
        if self._recorded and self._is_too_early(call):
            return True
        for recorder in self._recorders if call.target is None else ():
            if recorder.is_git_draft(call.path):
                return False
        with self._lock:
            if call.found and self._workspace_at_risk(call):
                return True
            if not (recorders := self._recorders_of(call)) and not self._commands.has_destroyer:
                return False
            # Every `git status` takes a lock, and finding its command costs more than all the rest.
            is_lock = call.target is None and any(each.is_git_lock(call.path) for each in recorders)
            command = Command() if is_lock else self._commands.of(call.tid)
            if self._unrecorded_loss(call, command):
                return True
            for recorder in recorders:
                if not call.is_further_step and recorder.must_record_first(call, command):
                    return True
            for recorder in recorders:
                recorder.claim(call, command)
            return False

    def keep(self, call: FileCall) -> str | None:
        for recorder in self._recorders:
            recorder.wait_until_begun()
        command, recorders = self._commands.of(call.tid), self._recorders_of(call)
        if path := self._unrecorded_loss(call, command):
            return tr("{path} lies outside the workspace, so no checkpoint holds it.", path=printable(path))
        reason = next(filter(None, [recorder.record_first(call, command) for recorder in recorders]), None)
        if workspace := self._workspace_at_risk(call):
            reason = _no_checkpoints(workspace)
        with self._lock:
            for recorder in recorders:
                recorder.claim(call, command, is_asked=reason is not None)
        return reason

    def _is_too_early(self, call: FileCall) -> bool:
        if all(each.has_begun.is_set() for each in self._recorders):
            self._recorded = ()
        return any(is_within_any(path, self._recorded) for path in (call.path, call.target) if path)

    def _recorders_of(self, call: FileCall) -> list[Recorder]:
        return [
            each for each in self._recorders if each.records(call.path) or (call.target and each.records(call.target))
        ]

    def _workspace_at_risk(self, call: FileCall) -> str | None:
        """A workspace that got no first checkpoint, and in which the call would destroy a file unasked."""
        for recorder in self._recorders:
            is_exposed = recorder.start is None and recorder.workspace not in self._accepted
            if is_exposed and (path := _destroyed_file(call)) and is_within(path, recorder.workspace):
                return recorder.workspace
        return None

    def _unrecorded_loss(self, call: FileCall, command: Command) -> str | None:
        """What a command that was let through as reversible would destroy where nothing is recorded."""
        if not command.destroys or not (path := _destroyed_file(call)):
            return None
        return path if not any(each.records(path) for each in self._recorders) and self._is_unrecorded(path) else None


def _destroyed_file(call: FileCall) -> str | None:
    """The file whose content or mode a call changes, or that it deletes."""
    path, found = (call.target, call.replaced) if call.target else (call.path, call.found)
    return path if found and not stat.S_ISDIR(found.st_mode) else None


def _no_checkpoints(workspace: str) -> str:
    return tr(
        "{folder} has no checkpoints. If you approve, this run may overwrite and delete its files from now on.",
        folder=printable(workspace),
    )
