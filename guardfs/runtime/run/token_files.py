"""Connects a run to what hides the tokens in files: the covers or a draft's copies, and the check of hooks' calls."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import trio

from guardfs.base.errors import SetupError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.text import printable
from guardfs.base.wire import Message
from guardfs.core.approval.server import Connection, Handler
from guardfs.core.sandbox.launcher_client import Sandbox
from guardfs.core.sandbox.plan import Kind
from guardfs.core.secrets.project_files import ProjectFiles
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.core.syscalls.covers import Covers
from guardfs.core.syscalls.file_gate import FileGate
from guardfs.core.syscalls.workers import Loop
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.hooks.calls import Ruling, Stance, call_from
from guardfs.runtime.guard import Guard

if TYPE_CHECKING:
    from guardfs.core.sandbox.layer_copies import LayerCopies

_REST_SECONDS = 0.005  # between two looks, so that a burst of writes is heard in batches
_READ_FOLDERS_THEMSELVES = ("grep_search", "read_many_files")  # the other searches start ripgrep


class HiddenTokens:
    def __init__(self, guard: Guard, tokens: TokenFiles, view: SandboxView) -> None:
        self._tokens, self._view, self._policy = tokens, view, guard.policy
        self._loop, self._report_fault = Loop(guard.nursery), guard.report_fault
        self._folder = os.path.join(guard.footprint.scratch, "token-files")
        self._copies: Covers | LayerCopies | None = None
        self._has_ended = False
        guard.ask_handlers["ask"] = partial(self._ask, guard.ask_handlers["ask"])
        tokens.deleted_earlier = lambda path: max((each.deleted_earlier(path) for each in guard.recorders), default=b"")
        guard.summary_parts.append(tokens.notices)
        guard.late_writes.append(self._land)

    def cover_files(self, sandbox: Sandbox, gate: FileGate, found: ProjectFiles) -> None:
        """Hides the tokens in native folders, or in a draft's layers, from before the command starts."""
        self._found, plan = found, self._view.plan
        gate.worktrees.on_native.append(self._found.roots.append)
        if gate.layers:
            from guardfs.core.sandbox.layer_copies import LayerCopies

            self._copies = LayerCopies(self._tokens, self._found, plan, self._folder, gate.layers.replace)
        elif any(mount.kind is Kind.NATIVE for mount in plan.mounts):
            self._copies = gate.covers = Covers(self._tokens, self._found, plan, self._folder, self._report)
            gate.covers.on_change.append(gate.forget_mounts)
            gate.covers.before_write = gate.announce
        sandbox.before_job.insert(0, self._start)  # before a draft's layers are mounted

    def refresh(self) -> None:
        """Returns once each token that the host has saved is hidden. Raises `OSError` if one cannot be."""
        if self._copies and not self._has_ended:
            self._copies.refresh()

    def is_fresh(self) -> bool:
        """Whether `refresh` would surely have nothing to do. It never waits."""
        return self._copies is None or (isinstance(self._copies, Covers) and self._copies.is_fresh())

    async def end(self) -> None:
        self._has_ended = True
        if self._copies:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._reporting_failure, self._copies.end)

    async def _land(self) -> None:
        if isinstance(self._copies, Covers) and not self._copies.is_fresh():
            await trio.to_thread.run_sync(self._reporting_failure, self.refresh)

    async def _start(self, init_pid: int) -> None:
        if isinstance(self._copies, Covers):
            self._copies.init_pid = init_pid
        try:
            await trio.to_thread.run_sync(self._cover_first)
        except OSError as error:
            raise SetupError(_failure(error)) from error
        threading.Thread(target=self._follow, name="token files", daemon=True).start()

    def _cover_first(self) -> None:
        for folder in self._policy.writable:
            for path in self._tokens.paths.beneath(folder):  # as where `~/.bashrc` is a link into the workspace
                self._found.include(path)
        self.refresh()

    def _follow(self) -> None:
        while self._copies and not self._has_ended:
            self._found.wait(self._copies.is_busy)
            self._reporting_failure(self.refresh)
            time.sleep(_REST_SECONDS)

    def _reporting_failure(self, step: Callable[[], None]) -> None:
        try:
            step()
        except OSError as error:
            if os.path.exists(f"/proc/{self._view.init_pid}/ns/mnt") or step != self.refresh:
                self._report(_failure(error))

    def _report(self, text: str) -> None:
        self._loop.call_soon(partial(self._report_fault, text))

    async def _ask(self, ask: Handler, message: Message, connection: Connection) -> Message:
        """The agent's file tools run in its own process, to which its login is real."""
        if login := await trio.to_thread.run_sync(self._login_in, message):
            text = tr("Refused: {path} holds your own login, which no tool may read.", path=printable(login))
            return Ruling(Stance.DENY, f"guardfs: {text}")._asdict()
        await trio.to_thread.run_sync(self._reporting_failure, self.refresh)
        return await ask(message, connection)

    def _login_in(self, message: Message) -> str | None:
        call, paths = call_from(message, self._policy.home), self._tokens.paths
        named = (os.path.join(call.cwd, name) for name in (*call.reads, *call.writes) if "\0" not in name)
        for path in {self._view.real_path(each) for name in named for each in (name, os.path.normpath(name))}:
            beneath = paths.beneath(path) if call.tool in _READ_FOLDERS_THEMSELVES else ()
            if is_within(path, "/proc") and "/root/" in path:  # the view does not follow such a link
                path = self._view.real_path("/" + path.rpartition("/root/")[2])
            for each in (path, *beneath):
                if (file := paths.at(each)) and file.agents and self._tokens.holds_tokens(each):
                    return each
        return None


def _failure(error: OSError) -> str:
    return tr(
        "Cannot hide the tokens in the workspace's files: {cause}. "
        "`--workspace-mode overlay` hides them in another way.",
        cause=error.strerror or error,
    )
