"""A hook inside a sandbox. The guard judges the call by its own policy, and does the asking."""

from guardfs.base import client, wire
from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.wire import Message
from guardfs.hooks.calls import Ruling, Stance, ToolCall

_GRACE_SECONDS = 1


class GuardedCall:
    def __init__(self, ask_socket: str, call: ToolCall, supplied: bool) -> None:
        self._socket = ask_socket
        self._message = {"type": "ask", "supplied": supplied, **call._asdict()}

    def first_look(self) -> Ruling:
        return self._send({"wait": False, "preview": ""}, None)

    def ask(self, seconds: float | None) -> Ruling:
        return self._send({"timeout": seconds}, None if seconds is None else seconds + _GRACE_SECONDS)

    def _send(self, fields: Message, timeout: float | None) -> Ruling:
        message = self._message | fields
        if len(wire.encode(message)) > wire.MAX_REQUEST_BYTES:
            raise ProtocolError(
                tr("The command and its paths are over {limit} MiB. Split it up.", limit=wire.MAX_REQUEST_BYTES >> 20)
            )
        reply = client.request(self._socket, message, timeout)
        return Ruling(Stance(reply["stance"]), reply["reason"])
