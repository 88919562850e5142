"""Shows questions as desktop notifications, and takes the answers from their buttons.

Five are shown at a time. The daemon counts as an approver only while a notification server with buttons runs. It cannot
tell that the screen is locked, so questions then time out.
"""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import trio
from jeepney import DBusAddress, HeaderFields, MatchRule, MessageType, message_bus, new_method_call
from jeepney.io.common import RouterClosed
from jeepney.io.trio import open_dbus_router

from guardfs.base import presence
from guardfs.base.errors import sole_error
from guardfs.base.wire import Message
from guardfs.frontends.notifications_text import Notice, notice_of

SERVICE = "org.freedesktop.Notifications"
OBJECT = "/org/freedesktop/Notifications"
MAX_SHOWN = 5  # the others follow as these are answered
_BUS = "org.freedesktop.DBus"
_CALL_SECONDS = 5.0
_CLOSING_SECONDS = 2.0
_RETRY_SECONDS = 1.0
_NEVER_EXPIRES = 0
_CONNECTION_LOST = (RouterClosed, trio.BrokenResourceError, trio.ClosedResourceError, trio.EndOfChannel)
_BUS_FAILURES = (OSError, ValueError, RuntimeError, *_CONNECTION_LOST)  # the first three: a bad address or login


class Shown(NamedTuple):
    number: int  # the server's
    notice: Notice


class NoAnswerError(Exception):
    """The notification server is absent, hung or out of order."""


