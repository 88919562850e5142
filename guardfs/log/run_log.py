"""Turns what happens in one run into rows of the log.

A run that is refused things in a loop must not flood the log. After 20,000 different refusals, or 200 repeats, only one
a second gets a row, whose `left_out` counts the rest.
"""

import shlex
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials, mask_fields
from guardfs.base.terms import EXEMPTION, Operation, Outcome, Scope
from guardfs.base.text import shortened
from guardfs.base.wire import Message
from guardfs.core.approval.requests import Answer, CommandRequest, ConnectionRequest, HookRequest, Kind, Record, Request
from guardfs.log.store import Log, Row

MAX_TEXT = 4096
_MAX_REPEATED_TEXT = 512  # of the command line in each row under a grant
_KINDS = {Operation.EXEC: "command", Operation.CONTROL: "command", Operation.CONNECT: "network"}
_REMEMBERED = 4096
_DISTINCT_REFUSALS = 20_000  # each of this many gets a row
_REPEATS_AT_ONCE = 200  # rows for all other refusals; after them, one a second
_MAX_UNSTORED = 200
_MAX_PATHS = 200  # of one request


class RunLog:
    """Writes one run's rows, and passes each to `stored` in the same thread. An answer replaces its question's row.

    `facts` are further fields of the run's first row.
    """

    def __init__(
        self,
        log: Log,
        session: str,
        command: Sequence[str],
        workspaces: Sequence[str],
        stored: Callable[[Row], None],
        **facts: object,
    ) -> None:
        self.describers: list[Callable[[Record], Message]] = []  # each gives further fields of a request's row
        self.unstored: list[Row] = []  # the refusals and escapes that the log could not take
        self._facts = facts
        self._refused: set[int] = set()  # hashes
        self._log = log
        self._session = session
        self._stored = stored
        self._command = command
        self._workspaces = workspaces
        self._started = False
        self._start_lock = threading.Lock()
        self._waiting: dict[str | None, Row] = {}
        self._approved: dict[Hashable, Answer] = {}
        self._refusals_due = 0.0  # the moment at which the rows so far would have been written at one a second
        self._left_out = 0
        self._traffic: dict[object, Row] = {}

    def start(self) -> None:
        """Store the run's first row, unless it is there already."""
        with self._start_lock:
            if not self._started:
                details = {"command": _masked(shlex.join(self._command)), "workspaces": list(self._workspaces)}
                self._stored(self._log.append(self._session, "session", {"event": "started", **details, **self._facts}))
                self._started = True

    def note(self, event: str, **details: object) -> None:
        self.start()
        self._stored(self._log.append(self._session, "session", {"event": event, **details}))

    def escape(self, path: str, operation: str) -> None:
        self._stored(self._append("escape", escape_details(operation), path))

    def traffic(self, key: object, details: Message) -> None:
        """One program's connections to one host. A later row for the same key replaces this one."""
        self.start()
        details = details | {
            "event": "connected",
            "operation": Operation.CONNECT,
            "command": _masked(details["command"]),
        }
        row = self._log.append(self._session, "network", details, decision="allow", replacing=self._traffic.get(key))
        self._traffic[key] = row
        self._stored(row)

    def record(self, record: Record) -> None:
        """Logs a question, an answer, or an operation that passed or was refused unasked."""
        request, answer = record.request, record.answer
        if record.event == "passed" and answer and self._is_logged_by_an_answer(request, answer):
            return
        if record.event == "passed" and request.operation is Operation.CONNECT:  # `traffic` has its row
            return
        if record.event == "refused" and not self._is_new_refusal(record) and self._is_flooded():
            self._left_out += 1
            return
        asked = self._waiting.get(record.question_id)
        # By the time of the answer the process may be gone, and its command line with it.
        details = (asked.details if asked else _described(record)) | {"event": record.event}
        for describe in self.describers:
            details |= describe(record)
        if record.question_id is not None:
            details["question"] = record.question_id
        if answer is not None:
            details |= {"approver": answer.approver, "scope": answer.scope, "reason": _masked(answer.reason)}
        if record.event == "refused" and self._left_out:
            details["left_out"], self._left_out = self._left_out, 0
        kind = _KINDS.get(request.operation, "file")
        decision = answer.outcome.value if answer else None
        row = self._append(kind, details, request.path, request.target, decision, asked)
        if record.event == "asked":
            self._waiting[record.question_id] = row
        elif record.event == "answered":
            self._waiting.pop(record.question_id, None)
            if answer and answer.allowed:
                self._remember(request, answer)
        self._stored(row)

    def _append(
        self,
        kind: str,
        details: Message,
        path: str | None,
        target: str | None = None,
        decision: str | None = None,
        replacing: Row | None = None,
    ) -> Row:
        details, path, target = mask_fields({"details": details, "path": path, "target": target}).values()
        try:
            self.start()
            return self._log.append(self._session, kind, details, path, target, decision, replacing)
        except GuardfsError:
            if (kind == "escape" or decision not in (None, Outcome.ALLOW)) and len(self.unstored) < _MAX_UNSTORED:
                self.unstored.append(Row(0, time.time(), self._session, kind, path, target, decision, details))
            raise

    def _is_new_refusal(self, record: Record) -> bool:
        request, known = record.request, len(self._refused)
        if known < _DISTINCT_REFUSALS:
            self._refused.add(hash((request.operation, request.subject, request.target, record.answer)))
        return len(self._refused) > known

    def _is_flooded(self) -> bool:
        """Whether repeated refusals come too fast to get a row each."""
        now = time.monotonic()
        if self._refusals_due - now > _REPEATS_AT_ONCE:
            return True
        self._refusals_due = max(self._refusals_due, now) + 1
        return False

    def _remember(self, request: Request, answer: Answer) -> None:
        for subject in _subjects(request):
            self._approved.pop(subject, None)
            self._approved[subject] = answer
        while len(self._approved) > _REMEMBERED:
            del self._approved[next(iter(self._approved))]

    def _is_logged_by_an_answer(self, request: Request, grant: Answer) -> bool:
        """Whether the row of an earlier answer covers a change that passed, so that it needs no row of its own.

        The answer `once` covers a whole save of its file. A wider one covers only the first change that it lets by.
        """
        subjects = _subjects(request)
        if grant.approver == EXEMPTION or not subjects or not all(subject in self._approved for subject in subjects):
            return False
        scopes = {self._approved[subject].scope for subject in subjects}
        if grant.scope is Scope.ONCE:
            return scopes == {Scope.ONCE}
        for subject in subjects:
            del self._approved[subject]
        return Scope.ONCE not in scopes


