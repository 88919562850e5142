"""The ask socket, the only one visible inside a sandbox. It takes questions, and never answers."""

from typing import TYPE_CHECKING

import trio

from guardfs.agents.calls import ToolCall, call_from
from guardfs.agents.judging import CallJudge
from guardfs.approval.control import Control
from guardfs.approval.requests import Answer, Kind, Need, Request
from guardfs.approval.server import Connection, Handler
from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.terms import Operation, RiskType, Severity
from guardfs.base.text import shortened
from guardfs.base.wire import Message
from guardfs.commands.report import Report

if TYPE_CHECKING:
    from guardfs.guard.session import Guard

_DEFAULT_REFUSALS = 20
_MAX_COMMAND = 4096


def ask_handlers(guard: "Guard") -> dict[str, Handler]:
    desk = _Desk(guard)
    return {"status": desk.control.status, "switch": desk.switch, "check": desk.check, "refusals": desk.refusals}


class _Desk:
    def __init__(self, guard: "Guard") -> None:
        self.control = Control(guard.broker, guard.facts)
        self._guard = guard
        self._broker = guard.broker
        self._judge = CallJudge(guard.policy, sandboxed=guard.facts.get("kind") == "run")
        self._one_thread = trio.CapacityLimiter(1)
        self._default_cwd = next(iter(guard.policy.workspaces), guard.policy.home)

    async def switch(self, message: Message, connection: Connection) -> Message:
        if message.get("enabled") is False and self._broker.enabled:
            answer = await self._broker.decide(_request_to_switch_off(self._guard, connection.pid))
            if not answer.allowed:
                raise ProtocolError(tr("The guard stays on."))
        return await self.control.switch(message, connection)

    async def check(self, message: Message, connection: Connection) -> Message:
        """The policy's verdict, whatever the grants and the switch say."""
        report = await self._report(call_from(message, self._default_cwd))
        return report.to_json() | {"enabled": self._broker.enabled}

    async def refusals(self, message: Message, connection: Connection) -> Message:
        """The newest first."""
        limit = message.get("limit", _DEFAULT_REFUSALS)
        if type(limit) is not int or limit < 1:
            raise ProtocolError('"limit" must be a whole number above zero.')
        return {"refusals": [_refusal(*each) for each in list(self._broker.refusals)[::-1][:limit]]}

    async def _report(self, call: ToolCall) -> Report:
        # A long line or a slow disk must not hold up the overlay, which this loop also serves.
        return await trio.to_thread.run_sync(self._judge.report, call, limiter=self._one_thread)


def _refusal(request: Request, answer: Answer) -> Message:
    from guardfs.base.masking import mask_credentials

    return {
        "operation": request.operation,
        "path": request.path,
        "target": request.target,
        "raw_command": shortened(mask_credentials(request.raw_command), _MAX_COMMAND),
        "risk_type": request.risk_type,
        "severity": request.severity,
        "rule": request.rule,
        "explanation": request.explanation,
        "decision": answer.outcome,
        "approver": answer.approver,
        "reason": answer.reason or tr("the user said no"),
    }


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
