"""The control socket's requests that answer a question, or change what is allowed."""

from guardfs.base import settings
from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.terms import Scope
from guardfs.base.text import shortened
from guardfs.base.wire import Message, text_field
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.server import Connection

MAX_REASON = 1000


class Control:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def approve(self, message: Message, connection: Connection) -> Message:
        scope = text_field(message, "scope", Scope.ONCE)
        if scope not in list(Scope):
            raise ProtocolError(tr('"scope" must be one of: {scopes}.', scopes=", ".join(Scope)))
        folder = text_field(message, "path", "") or None
        question = self._broker.pending.get(text_field(message, "id"))
        if message.get("similar") is True and question is not None:
            if not question.request.wider:
                raise ProtocolError(tr("This question has no wider kind. Leave out --similar."))
            folder, scope = question.request.wider[-1], Scope.SESSION if scope == Scope.ONCE else scope
        self._broker.approve(text_field(message, "id"), _approver(message), Scope(scope), folder)
        return {}

    async def deny(self, message: Message, connection: Connection) -> Message:
        reason = shortened(text_field(message, "reason", ""), MAX_REASON)
        self._broker.deny(text_field(message, "id"), _approver(message), reason)
        return {}

    async def revoke(self, message: Message, connection: Connection) -> Message:
        grant_id = text_field(message, "id")
        if not self._broker.grants.revoke(grant_id):
            raise ProtocolError(tr("There is no grant {id}. `guardfs grants` lists them.", id=grant_id))
        return {}

    async def switch(self, message: Message, connection: Connection) -> Message:
        if not isinstance(message.get("enabled"), bool):
            raise ProtocolError(tr('"enabled" must be true or false.'))
        forced = settings.forced_state()
        self._broker.switch(message["enabled"] if forced is None else forced)
        return {"session": self._broker.session, "enabled": self._broker.enabled}


def _approver(message: Message) -> str:
    return shortened(text_field(message, "approver", "socket"), 64)
