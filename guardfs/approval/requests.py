"""What the overlay, the exec gate and the hooks bring to the broker, and what they get back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from guardfs.approval.actors import Actor
from guardfs.base.terms import Operation, Outcome, RiskType, Scope, Severity
from guardfs.base.wire import Message


class Kind(StrEnum):
    READ = "read"
    WRITE = "write"
    COMMAND = "command"
    CONTROL = "control"


class Need(NamedTuple):
    """One thing that must be approved: a real path, or a command's key."""

    kind: Kind
    name: str
    protected: bool = False  # only a grant for this exact name will do
    installable: bool = False  # protected, but open to an approved installer
    folder: bool = False  # from a hook: the approval is for all beneath the name too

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
    makes_folder: bool = False
    moves_folder: bool = False
    may_begin_a_save: bool = True  # otherwise `once` covers only this kind of operation
    opens: tuple[str, ...] = ()  # folders that an approved installer may write
    discards: tuple[str, ...] = ()  # what an approved command would destroy
    removes: tuple[str, ...] = ()  # those of them outside the workspace, which it may then delete unasked
    parts: tuple["Request", ...] = ()  # from a hook: each command of its line that has discards
    notes: tuple[str, ...] = ()
    diff: Callable[[], str] | None = field(default=None, compare=False)
    extra: Message = field(default_factory=dict, compare=False)  # more fields for the question's JSON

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
