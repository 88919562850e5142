"""What the overlay, the exec gate, the hooks and the network bring to the broker, and what they get back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Literal, NamedTuple

from guardfs.base.hosts import Destination
from guardfs.base.masking import mask_credentials
from guardfs.base.terms import Operation, Outcome, RiskType, Scope, Severity
from guardfs.base.wire import Message
from guardfs.core.approval.changes import Change
from guardfs.core.approval.tasks import Task
from guardfs.core.process.tree import Actor


class Kind(StrEnum):
    READ = "read"
    WRITE = "write"
    COMMAND = "command"
    CONTROL = "control"
    NETWORK = "network"


class Effect(Enum):
    """What a request does to its files."""

    METADATA = auto()
    APPEND = auto()
    REMOVE = auto()
    SAVE = auto()  # creates, overwrites, links or renames. Also the effect of a request that is about no file.
    MOVE_FOLDER = auto()


class Need(NamedTuple):
    """One thing that must be approved: a real path, a command's key, or a host and port."""

    kind: Kind
    name: str
    protected: bool = False  # only a grant for this exact name will do
    installable: bool = False  # protected, but an approved installer may write it
    folder: bool = False  # from a hook: the approval is for all beneath the name too
    owner: str | None = None  # the file whose lock, backup or journal this is
    journal: bool = False  # a grant for `owner` covers it even if it existed before the save
    wider: tuple[str, ...] = ()  # names of grants that cover it too, the narrowest first: a domain, a kind of command
    hook: bool = False  # protected as a git hook, and for no other reason

    @property
    def is_path(self) -> bool:
        return self.kind in (Kind.READ, Kind.WRITE)


class Tool(NamedTuple):
    """How the classifier names a command."""

    tool: str | None
    effective_subcommand: str | None
    scope_hint: str | None


@dataclass(frozen=True, kw_only=True)
class Request:
    """What all requests have: who wants what, the policy's verdict on it, and any text that its maker brings."""

    operation: Operation
    needs: tuple[Need, ...] = ()
    actor: Actor | None = None  # the calling process. None from a hook, whose command has not started yet
    command: str | None = None  # when it is not the actor's present command line
    path: str | None = None
    target: str | None = None

    risk_type: RiskType
    severity: Severity
    rule: str = ""
    explanation: str = ""  # why the rule matters
    denial: str | None = None  # the reason, if the policy refuses it
    denied_while_off: bool = False  # the denial holds even after `guardfs off`
    quiet: bool = False  # with no grant it is refused with no question, message or record

    message: str = ""  # one sentence on what is about to happen. Where it is empty, a hint words it
    notes: tuple[str, ...] = ()
    diff: Callable[[], str] = field(default=str, compare=False)  # called only to ask

    # Grants read these on any request. `FileRequest` and `HookRequest` make fields of those that they can set.
    effect = Effect.SAVE
    makes_folder = False
    announced = False

    @property
    def details(self) -> Message:
        """This type's own fields in a question's JSON."""
        return {}

    @property
    def destructive_commands(self) -> tuple["CommandRequest", ...]:
        """The commands that an approval lets destroy files, with no further question about those files."""
        return ()

    @property
    def may_be_asked(self) -> bool:
        return self.denial is None and not self.quiet

    @property
    def wider(self) -> tuple[str, ...]:
        """The names under which one grant would cover all of its needs, the narrowest first."""
        first = self.needs[0].wider if self.needs else ()
        return tuple(name for name in first if all(name in need.wider for need in self.needs))

    @property
    def subject(self) -> str:
        """The path or command to name in the log and the summary. A command's credentials are masked."""
        return self.path or mask_credentials(self.raw_command)

    @property
    def raw_command(self) -> str:
        if self.command is not None:
            return self.command
        return self.actor.process.command if self.actor and self.actor.process else ""

    @property
    def pid(self) -> int | None:
        return self.actor.process.pid if self.actor and self.actor.process else None


@dataclass(frozen=True, kw_only=True)
class FileRequest(Request):
    """A read or a change of files."""

    change: Change | None = None  # None where one question covers all the files that a command will write
    about: str | None = None  # the file that is being saved, where the change only begins that save
    link_text: str | None = None  # what a new symlink would point to
    effect: Effect = Effect.SAVE
    makes_folder: bool = False
    begins_a_save: bool = False  # a delete whose question says that a new file may follow
    shown: object = None  # identifies the new content that the question shows, and differs once that does
    vacates: tuple[str, ...] = ()  # names that it deletes, or moves away
    moved_away: tuple[str, ...] = ()  # what `mv` removes from a native folder once it has made this copy
    task: Callable[[], Task | None] | None = field(default=None, compare=False)  # called only to ask

    @property
    def destructive_commands(self) -> tuple["CommandRequest", ...]:
        return (_command_within(self, self.command, self.moved_away),) if self.moved_away else ()


@dataclass(frozen=True, kw_only=True)
class CommandRequest(Request):
    """A program that is about to start."""

    operation: Operation = Operation.EXEC
    cwd: str | None = None
    tool: Tool | None = None
    opens: tuple[str, ...] = ()  # folders that an approved installer may write
    discards: tuple[str, ...] = ()  # what it would destroy
    removes: tuple[str, ...] = ()  # those of them outside the workspace, which it may then delete unasked
    task: Callable[[], Task | None] | None = field(default=None, compare=False)  # called only to ask

    @property
    def details(self) -> Message:
        return self.tool._asdict() if self.tool else {}

    @property
    def destructive_commands(self) -> tuple["CommandRequest", ...]:
        return (self,) if self.discards else ()


@dataclass(frozen=True, kw_only=True)
class ConnectionRequest(Request):
    """A connection to a host outside the sandbox."""

    operation: Operation = Operation.CONNECT
    risk_type: RiskType = RiskType.NETWORK_ACCESS
    destination: Destination

    @property
    def details(self) -> Message:
        return {"host": self.destination.host, "port": self.destination.port}

    @property
    def subject(self) -> str:
        return str(self.destination)


@dataclass(frozen=True, kw_only=True)
class HookRequest(Request):
    """An agent's whole tool call, before any of it has started."""

    cwd: str
    tool: Tool
    commands: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each command that destroys files, with those files
    announced: bool = False  # under a guard: the change itself comes later, through the exec gate or the overlay

    @property
    def details(self) -> Message:
        return self.tool._asdict()

    @property
    def destructive_commands(self) -> tuple[CommandRequest, ...]:
        return tuple(_command_within(self, command, paths, self.cwd) for command, paths in self.commands)


@dataclass(frozen=True, kw_only=True)
class ControlRequest(Request):
    """An action of the guard itself, such as switching off or rewinding. It can only be approved once."""

    operation: Operation = Operation.CONTROL


def _command_within(
    whole: Request, command: str | None, discards: tuple[str, ...], cwd: str | None = None
) -> CommandRequest:
    return CommandRequest(
        risk_type=whole.risk_type,
        severity=whole.severity,
        actor=whole.actor,
        command=command,
        cwd=cwd,
        discards=discards,
    )


class Answer(NamedTuple):
    outcome: Outcome
    approver: str  # a client's name, or the guard's own cause: "policy", "timeout", "off", "grant" ...
    scope: Scope | None = None
    reason: str = ""

    @property
    def allowed(self) -> bool:
        return self.outcome is Outcome.ALLOW


class Record(NamedTuple):
    """For the log. `passed` is an operation going ahead under a grant or while off; `refused` had no question."""

    event: Literal["asked", "answered", "refused", "passed"]
    request: Request
    answer: Answer | None = None
    question_id: str | None = None
