"""The ask socket, the only one visible inside a sandbox. It takes questions, and never answers."""

from typing import TYPE_CHECKING

from guardfs.approval.control import Control
from guardfs.approval.requests import Kind, Need, Request
from guardfs.approval.server import Connection, Handler
from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType, Severity
from guardfs.base.wire import Message

if TYPE_CHECKING:
    from guardfs.guard.session import Guard


def ask_handlers(guard: "Guard") -> dict[str, Handler]:
    control = Control(guard.broker, guard.facts)

    async def switch(message: Message, connection: Connection) -> Message:
        if message.get("enabled") is False and guard.broker.enabled:
            answer = await guard.broker.decide(_request_to_switch_off(guard, connection.pid))
            if not answer.allowed:
                raise ProtocolError(tr("The guard stays on."))
        return await control.switch(message, connection)

    return {"status": control.status, "switch": switch}


def _request_to_switch_off(guard: "Guard", pid: int) -> Request:
    return Request(
        Operation.CONTROL,
        RiskType.PROTECTED_PATH,
        Severity.HIGH,
        tr("A process in the sandbox wants to switch this guard off."),
        (Need(Kind.CONTROL, "off", protected=True),),
        explanation=tr("While it is off, writes and commands pass with no question."),
        actor=guard.family.actor(pid),
    )
