"""The requests that a guard's control socket takes. docs/protocol.md describes them."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

from guardfs.base import settings
from guardfs.base.errors import ProtocolError
from guardfs.base.language import language, tr
from guardfs.base.masking import mask_arguments
from guardfs.base.terms import NetworkMode, Scope
from guardfs.base.text import shortened
from guardfs.base.wire import Message, text_field
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.server import Connection, Handler

MAX_REASON = 1000


@dataclass(frozen=True)
class Facts:
    """The part of a guard's status that never changes."""

    kind: Literal["run", "mount", "hook"]
    command: Sequence[str]
    workspaces: Sequence[str]
    pid: int = field(default_factory=os.getpid)
    started: float = field(default_factory=time.time)
    exec_gate: bool | None = None
    network: NetworkMode | None = None
    tmp: str = ""  # the host's name for a run's /tmp
    unattended: bool = False
    source: str = ""
    mountpoint: str = ""

    def to_json(self) -> Message:
        """Masks credentials in the command, and leaves out each field that has its default."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        return given | {"command": mask_arguments(self.command)}


class Control:
    def __init__(self, broker: Broker, facts: Facts) -> None:
        self._broker = broker
        self._facts = facts.to_json()

    def handlers(self) -> dict[str, Handler]:
        requests = (self.status, self.pending, self.approve, self.deny, self.watch, self.grants, self.revoke)
        return {handler.__name__: handler for handler in (*requests, self.switch, self.language)}

    async def status(self, message: Message, connection: Connection) -> Message:
        broker = self._broker
        changing = {"enabled": broker.enabled, "pending": len(broker.pending), "refused": broker.refusal_count}
        return {"session": broker.session, "prompt": broker.mode, **self._facts, **changing}

    async def pending(self, message: Message, connection: Connection) -> Message:
        return {"questions": [self._broker.describe(question) for question in self._broker.pending.values()]}

    async def approve(self, message: Message, connection: Connection) -> Message:
        scope = text_field(message, "scope", Scope.ONCE)
        if scope not in list(Scope):
            raise ProtocolError(f'"scope" must be one of: {", ".join(Scope)}.')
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

    async def watch(self, message: Message, connection: Connection) -> Message:
        """Replies with the waiting questions, then sends events. Sent again, it changes `approver`."""
        broker = self._broker

        def count_as_approver(approver: bool) -> None:
            broker.approvers += approver - connection.approver
            connection.approver = approver

        def detach() -> None:
            broker.listeners.remove(connection.send)
            count_as_approver(False)

        count_as_approver(message.get("approver") is True)
        snapshot = await self.status(message, connection) | await self.pending(message, connection)
        if not connection.watching:
            connection.watching = True
            broker.listeners.append(connection.send)
            connection.on_close.append(detach)
        return snapshot

    async def grants(self, message: Message, connection: Connection) -> Message:
        session = {"session": self._broker.session}
        return {"grants": [grant.to_json() | session for grant in self._broker.grants.listed()]}

    async def revoke(self, message: Message, connection: Connection) -> Message:
        grant_id = text_field(message, "id")
        if not self._broker.grants.revoke(grant_id):
            raise ProtocolError(tr("There is no grant {id}. `guardfs grants` lists them.", id=grant_id))
        return {}

    async def switch(self, message: Message, connection: Connection) -> Message:
        if not isinstance(message.get("enabled"), bool):
            raise ProtocolError('"enabled" must be true or false.')
        forced = settings.forced_state()
        self._broker.switch(message["enabled"] if forced is None else forced)
        return {"session": self._broker.session, "enabled": self._broker.enabled}

    async def language(self, message: Message, connection: Connection) -> Message:
        """The saved language has changed."""
        language.cache_clear()
        return {"language": language()}


def _approver(message: Message) -> str:
    return shortened(text_field(message, "approver", "socket"), 64)
