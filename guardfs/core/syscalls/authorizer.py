"""Takes a paused change in a native folder through `authorize`, and then follows it until it is over.

The kernel makes the call, since a guard that made it would go round an agent's own sandbox. So the listener learns
neither when a call ends nor when its file is closed, and this polls the file.
"""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from stat import S_IMODE

import trio

from guardfs.base.files import is_open_for_writing, read_regular_file
from guardfs.base.kernel import memfd_create
from guardfs.base.language import tr
from guardfs.base.nofollow import opened_parent
from guardfs.base.storage import replace_file
from guardfs.base.terms import Operation
from guardfs.core.approval.authorize import RefusedError, authorize
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.changes import Change, ChangeObserver
from guardfs.core.approval.file_states import FileState, stamp_of
from guardfs.core.approval.grants import Grant
from guardfs.core.approval.interruptions import ask_unless_interrupted
from guardfs.core.approval.requests import Answer, FileRequest, Request
from guardfs.core.approval.tasks import Task
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.overlay.requests import request_for
from guardfs.core.policy.contents import MAX_JUDGED_BYTES, is_harmless

_POLL_SECONDS = 0.02
_BEGINS_WITHIN_SECONDS = 1.0
_STILL_SECONDS = 0.1  # a program sets a file's times just after it has closed it


class _ApprovedError(Exception):
    """The person has said yes. The files may have changed meanwhile, so the call must be judged anew."""


class NativeAuthorizer:
    """Runs on the guard's event loop. A refusal raises `RefusedError`."""

    def __init__(
        self, broker: Broker, observer: ChangeObserver, nursery: trio.Nursery, report_fault: Callable[[str], None]
    ) -> None:
        self.report_fault = report_fault
        self._broker, self._observer, self._nursery = broker, observer, nursery
        self._changing: Counter[FileState] = Counter()
        self._unchecked: dict[str, bytes] = {}  # the earlier content of each file whose writes are checked afterwards
        self._refused_tasks: set[object] = set()
        self._is_ending = False

    async def ask(self, request: FileRequest) -> None:
        await authorize(self._broker, lambda: request)

    async def admit(self, intent: Intent, judge: Judge, task: Task | None) -> bool:
        """Whether the change may go ahead now. False after a yes: judge it anew, and bring it again."""
        change, request = intent.change, request_for(intent, judge)
        task_key = task and (task.holder.identity, task.reaches)
        if request and task:
            request = replace(request, task=lambda: task)
            if task_key in self._refused_tasks and self._broker.covering(request) is None:
                request = replace(request, denial=tr("you refused this command's protected files already"))

        async def wait(request: Request) -> Answer:
            if (answer := await ask_unless_interrupted(self._broker, request)).allowed:
                raise _ApprovedError
            self._refused_tasks.add(task_key)
            return answer

        self._accept_own_changes()
        try:
            permit = await authorize(self._broker, lambda: request, wait=wait, keep=partial(self._keep, change))
        except _ApprovedError:
            return False
        if permit and change.operation is not Operation.METADATA:
            self._unchecked.pop(change.paths[-1], None)
        elif intent.judges_writes:
            self._unchecked.setdefault(change.path, _content(change.path))
        grants = permit.grants if permit else []
        if permit and change.operation is Operation.CREATE:
            self._broker.grants.add_own_file(permit.request, change.path)
        states = [self._broker.grants.states.of(path) for path in change.paths]
        self._changing.update(states)
        self._broker.grants.hold(grants)
        self._observer.begin(change)
        self._nursery.start_soon(self._follow, change, states, grants, judge if intent.judges_writes else None)
        return True

    async def settle(self) -> None:
        """Once the sandbox has ended: waits for the last checks, and for any question that they raise."""
        self._is_ending = True
        while self._changing:
            await trio.sleep(_POLL_SECONDS / 4)

    async def _keep(self, change: Change, request: Request) -> None:
        await self._observer.keep(change)

    def _accept_own_changes(self) -> None:
        """An approval covers a save of several steps, so its earlier steps must not count as somebody else's edits."""
        for state in self._changing:
            state.stamp = stamp_of(state.path)

    async def _follow(self, change: Change, states: list[FileState], grants: list[Grant], judge: Judge | None) -> None:
        """Polls the change's files until they are closed and still, then ends it. A `judge` checks what is written."""
        seen, over_at = [state.stamp for state in states], trio.current_time() + _BEGINS_WITHIN_SECONDS
        is_last_look = False
        try:
            while not is_last_look:
                await trio.sleep(_POLL_SECONDS)
                earlier, seen = seen, [stamp_of(path) for path in change.paths]
                if seen != earlier or is_open_for_writing(change.paths[-1]):
                    over_at = trio.current_time() + _STILL_SECONDS
                is_last_look = self._is_ending or trio.current_time() >= over_at
                if judge and change.path in self._unchecked:
                    await self._check_written(change.path, judge)
        except OSError as error:
            self.report_fault(tr("Cannot check what was written to {path}: {cause}", path=change.path, cause=error))
        finally:
            self._accept_own_changes()
            self._changing -= Counter(states)
            if judge and self._broker.grants.states.of(change.path) not in self._changing:
                self._unchecked.pop(change.path, None)
            self._broker.grants.release(grants)
            self._observer.end(change)

    async def _check_written(self, path: str, judge: Judge) -> None:
        """If the new content needs approval, puts the old content back and asks. A yes writes the new one again."""
        old, new, decision = self._unchecked[path], _content(path), judge.policy.judge_write(path)
        if new in (b"", old) or (decision.content and is_harmless(decision.content, judge.policy, path, old, new)):
            return
        with open(memfd_create("content"), "wb", buffering=0) as holder, suppress(RefusedError):
            holder.write(new)
            diff = partial(judge.hints.diff_between, path, f"/proc/self/fd/{holder.fileno()}")
            intent = Intent(Change(Operation.WRITE, path, native=True), [("write", path, decision)], diff=diff)
            del self._unchecked[path]
            if (request := request_for(intent, judge)) is None:
                return
            is_approved = self._broker.covering(request) is not None
            if not is_approved:
                _replace_content(path, old)
            await authorize(self._broker, lambda: request, wait=self._broker.ask)
            if not is_approved:
                _replace_content(path, new)


def _content(path: str) -> bytes:
    return read_regular_file(path, MAX_JUDGED_BYTES) if os.path.isfile(path) and not os.path.islink(path) else b""


def _replace_content(path: str, content: bytes) -> None:
    """With a new inode, which no descriptor in the sandbox reaches."""
    with opened_parent(path) as (folder, name):
        mode = S_IMODE(os.lstat(name, dir_fd=folder).st_mode)
        replace_file(f"/proc/self/fd/{folder}/{name}", content, mode, durable=False)
