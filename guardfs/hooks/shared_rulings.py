"""Lets the installed hook and the run's own hook share one question about a call.

Whether both will run cannot be told beforehand: Codex, for one, skips an installed hook that it does not trust.
"""

import json
import math
from dataclasses import dataclass, field

import trio

from guardfs.base.wire import Message
from guardfs.core.approval.server import Connection, Handler

SHARED_SECONDS = 20  # the second hook starts with the first, or as soon as that has ended
_CALL_FIELDS = ("tool", "cwd", "command", "writes", "deletes", "reads")


@dataclass
class _Asked:
    """A call that one hook has asked about, and whose ruling its twin shares."""

    supplied: bool
    ended: trio.Event = field(default_factory=trio.Event)
    reply: Message | None = None
    expires: float = math.inf


class SharedRulings:
    """Wraps the `ask` handler. The second hook gets a copy of the first one's ruling, once, and no new grant."""

    def __init__(self, ask: Handler) -> None:
        self._ask = ask
        self._asked: dict[str, list[_Asked]] = {}

    async def ask(self, message: Message, connection: Connection) -> Message:
        self._drop_expired()
        call, supplied = json.dumps([message.get(name) for name in _CALL_FIELDS]), message.get("supplied") is True
        if twin := next((each for each in self._asked.get(call, ()) if each.supplied != supplied), None):
            if message.get("wait") is False and not twin.ended.is_set():
                return {"stance": "ask", "reason": "guardfs"}
            self._asked[call].remove(twin)
            await twin.ended.wait()
            if twin.reply is not None:
                return twin.reply
        if message.get("wait") is False:
            return await self._ask(message, connection)
        asked = _Asked(supplied)
        self._asked[call] = [*(each for each in self._asked.get(call, ()) if not each.ended.is_set()), asked]
        try:
            asked.reply = await self._ask(message, connection)
            return asked.reply
        finally:
            asked.expires = trio.current_time() + SHARED_SECONDS
            asked.ended.set()

    def _drop_expired(self) -> None:
        now = trio.current_time()
        kept = {call: [each for each in entries if each.expires > now] for call, entries in self._asked.items()}
        self._asked = {call: entries for call, entries in kept.items() if entries}
