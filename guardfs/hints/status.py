"""Completes the control socket with the requests that only report. docs/protocol.md describes them all."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

from guardfs.base.language import language
from guardfs.base.masking import mask_arguments
from guardfs.base.terms import NetworkMode
from guardfs.base.wire import Message
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.control import Control
from guardfs.core.approval.grants import Grant
from guardfs.core.approval.saved_grants import masked
from guardfs.core.approval.server import Connection, Handler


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
    draft: str = ""  # the id of the draft that a run writes to
    source: str = ""
    mountpoint: str = ""

    def to_json(self) -> Message:
        """Masks credentials in the command, and leaves out each field that has its default."""
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        return given | {"command": mask_arguments(self.command)}


class ControlApi(Control):
    def __init__(self, broker: Broker, facts: Facts) -> None:
        super().__init__(broker)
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
        return {"grants": [_grant_json(grant, self._broker.session) for grant in self._broker.grants.listed()]}

    async def language(self, message: Message, connection: Connection) -> Message:
        """The saved language has changed."""
        language.cache_clear()
        return {"language": language()}


def _grant_json(grant: Grant, session: str) -> Message:
    shown = {key: getattr(grant, key) for key in ("id", "scope", "kind", "name", "folder", "label")}
    return masked(shown) | {"pid": grant.process and grant.process.pid, "session": session}
