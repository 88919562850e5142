"""Makes a worktree native while the sandbox runs, once the person has approved its folder."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType, Scope, Severity, Verdict
from guardfs.base.text import printable
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import FileRequest, Need, Record
from guardfs.core.approval.requests import Kind as NeedKind
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.core.sandbox.live_mounts import change_mount
from guardfs.core.sandbox.plan import Kind, MountPlan
from guardfs.core.sandbox.submounts import covering
from guardfs.core.sandbox.worktrees import outside_worktrees
from guardfs.core.syscalls.workers import GuardEndedError, Loop

_LASTING = (Scope.TASK, Scope.SESSION, Scope.ALWAYS)


class NewWorktrees:
    """Only a worktree that this run has made counts. The first checkpoint of an older one would stall the run."""

    def __init__(
        self,
        policy: Policy,
        plan: MountPlan,
        broker: Broker,
        processes: ProcessTree,
        loop: Loop,
        report_fault: Callable[[str], None],
    ) -> None:
        self.on_native: list[Callable[[str], None]] = []  # each hears of a worktree just before it becomes native
        self.on_change: list[Callable[[], None]] = []  # and each of these, that the mounts have changed
        self._policy, self._plan, self._broker, self._processes = policy, plan, broker, processes
        self._loop, self._report_fault = loop, report_fault
        self._began = time.time_ns()
        self._approved: set[str] = set()  # new folders, made under a lasting grant
        self._native: dict[str, int] = {}  # each with its inode
        self._lock = threading.Lock()
        broker.recorders.append(self._note)

    def _note(self, record: Record) -> None:
        request, answer = record.request, record.answer
        is_lasting = record.event == "passed" and answer is not None and answer.scope in _LASTING
        if is_lasting and request.makes_folder and request.path and os.path.dirname(request.path) not in self._approved:
            self._approved.add(request.path)

    @property
    def needs_refresh(self) -> bool:
        return bool(self._approved)

    def refresh(self) -> None:
        """Call it before each program starts. Git starts one to fill a new worktree, so even that is native."""
        if not self.needs_refresh:
            return
        with self._lock, suppress(GuardEndedError):
            for top, inode in list(self._native.items()):
                if _inode(top) != inode or not self._loop.run(partial(self._is_granted, top)):
                    self._unbind(top)
            for top, born in list(outside_worktrees(self._policy)):
                if top in self._approved and born > self._began and self._loop.run(partial(self._is_granted, top)):
                    self._bind(top)

    def release(self, folder: str) -> None:
        """A program wants to remove or rename the folder, which a mount point does not allow."""
        with self._lock:
            if folder in self._native:
                self._unbind(folder)

    async def _is_granted(self, top: str) -> bool:
        """Whether any program may write there."""
        request = FileRequest(
            operation=Operation.WRITE,
            risk_type=RiskType.WRITE_OUTSIDE_WORKSPACE,
            severity=Severity.MEDIUM,
            needs=(Need(NeedKind.WRITE, f"{top}/*"),),
        )
        return self._broker.grants.covering(request) is not None

    def _bind(self, top: str) -> None:
        policy, before = self._policy, self._policy.writable
        # The listener must know the mount before any program can reach it.
        policy.writable = (*before, top)
        found = covering(policy, top, os.path.isdir, os.path.islink)
        is_free = self._plan.mount_at(top).kind is Kind.OVERLAY and policy.judge_write(top).verdict is Verdict.ALLOW
        if found.obstacle or found.covers or not is_free:
            policy.writable = before
            self._approved.discard(top)
            return
        for hear in self.on_native:
            hear(top)
        self._plan.add(Kind.NATIVE, top)
        self._native[top] = _inode(top)
        try:
            self._change_mount(top, native=True)
        except OSError as error:
            self._approved.discard(top)
            self._forget(top)
            text = tr("{folder} stays on the overlay, which is slower: {cause}", folder=printable(top), cause=error)
            self._loop.call_soon(partial(self._report_fault, text))

    def _unbind(self, top: str) -> None:
        try:
            self._change_mount(top, native=False)
        except OSError:
            if _inode(top) == self._native[top]:  # otherwise the kernel has dropped the mount with its folder
                raise
        self._forget(top)

    def _change_mount(self, top: str, native: bool) -> None:
        change_mount(self._processes.init_pid or 0, top, native)
        for hear in self.on_change:
            hear()

    def _forget(self, top: str) -> None:
        del self._native[top]
        self._plan.remove(top)
        self._policy.writable = tuple(each for each in self._policy.writable if each != top)


def _inode(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0
