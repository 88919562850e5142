"""Holds one guard's questions and grants. The first answer wins."""

import os
from collections import deque
from collections.abc import Callable, Hashable
from itertools import count

import trio

from guardfs.base import presence, settings
from guardfs.base.errors import GuardfsError, ProtocolError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.base.terms import UNATTENDED, Outcome, PromptMode, Scope
from guardfs.base.text import printable
from guardfs.base.wire import Message
from guardfs.core.approval.denials import Denials
from guardfs.core.approval.grants import Grant, Grants
from guardfs.core.approval.questions import Question, merge_key
from guardfs.core.approval.requests import Answer, CommandRequest, FileRequest, Kind, Record, Request
from guardfs.core.approval.saved_grants import SavedGrants

MAX_WAITING = 256
_REPEAT_SECONDS = 1.0


class Broker:
    """Files questions, takes their answers, and calls the functions in its lists.

    `describe` gives a question the form that approvers get.
    `recorders` store each `Record`; one that raises `GuardfsError` turns an approval into a denial.
    `annotators` may add to a new question before anyone sees it.
    `listeners` get the events of a `watch` connection, and must not block.
    `on_refusal` hears of each request that was turned down, while its process still waits.
    """

    def __init__(
        self,
        session: str,
        describe: Callable[[Question], Message],
        mode: PromptMode = PromptMode.SOCKET,
        timeout: float = 300,
        saved: SavedGrants | None = None,
    ) -> None:
        self.session = session
        self.describe = describe
        self.mode = mode
        self.timeout = timeout
        self.is_unattended = False
        self._enabled = True
        self._switched_on: object = None
        self.approvers = 0  # terminals and attached clients that can reach a person
        self.grants = Grants(session, saved)
        self.pending: dict[str, Question] = {}
        self.refusals: deque[tuple[Request, Answer]] = deque(maxlen=200)
        self.refusal_count = 0
        self.recorders: list[Callable[[Record], None]] = []
        self.annotators: list[Callable[[Question], None]] = []
        self.listeners: list[Callable[[Message], None]] = []
        self.on_refusal: list[Callable[[Request, Answer], None]] = []
        self.waiting = 0
        self.denials = Denials()
        self._by_key: dict[Hashable, Question] = {}
        self._last_refused: dict[Hashable, float] = {}
        self._serial = count(1)

    @property
    def enabled(self) -> bool:
        """Whether the guard is on. While it is off, each call checks for a `guardfs on` that it missed."""
        self._enabled = self._enabled or settings.last_switch_on() != self._switched_on
        return self._enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        self._enabled = enabled
        self._switched_on = None if enabled else settings.last_switch_on()

    def covering(self, request: Request) -> list[Grant] | None:
        """The grants under which a request needs no question, or None. While the guard is off it needs no grant."""
        return self.grants.covering(request) if self.enabled else []

    def record(self, record: Record) -> None:
        """Raises `GuardfsError` if it cannot be stored."""
        for store in self.recorders:
            store(record)

    def refuse(self, request: Request, answer: Answer) -> Answer:
        """Turn a request down with no question."""
        if self._announce_refusal(request, answer):
            self._try_record(Record("refused", request, answer))
        return answer

    def refuse_without_asking(self, request: Request) -> Answer | None:
        """Refuses a request that nobody can be asked about, or that was just denied. None if it may be asked."""
        if self.is_unattended:
            answer = Answer(Outcome.DENY, UNATTENDED, reason=tr("this run is unattended, so carry on without it"))
        elif self.mode is PromptMode.NONE:
            answer = Answer(Outcome.DENY, "nobody", reason=tr("this guard has no approver (--prompt none)"))
        elif self.mode is PromptMode.AUTO and not self.approvers and not presence.someone_attends():
            answer = Answer(Outcome.DENY, "nobody", reason=tr("nobody is there to ask: start `guardfs prompt`"))
        elif standing := self.denials.standing(request):
            answer = standing
        elif self.waiting >= MAX_WAITING:
            answer = Answer(Outcome.DENY, "overload", reason=tr("too many operations are waiting already"))
        else:
            return None
        return self.refuse(request, answer)

    async def ask(self, request: Request) -> Answer:
        """Wait for a person. An approval leaves a grant for `covering` to find; cancelling withdraws the request."""
        if refusal := self.refuse_without_asking(request):
            return refusal
        try:
            question = self._find_or_add_question(request)
        except GuardfsError as error:
            return self.refuse(request, Answer(Outcome.DENY, "log", reason=str(error)))
        self.waiting += 1
        try:
            with trio.move_on_at(question.deadline):
                await question.closed.wait()
            if question.answer is None:
                reason = tr("nobody answered within {seconds} seconds", seconds=f"{self.timeout:g}")
                return self._close(question, Answer(Outcome.TIMEOUT, "timeout", reason=reason))
            return question.answer
        finally:
            self.waiting -= 1
            if question.answer is None:
                self._withdraw(question, request)

    def approve(self, question_id: str, approver: str, scope: Scope = Scope.ONCE, folder: str | None = None) -> None:
        question = self._open_question(question_id)
        folder = _checked_folder(question, scope, folder)
        answer = Answer(Outcome.ALLOW, approver, scope)
        try:
            self.record(Record("answered", question.request, answer, question.id))
            if scope is Scope.TASK and question.task is not None:
                self.grants.add_task(question.task, question.request, question.states)
            elif scope is not Scope.ONCE:
                self.grants.add_lasting(question.request, scope, folder)
            for request in question.waiting:
                # A merged request was not the one shown, so it gets no more than itself.
                if scope is Scope.ONCE or self.grants.covering(request) is None:
                    self.grants.add_once(request, question.states)
        except GuardfsError as error:
            self._close(question, Answer(Outcome.DENY, "log", reason=str(error)))
            raise
        self._finish(question, answer)
        if scope is not Scope.ONCE:
            self._release_covered(answer)

    def deny(self, question_id: str, approver: str, reason: str = "") -> None:
        self._close(self._open_question(question_id), Answer(Outcome.DENY, approver, reason=reason))

    def switch(self, enabled: bool) -> None:
        self.enabled = enabled
        self._release_covered(Answer(Outcome.ALLOW, "off"))
        self.publish({"event": "switched", "enabled": enabled})

    def updated(self, question: Question) -> None:
        """Tell approvers that a question has gained something, such as a model's explanation."""
        if question.answer is None:
            self.publish({"event": "updated", "question": self.describe(question)})

    def publish(self, event: Message) -> None:
        for listener in list(self.listeners):
            listener(event)

    def _open_question(self, question_id: str) -> Question:
        if question_id not in self.pending:
            raise ProtocolError(tr("No question {id} is waiting. `guardfs pending` lists them.", id=question_id))
        return self.pending[question_id]

    def _find_or_add_question(self, request: Request) -> Question:
        # Before the diff is read: if the file changes in between, the answer must not count.
        task = request.task() if isinstance(request, FileRequest | CommandRequest) and request.task else None
        paths = [need.name for need in request.needs if need.kind is Kind.WRITE]
        paths += [reach.path for reach in task.reaches] if task else []
        states = {path: self.grants.states.of(path) for path in paths}
        diff = request.diff()
        key = merge_key(request, diff)
        if question := self._by_key.get(key):
            question.waiting.append(request)
            self.updated(question)
            return question
        question = Question(f"{self.session}-{next(self._serial)}", request, diff, self.timeout, task)
        question.waiting.append(request)
        question.states = states
        for path in self.grants.outdated(request):
            question.notes.append(tr("{path} has changed since you were asked.", path=printable(path)))
        for annotate in self.annotators:
            annotate(question)
        self.record(Record("asked", request, None, question.id))
        self._by_key[key] = self.pending[question.id] = question
        self.publish({"event": "asked", "question": self.describe(question)})
        return question

    def _withdraw(self, question: Question, request: Request) -> None:
        answer = Answer(Outcome.WITHDRAWN, "process", reason=tr("it was interrupted while it waited"))
        self.denials.note(request, answer)
        question.waiting = [each for each in question.waiting if each is not request]
        if question.waiting:
            self.updated(question)
        else:
            self._close(question, answer)

    def _release_covered(self, answer: Answer) -> None:
        for question in list(self.pending.values()):
            if all(self.covering(request) is not None for request in question.waiting):
                self._close(question, answer)

    def _close(self, question: Question, answer: Answer) -> Answer:
        # An approval that cannot be stored here fails again in `authorize`, before anything changes.
        self._try_record(Record("answered", question.request, answer, question.id))
        self._finish(question, answer)
        return answer

    def _finish(self, question: Question, answer: Answer) -> None:
        question.answer = answer
        del self.pending[question.id]
        del self._by_key[merge_key(question.request, question.diff)]
        if answer.allowed:
            self.denials.forgive(question.request)
        else:
            distinct = {(each.raw_command, self.denials.group_of(each)): each for each in question.waiting}
            for request in distinct.values():
                self.denials.note(request, answer)
            for request in question.waiting:
                self._announce_refusal(request, answer, always=True)
        question.closed.set()
        self.publish(
            {"event": "closed", "id": question.id, "decision": answer.outcome, "approver": answer.approver}
            | {"scope": answer.scope, "reason": answer.reason}
        )

    def _announce_refusal(self, request: Request, answer: Answer, always: bool = False) -> bool:
        """Counts a refusal and calls `on_refusal`. Returns False, and does neither, for a process's instant retry."""
        now, key = trio.current_time(), (request.needs, request.actor and request.actor.identity)
        if not always and request.actor and now - self._last_refused.get(key, -_REPEAT_SECONDS) < _REPEAT_SECONDS:
            return False
        if len(self._last_refused) > 4 * MAX_WAITING:
            self._last_refused.clear()
        self._last_refused[key] = now
        self.refusals.append((request, answer))
        self.refusal_count += 1
        for hear in self.on_refusal:
            hear(request, answer)
        return True

    def _try_record(self, record: Record) -> None:
        try:
            self.record(record)
        except GuardfsError as error:
            self.publish({"event": "warning", "text": str(error)})


def _checked_folder(question: Question, scope: Scope, folder: str | None) -> str | None:
    if scope not in question.scopes:
        offered = ", ".join(question.scopes)
        raise ProtocolError(
            tr("Scope {scope} is not offered here. Choose from: {offered}.", scope=scope, offered=offered)
        )
    if folder is None:
        return question.folder if scope is Scope.COMMAND else None
    if scope in (Scope.ONCE, Scope.TASK):
        raise ProtocolError(tr("A folder needs the scope command, session or always."))
    if folder in question.request.wider:
        return folder
    paths = [need.name for need in question.request.needs if need.is_path]
    if not os.path.isabs(folder) or not any(is_within(path, os.path.normpath(folder)) for path in paths):
        raise ProtocolError(tr("{folder} does not hold the path in question. Name a folder above it.", folder=folder))
    return os.path.normpath(folder)
