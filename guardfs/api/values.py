"""The values that the Python interface takes and returns. Their fields have the names that the JSON has."""

from dataclasses import dataclass, fields
from typing import Literal, TypeVar

from guardfs.base.wire import Message

Scope = Literal["once", "task", "command", "session", "always"]
Decision = Literal["allow", "ask", "deny"]


@dataclass(frozen=True, kw_only=True)
class Question:
    """A paused operation that waits for an answer. Its text can come from the sandbox."""

    id: str
    operation: str
    path: str | None
    target: str | None
    host: str | None
    port: int | None
    risk_type: str
    severity: str
    rule: str | None
    approval_message: str
    explanation: str
    notes: list[str]
    diff: str | None
    pid: int | None
    raw_command: str
    scopes: list[Scope]
    folder: str | None
    session: str
    workspace: str
    asked_at: float
    expires_at: float | None


@dataclass(frozen=True)
class Answer:
    """An approver's answer. A yes has a scope, and a no may give the refused program a reason."""

    allow: bool
    scope: Scope = "once"
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """Something that a command tried, and that the policy, an approver or a time-out turned down."""

    operation: str
    path: str | None
    target: str | None
    host: str | None
    port: int | None
    raw_command: str
    risk_type: str
    severity: str
    rule: str | None
    explanation: str
    decision: str
    approver: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a command ended."""

    returncode: int
    stdout: str
    stderr: str
    refused: list[Refusal]
    truncated: bool = False


@dataclass(frozen=True, kw_only=True)
class Change:
    """A path that differs from when the run began."""

    path: str
    change: Literal["added", "changed", "deleted"]
    by: Literal["run", "other", "unknown"]
    recoverable: bool


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A rule that a part of a command line matches."""

    rule: str
    raw_command: str
    verdict: Decision
    risk_type: str
    severity: str
    explanation: str
    path: str | None


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `check` makes of a command line."""

    decision: Decision
    findings: list[Finding]


Value = TypeVar("Value", Question, Refusal, Change, Finding)


def from_json(kind: type[Value], message: Message) -> Value:
    """A field that the JSON leaves out is None, and so is an optional text that it leaves empty."""
    values: Message = {field.name: message.get(field.name) for field in fields(kind)}
    values |= {field.name: None for field in fields(kind) if field.type == str | None and not values[field.name]}
    return kind(**values)
