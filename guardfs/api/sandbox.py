"""`guardfs.Sandbox`."""

import json
import os
import subprocess
import threading
import weakref
from collections.abc import Iterable, Sequence
from inspect import iscoroutinefunction
from typing import Literal, Self, TypedDict, Unpack

from guardfs.api.approver import Approver, attach
from guardfs.api.command import Command, CommandLine, Environment, OnOutput, StrPath, as_bytes
from guardfs.api.errors import IncompleteError
from guardfs.api.files import FileCommand
from guardfs.api.guard_process import PYTHON, GuardProcess
from guardfs.api.values import Change, Result, from_json
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.text import printable
from guardfs.base.wire import Message

Paths = StrPath | Iterable[StrPath]


class Options(TypedDict, total=False):
    """The flags of `guardfs run`, for type checkers. `run`'s own parser reads them, and has the defaults."""

    allow: Paths
    allow_host: str | Iterable[str]
    checkpoints: bool
    draft: bool
    exec_gate: bool
    expose: Paths
    fail_on_refusal: bool
    guard: Paths
    network: Literal["ask", "open", "none"] | None
    pass_secret: str | Iterable[str]
    policy: StrPath | None
    profile: str | None
    prompt: Literal["auto", "socket", "none"]
    read_only: Paths
    resume_draft: str | None
    timeout: float
    unattended: bool
    workspace_mode: Literal["native", "overlay"]