def escape_details(operation: str) -> Message:
    return {"event": "escape", "operation": operation, "reason": tr("The watcher cannot tell who made this change.")}


def _subjects(request: Request) -> set[Hashable]:
    """The paths or needs that a request's row names."""
    if request.path is None:
        return set(request.needs)
    return {(request.operation is Operation.READ, path) for path in (request.path, request.target) if path}


def _described(record: Record) -> Message:
    request = record.request
    return {
        "operation": request.operation,
        "command": _masked(request.raw_command, _MAX_REPEATED_TEXT if record.event == "passed" else MAX_TEXT),
        "pid": request.pid,
        "risk_type": request.risk_type,
        "severity": request.severity,
        "rule": request.rule,
        **(request.details if isinstance(request, ConnectionRequest) else {}),
        **({"wider": request.wider[-1]} if request.wider else {}),
        **{name: value for name, value in _particulars(request).items() if value},
    }


def _particulars(request: Request) -> Message:
    """What a review needs to name a remedy."""
    return {
        "writes": [need.name for need in request.needs if need.kind is Kind.WRITE][:_MAX_PATHS],
        "protected": [need.name for need in request.needs if need.is_path and need.protected][:_MAX_PATHS],
        "makes_folder": request.makes_folder,
        "cwd": request.cwd if isinstance(request, CommandRequest | HookRequest) else None,
        "tool": request.details.get("tool"),
        "subcommand": _masked(request.details.get("effective_subcommand") or ""),
    }


def _masked(text: str, limit: int = MAX_TEXT) -> str:
    if len(text) > 2 * limit:
        # Half a credential has lost the shape that gives it away, so the cut falls between words.
        text = text[: 2 * limit].rpartition(" ")[0] + " …"
    return shortened(_without_credentials(text), limit)


_without_credentials = lru_cache(maxsize=64)(mask_credentials)
