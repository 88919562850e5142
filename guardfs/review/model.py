"""A run's review. The fields are those of `guardfs review --json`. Paths are absolute, and all text is untrusted."""

from dataclasses import dataclass, is_dataclass
from typing import Any, Literal

from guardfs.base.terms import ACCEPT_SESSION_PREFIX
from guardfs.base.wire import Message

State = Literal["running", "ended", "killed", "unguarded"]  # the end of a run under hooks alone is never seen
Verb = Literal["added", "changed", "deleted"]


@dataclass(frozen=True)
class Run:
    session: str
    command: str
    started: float
    state: State
    workspaces: tuple[str, ...] = ()
    status: int | None = None
    unattended: bool = False
    network: str | None = None
    draft_id: str | None = None  # of the draft that it wrote to

    @property
    def recorded_as(self) -> str:
        """The session under which the history has its changes. A draft's get there when they are accepted."""
        return ACCEPT_SESSION_PREFIX + self.draft_id if self.draft_id else self.session


@dataclass(frozen=True)
class PathChange:
    """What happened to one path over the whole run. A folder is listed only if nothing in it is."""

    path: str
    change: Verb
    by: Literal["run", "other", "unknown"]
    recoverable: bool  # whether `way_back` would restore it. Never for somebody else's change
    way_back: Literal["rewind", "undo", "discard"] | None = None
    reason: str = ""  # why it is not recoverable
    workspace: str | None = None  # the one that holds it
    command: str | None = None  # the last that changed it, where that is known
    command_number: int | None = None  # for `rewind --command`
    is_folder: bool = False
    dependencies: bool = False  # a dependency or cache folder, which stands for all that it holds
    within: str | None = None  # the outermost folder above it that came or went whole
    build_folder: str | None = None  # the folder of build output that holds it
    undone: bool = False  # it has been taken back since
    protected: bool = False  # in a draft: it lands only if it is named
    conflict: str = ""  # in a draft: why it cannot be accepted


@dataclass(frozen=True)
class WorkspaceHistory:
    """A workspace of which the run has checkpoints."""

    path: str
    checkpoint: str  # the run's first
    rewind: str | None  # the command that takes the run's changes back, if any are left
    left: tuple[str, ...]  # the paths that this command would leave as they are
    git_changed: bool
    git_damaged: bool
    lost_files: bool  # the run deleted something other than build output


@dataclass(frozen=True)
class Host:
    host: str
    port: int
    connections: int
    sent: int
    received: int
    commands: tuple[str, ...]


@dataclass(frozen=True)
class Decision:
    """An operation that needed approval. Like ones are merged, and counted."""

    operation: str
    subject: str  # a path, a command line, or a host and port
    path: str | None
    target: str | None
    command: str
    risk_type: str
    approver: str  # a client's name, or the guard's own cause, such as "policy", "unattended" or "grant"
    reason: str
    count: int = 1
    asked: bool = False
    remedy: str = ""  # what would allow a refused one, or take back one that an unattended run let through


@dataclass(frozen=True)
class Escape:
    path: str
    operation: str
    checkpoint: str | None  # a rewind to it takes the change back


@dataclass(frozen=True)
class Review:
    run: Run
    histories: tuple[WorkspaceHistory, ...]
    changes: tuple[PathChange, ...]
    undo_sessions: tuple[str, ...]  # for `undo --session`. An accept and each call of a hook have their own
    hosts: tuple[Host, ...]
    allowed: tuple[Decision, ...]
    refused: tuple[Decision, ...]
    refused_count: int  # also counts the repeats that the log left out
    unanswered: tuple[Decision, ...]
    protected_by_tasks: tuple[str, ...]  # a task's question may have named only their folder
    escapes: tuple[Escape, ...]
    warnings: tuple[str, ...]
    policy: str  # TOML that would have spared the run's questions
    draft_waits: bool = False  # the run's draft has been neither accepted whole nor discarded
    commits: tuple[str, ...] = ()  # in words, the draft's commits and where an accept would move its branches

    @property
    def session(self) -> str:
        return self.run.session

    @property
    def draft(self) -> bool:
        return self.run.draft_id is not None

    def to_json(self) -> Message:
        fields: Message = _plain(self)
        run: Message = fields.pop("run")
        return run | {"draft": self.draft} | fields


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [*map(_plain, value)]
    return {name: _plain(field) for name, field in vars(value).items()} if is_dataclass(value) else value
