"""Pushes the questions that have waited a while, and takes the answers from their buttons.

A button posts a secret to a second topic, which the daemon follows. So no port is open on this machine.
"""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import nullcontext

import trio

from guardfs.base import places, presence
from guardfs.base.errors import GuardfsError
from guardfs.base.kernel import IN_DELETE, IN_MOVED_TO, inotify_or_timer
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.terms import Scope
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.frontends.notifications_text import DENY
from guardfs.frontends.phone import ntfy, settings
from guardfs.frontends.phone.settings import Phone
from guardfs.hints.labels import command_of, remarks, risk_title

# On the way to a phone, ntfy cuts a message's text so that Firebase's payload fits 4,000 bytes. The payload holds the
# text and the buttons twice, once for Android and once for iOS.
_MAX_BYTES = 1000


class Pusher:
    """`answer` gets a question's id, and a scope or DENY. While a phone is set up, this counts as an approver."""

    def __init__(self, nursery: trio.Nursery, answer: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
        self._nursery, self._answer, self._warn = nursery, answer, warn
        self._client: ntfy.Client | None = None
        self._waiting: dict[str, tuple[Message, trio.CancelScope]] = {}
        self._buttons: dict[str, tuple[str, str]] = {}  # by secret
        self._listening: trio.CancelScope | None = None

    async def run(self) -> None:
        folder = places.make_private(settings.folder())
        changes = trio.lowlevel.FdStream(inotify_or_timer([folder], IN_MOVED_TO | IN_DELETE, 5))
        while True:
            try:
                phone = settings.load()
            except GuardfsError as error:
                phone = None
                self._warn(str(error))
            if phone != (self._client and self._client.phone):
                self._client = ntfy.Client(phone, self._warn) if phone else None
                waiting = [question for question, _ in self._waiting.values()]
                for question in waiting:
                    self.withdraw(question["id"])
                for question in waiting:
                    self.show(question)
            with presence.attending() if phone else nullcontext():
                await changes.receive_some()

    def show(self, question: Message) -> None:
        """A question whose text has changed is sent anew, and the old message's buttons stop working."""
        if (earlier := self._waiting.get(question["id"])) and _text(earlier[0]) == _text(question):
            return
        self.withdraw(question["id"])
        self._waiting[question["id"]] = question, (scope := trio.CancelScope())
        if self._client is not None:
            self._nursery.start_soon(self._push, self._client, question, scope)

    def withdraw(self, question_id: str) -> None:
        if question_id in self._waiting:
            self._waiting.pop(question_id)[1].cancel()
        self._buttons = {secret: button for secret, button in self._buttons.items() if button[0] != question_id}
        if not self._buttons and self._listening is not None:
            self._listening.cancel()
            self._listening = None

    async def _push(self, client: ntfy.Client, question: Message, scope: trio.CancelScope) -> None:
        sequence_id, was_sent = secrets.token_hex(8), False
        with scope:
            await trio.sleep(max(0, question["asked_at"] + client.phone.delay - time.time()))
            message = self._message(client.phone, question) | {"sequence_id": sequence_id}
            if self._listening is None:
                self._listening = trio.CancelScope()
                self._nursery.start_soon(self._listen, client, self._listening)
            await client.publish(message)
            was_sent = True
            await trio.sleep_forever()
        if was_sent:
            await client.delete(sequence_id)

    def _message(self, phone: Phone, question: Message) -> Message:
        text, answers = _text(question), {tr("Deny"): DENY}
        if _sent_size(text) <= _MAX_BYTES:
            task = question.get("task") or {"reaches": ()}
            lasts = any(reach["extent"] == "workspace" for reach in task["reaches"])
            answers[tr("Allow")] = Scope.TASK if Scope.TASK in question["scopes"] and not lasts else Scope.ONCE
        else:  # an approval is for what was shown
            notice = tr("This is too long to show here. To allow it, use `guardfs prompt` or the page.")
            text = f"{notice}\n{shortened(text, _MAX_BYTES // 2)}"
        actions = []
        for label, key in answers.items():
            self._buttons[secret := secrets.token_urlsafe(24)] = question["id"], key
            request = {"url": phone.answer_url, "method": "POST", "body": secret}
            actions.append({"action": "http", "label": label, "clear": True, **request})
        return {
            "topic": phone.questions,
            "title": f"guardfs: {risk_title(question)}",
            "message": text,
            "priority": ntfy.PRIORITY,
            "actions": actions,
        }

    async def _listen(self, client: ntfy.Client, scope: trio.CancelScope) -> None:
        with scope:
            await client.listen(self._take_answer)

    def _take_answer(self, secret: str) -> None:
        if button := self._buttons.pop(secret, None):
            self._answer(*button)


def _text(question: Message) -> str:
    lines = [question["approval_message"], f"$ {command_of(question)}", question.get("workspace"), *remarks(question)]
    return "\n".join(printable(mask_credentials(line)) for line in lines if line)


def _sent_size(text: str) -> int:
    """Its bytes in ntfy's JSON, which writes each of `<`, `>` and `&` as six."""
    return len(json.dumps(text, ensure_ascii=False).encode()) + 5 * sum(map(text.count, "<>&"))