class Sandbox:
    """One lasting guard that runs many commands. It starts at once, and any thread may use it.

    `options` are the flags of `guardfs run`, with underscores. With no `approver`, whatever would ask is denied.
    """

    def __init__(self, workspace: Paths = ".", *, approver: Approver | None = None, **options: Unpack[Options]) -> None:
        given = {
            name: _plain(value) for name, value in {"workspace": workspace, **options}.items() if value is not None
        }
        if not given.get("workspace"):
            raise UsageError(tr("No workspace was given. Name a folder."))
        if approver is not None and (not callable(approver) or "prompt" in given or given.get("unattended")):
            raise UsageError(tr("Give a function as the approver, and leave out `prompt` and `unattended`."))
        if iscoroutinefunction(approver):
            raise UsageError(tr("This approver is async. Use guardfs.AsyncSandbox, or give a plain function."))
        self._options: Message = {"prompt": "none" if approver is None else "socket"} | given
        self._approver, self._fails_on_refusal = approver, bool(given.get("fail_on_refusal"))
        self._is_draft = bool(given.get("draft")) or "resume_draft" in given
        self._folder = os.getcwd()  # where the options' paths start
        self._lock = threading.RLock()
        self._is_closed = self._is_between_drafts = False
        self._start_guard(self._options)

    @property
    def session(self) -> str:
        """The run's id, as `guardfs review`, `log` and `rewind` take it."""
        return self._guard.session

    @property
    def workspace(self) -> str:
        """The real path of the first workspace, where commands and relative paths start."""
        return self._guard.workspace

    def run(
        self,
        command: CommandLine,
        *,
        input: str | bytes | None = None,
        cwd: StrPath | None = None,
        env: Environment | None = None,
        timeout: float | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """Runs a shell line, or a program with its arguments. `env` adds to the sandbox's variables.

        `on_output` gets the stream's name and each piece of text as it comes. After `timeout` seconds all of the
        command's processes are killed, and `CommandTimeoutError` is raised.
        """
        running = Command(command, input, cwd, env, timeout, self._fails_on_refusal)
        return running.result(running.run(self._running_guard(), on_output))

    def read_file(self, path: StrPath) -> bytes:
        """Reads a file as a command in the sandbox would."""
        reading = FileCommand(path)
        return reading.content(reading.run(self._running_guard()))

    def write_file(self, path: StrPath, content: str | bytes) -> None:
        """Writes a file as a command in the sandbox would, and makes the folders above it."""
        writing = FileCommand(path, as_bytes(content))
        writing.content(writing.run(self._running_guard()))

    def changes(self) -> list[Change]:
        """What has changed in this run, and has not been taken back."""
        self._require_checkpoints()
        review = json.loads(self._subcommand("review", "--json"))
        return [from_json(Change, each) for each in review["changes"] if not each["undone"]]

    def rewind(self, *paths: StrPath) -> None:
        """Takes back what the sandbox's commands did to the workspace, or only to these paths."""
        if self._is_draft and not self._is_between_drafts:
            raise UsageError(tr("The changes are in a draft, so there is nothing to rewind. Call discard()."))
        self._require_checkpoints(paths)
        self._subcommand("rewind", "--yes", *self._path_flags(paths))

    def accept(self, *paths: StrPath) -> None:
        """Merges the draft, or only these paths of it, into the real files. It first ends the sandbox's processes."""
        self._settle_draft("accept", *self._path_flags(paths))

    def discard(self) -> None:
        """Deletes the draft. It first ends the sandbox's processes."""
        self._settle_draft("discard")

    def close(self) -> None:
        """Ends the sandbox's processes and its guard. `changes`, `rewind`, `accept` and `discard` still work."""
        with self._lock:
            self._is_closed = True
        self._end_guard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_guard(self, options: Message) -> None:
        self._guard = GuardProcess(options, self._folder, self._approver is not None)
        self._finalizer = weakref.finalize(self, self._guard.close)
        self._listener = None if self._approver is None else attach(self._approver, self.session)

    def _end_guard(self) -> None:
        self._finalizer.detach()
        self._guard.close()
        if self._listener is not None:
            self._listener.join()

    def _running_guard(self) -> GuardProcess:
        """After `accept` or `discard` it starts the next guard, on what is left of the draft or on a new one."""
        with self._lock:
            if self._is_between_drafts and not self._is_closed:
                rest = {"resume_draft": self.session} if self._draft_remains() else {}
                options = {name: value for name, value in self._options.items() if name != "resume_draft"}
                self._start_guard(options | {"draft": True} | rest)
                self._is_between_drafts = False
            return self._guard

    def _settle_draft(self, subcommand: str, *flags: str) -> None:
        """The guard must end first, because a draft cannot change while it is mounted."""
        if not self._is_draft:
            raise UsageError(tr("This sandbox has no draft. Open one with draft=True."))
        with self._lock:
            if self._is_between_drafts and not flags and not self._draft_remains():
                return  # as for a `finally` that discards what an accept may have left
            self._end_guard()
            self._is_between_drafts = True
            self._subcommand(subcommand, "--yes", *flags)

    def _draft_remains(self) -> bool:
        from guardfs.history.drafts.store import draft_of

        return draft_of(self.session) is not None

    def _require_checkpoints(self, paths: Sequence[StrPath] = ()) -> None:
        """Without them, an empty list of changes would pass for proof that nothing changed."""
        for folder in () if self._is_draft else self._guard.unrecorded:
            if not paths or any(is_within(self._absolute(path), folder) for path in paths):
                text = tr(
                    "{folder} has no checkpoints, so its changes are not known. "
                    "Switch them on, or mend what the logger `guardfs` reported at the start.",
                    folder=printable(folder),
                )
                raise IncompleteError(text)

    def _absolute(self, path: StrPath) -> str:
        return os.path.join(self.workspace, os.path.expanduser(path))

    def _path_flags(self, paths: Iterable[StrPath]) -> list[str]:
        return [f"--path={self._absolute(path)}" for path in paths]

    def _subcommand(self, name: str, *flags: str) -> str:
        """Runs one of guardfs's subcommands on this run, and returns its output."""
        done = subprocess.run(
            [*PYTHON, "-m", "guardfs", name, self.session, *flags],
            cwd=self.workspace if os.path.isdir(self.workspace) else "/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            start_new_session=True,
        )
        if done.returncode:
            raise IncompleteError((done.stderr or done.stdout).strip().removeprefix("guardfs: "))
        return done.stdout


def _plain(value: object) -> object:
    """An option's value as JSON can carry it."""
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, int | float):
        return value
    if not isinstance(value, Iterable):
        raise UsageError(tr("{text} cannot be an option's value. Give text, a number or a list.", text=repr(value)))
    return [_plain(each) for each in value]
