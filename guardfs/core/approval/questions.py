"""A waiting question: which requests share it, and which scopes it offers."""

import time
from collections.abc import Hashable

import trio

from guardfs.base.terms import Operation, Scope
from guardfs.core.approval.file_states import FileState
from guardfs.core.approval.requests import (
    Answer,
    CommandRequest,
    ControlRequest,
    FileRequest,
    HookRequest,
    Kind,
    Request,
)
from guardfs.core.approval.tasks import Task


class Question:
    """What a person is asked about one request, or several identical ones. It is open until `answer` is set."""

    def __init__(self, identifier: str, request: Request, diff: str, timeout: float, task: Task | None = None) -> None:
        self.id = identifier
        self.request = request
        self.waiting: list[Request] = []
        self.diff = diff
        self.states: dict[str, FileState] = {}  # of the files that it would change
        self.task = task
        self.message, self.explanation = request.message, request.explanation
        self.notes = list(request.notes)
        self.extra = request.details
        self.answer: Answer | None = None
        self.closed = trio.Event()
        self.asked_at = time.time()
        self.timeout = timeout
        self.deadline = trio.current_time() + timeout
        self.scopes = [*_scopes(request), *([Scope.TASK] if task or request.operation is Operation.CONNECT else ())]
        self.folder: str | None = None  # what scope `command` covers unless the person picks another. A hint sets it


def merge_key(request: Request, diff: str) -> Hashable:
    """Requests with equal keys share a question. Where it matters who asks, the command is part of the key."""
    sensitive = any(need.protected or need.kind not in (Kind.WRITE, Kind.NETWORK) for need in request.needs)
    operation = Operation.WRITE if request.operation is Operation.CREATE else request.operation
    begins_a_save = isinstance(request, FileRequest) and request.begins_a_save
    cwd = request.cwd if isinstance(request, CommandRequest | HookRequest) else None
    change = operation, request.effect, begins_a_save, request.needs, request.target, diff
    return change, cwd, request.raw_command if sensitive else None


def _scopes(request: Request) -> list[Scope]:
    if isinstance(request, ControlRequest):
        return [Scope.ONCE]
    process = request.actor.process if request.actor else None
    if request.actor is None or process is None:
        return [Scope.ONCE, Scope.SESSION, Scope.ALWAYS]
    if request.operation is not Operation.EXEC and request.actor.processes.is_agent(process):
        return [Scope.ONCE, Scope.SESSION, Scope.ALWAYS]
    return [Scope.ONCE, Scope.COMMAND, Scope.SESSION, Scope.ALWAYS]
