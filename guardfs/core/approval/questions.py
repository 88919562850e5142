"""A waiting question, and its form on the wire."""

import math
import os
import time
from collections.abc import Hashable

import trio

from guardfs.base.paths import is_within
from guardfs.base.terms import Operation, Scope
from guardfs.base.text import shortened
from guardfs.base.wire import Message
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

MAX_SHOWN_COMMAND = 16_384
MAX_PARENTS = 8


class Question:
    """What a person is asked about one request, or several identical ones. It is open until `answer` is set."""

    def __init__(
        self, identifier: str, request: Request, diff: str, home: str, timeout: float, task: Task | None = None
    ) -> None:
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
        self.folder = _default_folder(request, home)
        lineage = request.actor.lineage if request.actor else []
        self.raw_command = shortened(request.raw_command, MAX_SHOWN_COMMAND)
        self.parents = [
            {"pid": each.pid, "command": shortened(each.command, MAX_SHOWN_COMMAND // 4)}
            for each in lineage[1 : MAX_PARENTS + 1]
        ]

    def to_json(self) -> Message:
        request = self.request
        return {
            **self.extra,
            "id": self.id,
            "risk_type": request.risk_type,
            "severity": request.severity,
            "approval_message": self.message,
            "explanation": self.explanation,
            "pid": request.pid,
            "raw_command": self.raw_command,
            "parents": self.parents,
            "operation": request.operation,
            "path": request.path,
            **({"target": request.target} if request.target is not None else {}),
            "rule": request.rule,
            "scopes": self.scopes,
            "folder": self.folder,
            "task": self.task and self.task.to_json(),
            "wider": request.wider,
            "diff": self.diff or None,
            "notes": self.notes,
            "waiting": len(self.waiting),
            "asked_at": self.asked_at,
            "expires_at": self.asked_at + self.timeout if self.timeout < math.inf else None,
        }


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


def _default_folder(request: Request, home: str) -> str | None:
    """What scope `command` covers unless the person picks another. None where no folder's grant would reach."""
    paths = [need.name for need in request.needs if need.is_path and not need.protected]
    if not paths or is_within(home, paths[-1]):
        return None
    parent = os.path.dirname(paths[-1])
    # A tree is removed from its leaves up, so the first path says less than the command line does.
    process = request.actor.process if request.actor else None
    named = [os.path.normpath(os.path.join(process.cwd, word)) for word in process.argv[1:]] if process else []
    folders = [each for each in (parent, *named) if is_within(parent, each) and not is_within(home, each)]
    return min(folders, key=len, default=paths[-1] if paths[-1] in (request.path, request.target) else None)