class Desktop:
    """`answer` gets a question and the key of the button that was pressed, and must not block.

    This process counts as an approver exactly while a server with buttons is there.
    """

    def __init__(self, answer: Callable[[Message, str], None]) -> None:
        self.first_look = trio.Event()  # set once it is known whether a server is there
        self._answer = answer
        self._questions: dict[str, Message] = {}
        self._put_away: set[str] = set()  # dismissed or answered here, and so not to be shown again
        self._shown: dict[str, Shown] = {}
        self._server: str | None = None  # its unique name, which no other client can send from
        self._capabilities: list[str] = []
        self._presence = ExitStack()
        self._router: Any = None
        self._post, self._inbox = trio.open_memory_channel[Any](math.inf)
        self._is_woken = False

    def show(self, question: Message) -> None:
        self._questions[question["id"]] = question
        self.wake()

    def withdraw(self, question_id: str) -> None:
        self._questions.pop(question_id, None)
        self._put_away.discard(question_id)
        self.wake()

    def wake(self) -> None:
        """Also the cue to look for a missing bus or server, which the bus may start only on demand."""
        if not self._is_woken:
            self._is_woken = True
            self._post.send_nowait(None)

    async def run(self) -> None:
        while True:
            with suppress(*_BUS_FAILURES, NoAnswerError), sole_error():
                await self._use_bus()
            self.first_look.set()
            await trio.sleep(_RETRY_SECONDS)
            while await self._inbox.receive() is not None:
                pass
            self._is_woken = False

    async def _use_bus(self) -> None:
        usual = f"unix:path={os.environ.get('XDG_RUNTIME_DIR') or f'/run/user/{os.getuid()}'}/bus"
        async with open_dbus_router(os.environ.get("DBUS_SESSION_BUS_ADDRESS") or usual) as self._router:
            # The router closes this channel when the bus goes, and raises in the same breath.
            self._router.filter(MatchRule(type="signal"), channel=self._post.clone())
            owners = MatchRule(type="signal", sender=_BUS, member="NameOwnerChanged")
            owners.add_arg_condition(0, SERVICE)
            for rule in (owners, MatchRule(type="signal", sender=SERVICE, interface=SERVICE)):
                await self._reply_to(message_bus.AddMatch(rule))
            try:
                await self._follow_server()
            finally:
                await self._leave_server()

    async def _follow_server(self) -> None:
        looks = True
        while True:
            try:
                if self._server is None and looks:
                    await self._find_server()
                await self._bring_up_to_date()
            except NoAnswerError:
                await self._leave_server()
                self.first_look.set()
                await trio.sleep(_RETRY_SECONDS)
            self.first_look.set()
            if (signal := await self._inbox.receive()) is None:
                self._is_woken, looks = False, True
            else:
                looks = self._take_signal(signal)

    async def _find_server(self) -> None:
        reply = await self._reply_to(new_method_call(DBusAddress(OBJECT, SERVICE, SERVICE), "GetCapabilities"), "as")
        self._server, self._capabilities = reply.header.fields[HeaderFields.sender], reply.body[0]
        if "actions" in self._capabilities:
            self._presence.enter_context(presence.attending())

    def _forget_server(self) -> None:
        self._presence.close()
        self._server = None
        self._shown.clear()

    async def _leave_server(self) -> None:
        """A notification that outlived this would show buttons that do nothing."""
        self._presence.close()
        with trio.move_on_after(_CLOSING_SECONDS, shield=True), suppress(*_CONNECTION_LOST):
            for shown in self._shown.values():
                await self._router.send(self._call("CloseNotification", "u", shown.number))
        self._forget_server()

    def _take_signal(self, signal: Any) -> bool:
        """Whether a new server has come. Any client can address a signal to this one, so its sender decides."""
        sender, member = (signal.header.fields.get(field) for field in (HeaderFields.sender, HeaderFields.member))
        if (sender, member) == (_BUS, "NameOwnerChanged") and signal.body[0] == SERVICE:
            _, old_owner, new_owner = signal.body
            if old_owner == self._server:
                self._forget_server()
            return bool(new_owner)
        if sender == self._server and member in ("ActionInvoked", "NotificationClosed") and len(signal.body) == 2:
            number, key = signal.body
            for question_id, shown in list(self._shown.items()):
                if shown.number != number:
                    continue
                is_waiting = question_id in self._questions and question_id not in self._put_away
                is_button = member == "ActionInvoked" and isinstance(key, str) and key in shown.notice.buttons
                if member == "NotificationClosed":
                    del self._shown[question_id]
                if is_waiting and (is_button or member == "NotificationClosed"):
                    self._put_away.add(question_id)
                if is_waiting and is_button:
                    self._answer(self._questions[question_id], key)
        return False

    async def _bring_up_to_date(self) -> None:
        if self._server is None:
            return
        wanted = [each for each in self._questions.values() if each["id"] not in self._put_away][:MAX_SHOWN]
        for question_id in self._shown.keys() - {question["id"] for question in wanted}:
            await self._router.send(self._call("CloseNotification", "u", self._shown.pop(question_id).number))
        for question in wanted:
            notice, shown = notice_of(question, self._capabilities), self._shown.get(question["id"])
            if shown is None or shown.notice != notice:
                with trio.CancelScope(shield=True):  # only the reply tells which notification to close at the end
                    number = await self._notify(notice, shown.number if shown else 0)
                self._shown[question["id"]] = Shown(number, notice)

    async def _notify(self, notice: Notice, replaces: int) -> int:
        actions = [word for button in notice.buttons.items() for word in button]
        words = ("guardfs", replaces, "dialog-question", notice.summary, notice.body, actions)
        hints = {"urgency": ("y", notice.urgency)}
        reply = await self._reply_to(self._call("Notify", "susssasa{sv}i", *words, hints, _NEVER_EXPIRES), "u")
        return int(reply.body[0])

    def _call(self, method: str, signature: str, *arguments: object) -> Any:
        return new_method_call(DBusAddress(OBJECT, self._server, SERVICE), method, signature, arguments)

    async def _reply_to(self, call: Any, signature: str = "") -> Any:
        with trio.move_on_after(_CALL_SECONDS):
            reply = await self._router.send_and_get_reply(call)
            fields, asked = reply.header.fields, call.header.fields[HeaderFields.destination]
            is_expected = fields.get(HeaderFields.signature, "") == signature
            is_from_there = asked == SERVICE or fields.get(HeaderFields.sender) == asked
            if reply.header.message_type is MessageType.method_return and is_expected and is_from_there:
                return reply
        raise NoAnswerError
