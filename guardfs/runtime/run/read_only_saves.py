"""Hides a file in a `--read-only` folder again after the host has saved it, which drops a cover from that name."""

import os
import stat
import threading
import time
from contextlib import suppress
from functools import partial

import trio

from guardfs.base.language import tr
from guardfs.base.nofollow import closing_descriptor
from guardfs.base.terms import Verdict
from guardfs.base.wire import Message
from guardfs.core.approval.server import Connection, Handler
from guardfs.core.sandbox.launcher_client import Event, Sandbox
from guardfs.core.sandbox.live_mounts import cover_files
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan
from guardfs.core.secrets.project_files import ProjectFiles
from guardfs.core.secrets.token_files import TokenFiles, content_of, overwrite
from guardfs.core.syscalls.workers import Loop
from guardfs.runtime.guard import Guard
from guardfs.runtime.run.read_only_tokens import copy_for

_REST_SECONDS = 0.005  # between two looks, so that a burst of writes is heard in batches


class ReadOnlySaves:
    """Any thread but the loop's may call `refresh`. Without `tokens`, only whole secret files are hidden."""

    def __init__(self, guard: Guard, sandbox: Sandbox, plan: MountPlan, tokens: TokenFiles | None) -> None:
        self._guard, self._plan, self._tokens, self._loop = guard, plan, tokens, Loop(guard.nursery)
        self._folders = [Mount(Kind.READ_ONLY, folder) for folder in plan.read_only_folders]
        self._files = ProjectFiles(plan.read_only_folders, ())
        self._lock, self._waiting, self._init_pid = threading.Lock(), set[str](), 0
        for mount in plan.mounts:
            is_cover = mount.kind is Kind.MASKED or mount.source == copy_for(mount.path, guard.footprint.scratch)
            if is_cover and plan.mount_above(mount) in self._folders:
                self._files.include(mount.path)
        guard.ask_handlers["ask"] = partial(self._ask, guard.ask_handlers["ask"])
        # Not before a draft's layers are mounted. A new cover makes its folder's mount shared, and detaching the old
        # mounts would then take the covers off their clones too.
        sandbox.on("ready", self._start)

    def refresh(self) -> None:
        """Returns once all that the host has saved is hidden. Raises `OSError` if it cannot be."""
        with self._lock:
            self._waiting |= self._files.take(lambda path: bool(self._tokens and self._tokens.holds_tokens(path)))
            # Where a cover still lies, the sandbox sees another inode, and gets no second one.
            if covers := list(filter(None, map(self._cover_for, self._waiting))):
                cover_files(self._init_pid, covers)
            self._waiting = set()

    def is_fresh(self) -> bool:
        """Whether `refresh` would surely have nothing to do. It never waits."""
        return self._files.is_quiet() and not self._lock.locked() and not self._waiting

    def _cover_for(self, path: str) -> tuple[str, str, int, str] | None:
        folder = self._plan.mount_at(os.path.dirname(path))
        if self._tokens and os.path.islink(path):
            self._tokens.paths.note_link(path)
        if folder not in self._folders or os.path.islink(path) or not os.path.isfile(path):
            return None
        with suppress(FileNotFoundError, NotADirectoryError):
            found, copy = os.lstat(path), copy_for(path, self._guard.footprint.scratch)
            if self._guard.policy.judge_read(path).verdict is not Verdict.ALLOW:
                return folder.path, path, found.st_ino, os.devnull
            if self._tokens and (self._tokens.holds_tokens(path) or os.path.exists(copy)):
                _write(copy, self._tokens.shown(path, content_of(path)), found.st_mode)
                return folder.path, path, found.st_ino, copy
        return None

    def _start(self, event: Event) -> None:
        self._init_pid = event.sender
        threading.Thread(target=self._follow, name="read-only folders", daemon=True).start()

    def _follow(self) -> None:
        while self._refresh_or_report():
            time.sleep(_REST_SECONDS)
            self._files.wait(False)

    def _refresh_or_report(self) -> bool:
        """False once the sandbox has ended."""
        try:
            self.refresh()
        except OSError as error:
            if not os.path.exists(f"/proc/{self._init_pid}/ns/mnt"):
                return False
            text = tr("Cannot hide the secrets in a read-only folder: {cause}. Start the run again.", cause=error)
            self._loop.call_soon(partial(self._guard.report_fault, text))
        return True

    async def _ask(self, ask: Handler, message: Message, connection: Connection) -> Message:
        """An agent's file tools start no program, so they wait here."""
        await trio.to_thread.run_sync(self._refresh_or_report)
        return await ask(message, connection)


def _write(copy: str, shown: bytes, mode: int) -> None:
    """In place, because a save in place leaves the cover where it was."""
    with suppress(FileNotFoundError):
        os.chmod(copy, 0o600)
    with closing_descriptor(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o600)) as fd:
        overwrite(fd, shown)
        os.fchmod(fd, stat.S_IMODE(mode))
