"""Pushes the questions that have waited a while, and takes the answers from their buttons.

A button posts a secret to a second topic, which the daemon follows. So no port is open on this machine.
"""

import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import trio

from guardfs.base import places, presence
from guardfs.base.errors import GuardfsError
from guardfs.base.kernel import IN_DELETE, IN_MOVED_TO, inotify_or_timer
from guardfs.base.language import tr
from guardfs.base.masking import mask_credentials
from guardfs.base.terms import Scope, Severity
from guardfs.base.text import printable, shortened
from guardfs.base.wire import Message
from guardfs.frontends.notifications_text import DENY
from guardfs.frontends.phone import settings
from guardfs.frontends.phone.settings import Phone
from guardfs.hints.labels import command_of, remarks, risk_title

_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1, 30
_SILENCE_SECONDS = 120  # ntfy sends a sign of life every 45
_MAX_BYTES = 3500  # of a message. ntfy turns a longer one into an attachment.


class Pusher:
    """`answer` gets a question's id, and a scope or DENY. While a phone is set up, this counts as an approver."""

    def __init__(self, nursery: trio.Nursery, answer: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
        self._nursery, self._answer, self._warn = nursery, answer, warn
        self._phone: Phone | None = None
        self._waiting: dict[str, tuple[Message, trio.CancelScope]] = {}
        self._buttons: dict[str, tuple[str, str]] = {}  # by secret
        self._listening: trio.CancelScope | None = None

    async def run(self) -> None:
        changes = inotify_or_timer([places.make_private(settings.folder())], IN_MOVED_TO | IN_DELETE, 5)
        while True:
            try:
                phone = settings.load()
            except GuardfsError as error:
                phone = None
                self._warn(str(error))
            if phone != self._phone:
                self._phone, waiting = phone, [question for question, _ in self._waiting.values()]
                for question in waiting:
                    self.withdraw(question["id"])
                for question in waiting:
                    self.show(question)
            with ExitStack() as stack:
                if phone is not None:
                    stack.enter_context(presence.attending())
                await trio.lowlevel.wait_readable(changes)
            with suppress(BlockingIOError):
                os.read(changes, 1 << 16)

    def show(self, question: Message) -> None:
        if question["id"] not in self._waiting:
            self._waiting[question["id"]] = question, (scope := trio.CancelScope())
            if self._phone is not None:
                self._nursery.start_soon(self._push, self._phone, question, scope)

    def withdraw(self, question_id: str) -> None:
        if question_id in self._waiting:
            self._waiting.pop(question_id)[1].cancel()
        self._buttons = {secret: button for secret, button in self._buttons.items() if button[0] != question_id}
        if not self._buttons and self._listening is not None:
            self._listening.cancel()
            self._listening = None

    async def _push(self, phone: Phone, question: Message, scope: trio.CancelScope) -> None:
        name, was_sent = secrets.token_hex(8), False
        with scope:
            await trio.sleep(max(0, question["asked_at"] + phone.delay - time.time()))
            message = self._message(phone, question) | {"sequence_id": name}
            if self._listening is None:
                self._listening = trio.CancelScope()
                self._nursery.start_soon(self._listen, phone, self._listening)
            pause = _RETRY_SECONDS
            while not (was_sent := await self._request(phone, "POST", "", message)):
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            await trio.sleep_forever()
        if was_sent:  # since ntfy 2.16 this takes the notification off the phone
            await self._request(phone, "DELETE", f"/{phone.questions}/{name}")

    def _message(self, phone: Phone, question: Message) -> Message:
        task = question.get("task") or {"reaches": ()}
        lasts = any(reach["extent"] == "workspace" for reach in task["reaches"])
        lines = [
            question["approval_message"],
            f"$ {command_of(question)}",
            question.get("workspace"),
            *remarks(question),
        ]
        text = "\n".join(printable(mask_credentials(line)) for line in lines if line)
        is_whole = len(text.encode()) <= _MAX_BYTES  # a task that is not shown whole is not offered
        allowing = Scope.TASK if Scope.TASK in question["scopes"] and is_whole and not lasts else Scope.ONCE
        actions = []
        for label, key in ((tr("Deny"), DENY), (tr("Allow"), allowing)):
            self._buttons[secret := secrets.token_urlsafe(24)] = question["id"], key
            request = {"url": f"{phone.server}/{phone.answers}", "method": "POST", "body": secret}
            actions.append({"action": "http", "label": label, "headers": phone.headers, "clear": True, **request})
        return {
            "topic": phone.questions,
            "title": f"guardfs: {risk_title(question)}",
            "message": text if is_whole else shortened(text, _MAX_BYTES // 4),
            "priority": 4 if question["severity"] == Severity.HIGH else 3,
            "actions": actions,
        }

    async def _request(self, phone: Phone, method: str, path: str, body: Message | None = None) -> bool:
        import httpx2

        try:
            async with httpx2.AsyncClient(headers=phone.headers, timeout=15) as client:
                (await client.request(method, phone.server + path, json=body)).raise_for_status()
        except (httpx2.HTTPError, OSError) as error:
            if body is not None:  # the error's own text would put the topic into the journal
                self._warn(tr("Cannot reach {server}: {cause}.", server=phone.server, cause=type(error).__name__))
            return False
        return True

    async def _listen(self, phone: Phone, scope: trio.CancelScope) -> None:
        """Each connection replays the topic from a little before the first push, so an outage loses no answer."""
        import httpx2

        address = f"{phone.server}/{phone.answers}/json?since={int(time.time()) - 300}"
        pause = _RETRY_SECONDS
        with scope:
            while True:
                with suppress(httpx2.HTTPError, OSError):
                    async with (
                        httpx2.AsyncClient(headers=phone.headers, timeout=_SILENCE_SECONDS) as client,
                        client.stream("GET", address) as response,
                    ):
                        async for line in response.raise_for_status().aiter_lines():
                            pause = _RETRY_SECONDS
                            self._take(line)
                await trio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def _take(self, line: str) -> None:
        event: Any = None
        with suppress(ValueError, RecursionError):
            event = json.loads(line)
        secret = event.get("message") if isinstance(event, dict) else None
        if isinstance(secret, str) and (button := self._buttons.pop(secret, None)):
            self._answer(*button)
