"""What the overlay, the exec gate, the hooks and the network bring to the broker, and what they get back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Literal, NamedTuple

from guardfs.base.masking import mask_credentials
from guardfs.base.terms import Operation, Outcome, RiskType, Scope, Severity
from guardfs.base.wire import Message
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
    installable: bool = False  # protected, but open to an approved installer
    folder: bool = False  # from a hook: the approval is for all beneath the name too
    owner: str | None = None  # the file whose lock, backup or journal this is
    journal: bool = False  # it is the owner's even if it was there before
    wider: tuple[str, ...] = ()  # names of grants that cover it too, the narrowest first: a domain, a kind of command
    hook: bool = False  # protected as a git hook, and for no other reason

    @property
    def is_path(self) -> bool:
        return self.kind in (Kind.READ, Kind.WRITE)


@dataclass(frozen=True)
class Request:
    operation: Operation
    risk_type: RiskType
    severity: Severity
    message: str  # one sentence on what is about to happen
    needs: tuple[Need, ...]
    explanation: str = ""  # why it matters, from a local template
    path: str | None = None
    target: str | None = None
    actor: Actor | None = None  # None from a hook, whose command has not started yet
    command: str | None = None  # when it is not the actor's present command line
    cwd: str | None = None
    rule: str = ""
    denial: str | None = None  # the reason, if the policy refuses it
    denied_while_off: bool = False
    quiet: bool = False  # with no grant it is refused with no question, message or record
    announced: bool = False  # from a hook under a guard: the change itself comes later, through the gate or overlay
    effect: Effect = Effect.SAVE
    begins_a_save: bool = False  # a delete whose question says that a new file may follow
    shown: object = None  # stands for the new content that the question shows, and differs once that does
    vacates: tuple[str, ...] = ()  # names that it deletes, or moves away
    makes_folder: bool = False
    opens: tuple[str, ...] = ()  # folders that an approved installer may write
    registries: tuple[str, ...] = ()  # hosts, with their ports, that an approved installer may reach
    discards: tuple[str, ...] = ()  # what an approved command would destroy
    removes: tuple[str, ...] = ()  # those of them outside the workspace, which it may then delete unasked
    parts: tuple["Request", ...] = ()  # from a hook: each command of its line that has discards
    notes: tuple[str, ...] = ()
    diff: Callable[[], str] | None = field(default=None, compare=False)
    task: Callable[[], Task | None] | None = field(default=None, compare=False)  # called only to ask
    extra: Message = field(default_factory=dict, compare=False)  # more fields for the question's JSON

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
        """What it is about, for the record of what happened. A command's credentials are masked."""
        if self.operation is Operation.CONNECT:
            return self.needs[0].name
        return self.path or mask_credentials(self.raw_command)

    @property
    def raw_command(self) -> str:
        if self.command is not None:
            return self.command
        return self.actor.process.command if self.actor and self.actor.process else ""

    @property
    def pid(self) -> int | None:
        return self.actor.process.pid if self.actor and self.actor.process else None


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
