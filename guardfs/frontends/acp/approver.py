"""Shows the guard's questions in the editor, and takes the answers.

The guard cannot tell which session a process works for. So a question goes to each session in which a turn runs,
or else to the last used. Before there is a session, it is a form if the editor shows those. Otherwise it waits.

It waits `SESSION_SECONDS` for one, and is then denied unless another approver runs. The first turn lists what was
refused. Cancelling a turn denies the question, unless another session still shows it. When a question closes in any
other way, the editor is told to take it down, and a late answer counts for nothing.
"""

import math
import secrets
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from guardfs.base import presence
from guardfs.base.errors import GuardfsError
from guardfs.base.language import tr
from guardfs.base.terms import Outcome, PromptMode, Scope
from guardfs.base.wire import Message
from guardfs.core.approval.broker import Broker
from guardfs.frontends.acp import cards
from guardfs.frontends.acp.messages import fields
from guardfs.frontends.acp.proxy import Proxy
from guardfs.frontends.acp.screening import FORM, PERMISSION
from guardfs.hints.stderr_notice import refusal_line

APPROVER = "editor"
# The agent may be unable to open a session until it has its answer, so a question waits only this long for one.
SESSION_SECONDS = 10.0


class Copy(NamedTuple):
    """A question as it is shown in one place."""

    request_id: int
    session: str | None  # None for a form
    call_id: str  # random, or the agent could rewrite the question with an update of its own


class EditorApprover:
    def __init__(self, proxy: Proxy, broker: Broker) -> None:
        self._proxy, self._broker = proxy, broker
        self._asks = broker.mode is PromptMode.AUTO
        self._copies: dict[str, list[Copy]] = {}  # by question
        self._is_counted = self._has_had_turn = False
        self._wait_for_session = trio.CancelScope()
        self._count(True)
        proxy.on_change = self._refresh
        broker.listeners.append(self._hear)

    async def run(self) -> None:
        """Gives up on the questions that have found no place to be shown."""
        while True:
            with self._wait_for_session:
                await trio.sleep_forever()
            self._wait_for_session = trio.CancelScope()
            if not self._proxy.sessions:
                self._count(False)
                reason = tr("the editor has no session to ask in yet: start `guardfs prompt`")
                self._deny_unless_others_attend(reason)

    def leave(self) -> None:
        """Call this once the editor has gone."""
        self._count(False)
        while self._copies:
            for copy in self._copies.popitem()[1]:
                self._take_down(copy)
        self._deny_unless_others_attend(tr("the editor was closed"))
        self._asks = False

    def _count(self, reachable: bool) -> None:
        if self._asks and reachable != self._is_counted:
            self._is_counted = reachable
            self._broker.approvers += 1 if reachable else -1

    def _deny_unless_others_attend(self, reason: str) -> None:
        if self._asks and not self._broker.approvers and not presence.someone_attends():
            for question_id in self._unshown():
                self._broker.deny(question_id, "nobody", reason)

    def _unshown(self) -> list[str]:
        return [question_id for question_id in self._broker.pending if not self._copies.get(question_id)]

    def _hear(self, event: Message) -> None:
        match event["event"]:
            case "asked":
                self._refresh()
            case "updated":
                for copy in self._copies.get(event["question"]["id"], ()):
                    self._update(copy, {"content": cards.tool_call(event["question"])["content"]})
            case "closed":
                for copy in self._copies.pop(event["id"], ()):
                    self._take_down(copy, event["decision"] == Outcome.ALLOW)
            case "alert" | "warning":
                self._proxy.notices.append(event["text"])
                self._refresh()

    def _refresh(self) -> None:
        proxy = self._proxy
        self._tell_notices()
        if not self._asks:
            return
        if proxy.sessions:
            self._count(True)
            for copies in self._copies.values():  # a form belongs to a request, which is over by now
                if copies and copies[0].session is None:
                    self._take_down(copies.pop())
        for question_id in self._unshown():
            self._show(self._broker.describe(self._broker.pending[question_id]))
        if not self._unshown():
            self._wait_for_session.deadline = math.inf
        elif self._wait_for_session.deadline == math.inf:
            self._wait_for_session.deadline = trio.current_time() + SESSION_SECONDS

    def _tell_notices(self) -> None:
        """An editor shows the agent's text only during a turn."""
        proxy = self._proxy
        if not (busy := proxy.busy_sessions):
            return
        refusals = () if self._has_had_turn else self._broker.refusals
        lines = [*proxy.notices, *dict.fromkeys(refusal_line(*each).removeprefix("guardfs: ") for each in refusals)]
        proxy.notices, self._has_had_turn = [], True
        if lines:
            block = cards.code_block([line if line.startswith(" ") else f"guardfs: {line}" for line in lines])
            content = {"type": "text", "text": f"\n{block}\n"}
            proxy.update(busy[-1], {"sessionUpdate": "agent_message_chunk", "content": content})

    def _show(self, question: Message) -> None:
        proxy, copies = self._proxy, self._copies.setdefault(question["id"], [])
        for session in proxy.busy_sessions or proxy.sessions[-1:]:
            call_id = f"guardfs-{secrets.token_hex(16)}"
            call = {"toolCallId": call_id, **cards.tool_call(question)}
            proxy.update(session, {"sessionUpdate": "tool_call", **call})
            params = {"sessionId": session, "toolCall": call, "options": cards.options(question)}
            request_id = proxy.request(PERMISSION, params, partial(self._hear_choice, question["id"], call_id))
            copies.append(Copy(request_id, session, call_id))
        if not copies and proxy.shows_forms and proxy.editor_requests:
            params = cards.form(question) | {"requestId": next(reversed(proxy.editor_requests))}
            copies.append(Copy(proxy.request(FORM, params, partial(self._hear_form, question["id"])), None, ""))

    def _hear_choice(self, question_id: str, call_id: str, response: Message) -> None:
        outcome = fields(fields(response.get("result")).get("outcome"))
        copies = self._copies[question_id]
        if outcome.get("outcome") == "selected":
            self._answer(question_id, outcome.get("optionId"))
        elif len(copies) == 1:
            self._broker.deny(question_id, APPROVER, tr("the editor cancelled the question"))
        else:  # that session's turn was cancelled, and the question may be another's
            cancelled = next(copy for copy in copies if copy.call_id == call_id)
            copies.remove(cancelled)
            self._take_down(cancelled)

    def _hear_form(self, question_id: str, response: Message) -> None:
        if "error" in response:
            self._proxy.shows_forms = False
            del self._copies[question_id]
            return
        result = fields(response["result"])
        is_accepted = result.get("action") == "accept"
        self._answer(question_id, fields(result.get("content")).get("answer") if is_accepted else cards.DENY)

    def _answer(self, question_id: str, choice: object) -> None:
        if choice not in self._broker.pending[question_id].scopes:
            self._broker.deny(question_id, APPROVER)
            return
        with suppress(GuardfsError):  # the broker has then denied it, with the cause as the reason
            self._broker.approve(question_id, APPROVER, Scope(str(choice)))

    def _take_down(self, copy: Copy, is_allowed: bool = False) -> None:
        self._proxy.withdraw(copy.request_id)
        self._update(copy, {"status": "completed" if is_allowed else "failed"})

    def _update(self, copy: Copy, changes: Message) -> None:
        if copy.session is not None:
            self._proxy.update(
                copy.session, {"sessionUpdate": "tool_call_update", "toolCallId": copy.call_id, **changes}
            )
