"""The ask socket, the only one visible inside a sandbox. It takes questions, and never answers."""

import math
from collections.abc import Callable
from dataclasses import replace

import trio

from guardfs.base.errors import ProtocolError
from guardfs.base.language import tr
from guardfs.base.terms import Outcome, RiskType, Severity, Verdict
from guardfs.base.text import shortened
from guardfs.base.wire import Message
from guardfs.commands.report import Finding, Report
from guardfs.core.approval.authorize import Keep, WouldAskError, decide
from guardfs.core.approval.broker import Broker
from guardfs.core.approval.requests import Answer, ControlRequest, Kind, Need, Request
from guardfs.core.approval.server import Connection, Handler
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, ProcessTree
from guardfs.hints.status import ControlApi, Facts
from guardfs.hooks.calls import Ruling, Stance, ToolCall, call_from
from guardfs.hooks.judge import CallJudge, MountedDisk, reason, ruling_on

_DEFAULT_REFUSALS = 20
_MAX_COMMAND = 4096


class AskApi:
    """The requests of the ask socket. `keep` copies what an approved call would destroy."""

    def __init__(self, broker: Broker, policy: Policy, processes: ProcessTree, facts: Facts, keep: Keep) -> None:
        self.is_excused: Callable[[Finding], bool] = lambda finding: False
        self._control = ControlApi(broker, facts)
        self._has_exec_gate = bool(facts.exec_gate)
        self._broker, self._policy, self._processes, self._keep = broker, policy, processes, keep
        disk = MountedDisk(facts.source, facts.mountpoint) if facts.kind == "mount" else None
        self._judge = CallJudge(policy, sandboxed=facts.kind == "run", disk=disk)
        # Judging runs in a thread: a long line or a slow disk must not hold up the overlay, which shares this loop.
        self._one_thread = trio.CapacityLimiter(1)
        self._default_cwd = next(iter(policy.workspaces), policy.home)

    def handlers(self) -> dict[str, Handler]:
        handlers = (self._control.status, self.switch, self.check, self.ask, self.refusals)
        return {handler.__name__: handler for handler in handlers}

    async def switch(self, message: Message, connection: Connection) -> Message:
        if message.get("enabled") is False and self._broker.enabled:
            answer = await decide(self._broker, _request_to_switch_off(self._processes.actor(connection.pid)))
            if not answer.allowed:
                raise ProtocolError(tr("The guard stays on."))
        return await self._control.switch(message, connection)

    async def check(self, message: Message, connection: Connection) -> Message:
        """The policy's verdict, whatever the grants and the switch say."""
        report = await self._report(call_from(message, self._default_cwd))
        return report.to_json() | {"enabled": self._broker.enabled}

    async def ask(self, message: Message, connection: Connection) -> Message:
        """Decides a hook's call. An approval leaves grants, so that the gate and the overlay do not ask again."""
        from guardfs.hooks.requests import request_for

        call, seconds = call_from(message, self._default_cwd), _timeout(message)
        report = self._judge.without_switching_off(await self._report(call))
        if not self._broker.enabled:
            report = self._judge.while_off(report)
        if self._broker.is_unattended and self._has_exec_gate:  # only the gate knows what a checkpoint then holds
            others = (
                each for each in report.findings if each.verdict is Verdict.DENY or not (each.kind or each.discards)
            )
            report = report._replace(findings=tuple(others))
        if not report.findings:
            return Ruling(Stance.PASS)._asdict()
        request = await trio.to_thread.run_sync(request_for, call, report, self._policy, limiter=self._one_thread)
        was_shown = False

        async def wait(request: Request) -> Answer:
            nonlocal was_shown
            if message.get("wait") is False:
                raise WouldAskError
            was_shown = all(question.request.needs != request.needs for question in self._broker.pending.values())
            return await self._answer_within(seconds, request)

        try:
            answer = await decide(self._broker, replace(request, announced=True), wait=wait, keep=self._keep)
        except WouldAskError:
            return Ruling(Stance.ASK, reason(call, report))._asdict()
        return ruling_on(call, report, answer, shown=was_shown)._asdict()

    async def refusals(self, message: Message, connection: Connection) -> Message:
        """The latest refusals, newest first."""
        limit = message.get("limit", _DEFAULT_REFUSALS)
        if type(limit) is not int or limit < 1:
            raise ProtocolError(tr('"limit" must be a whole number above zero.'))
        return {"refusals": [refusal_json(*each) for each in list(self._broker.refusals)[::-1][:limit]]}

    async def _answer_within(self, seconds: float, request: Request) -> Answer:
        with trio.move_on_after(seconds):
            return await self._broker.ask(request)
        cause = tr("nobody answered within {seconds} seconds", seconds=f"{seconds:.0f}")
        return Answer(Outcome.TIMEOUT, "timeout", reason=cause)

    async def _report(self, call: ToolCall) -> Report:
        report = await trio.to_thread.run_sync(self._judge.report, call, limiter=self._one_thread)
        return report._replace(findings=tuple(each for each in report.findings if not self.is_excused(each)))


def _timeout(message: Message) -> float:
    seconds = math.inf if message.get("timeout") is None else message["timeout"]
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ProtocolError(tr('"timeout" must be a number of seconds above zero.'))
    return seconds


def refusal_json(request: Request, answer: Answer) -> Message:
    from guardfs.base.masking import mask_credentials
    from guardfs.hints.wording import explanation_of

    return {
        "operation": request.operation,
        "path": request.path,
        "target": request.target,
        "raw_command": shortened(mask_credentials(request.raw_command), _MAX_COMMAND),
        "risk_type": request.risk_type,
        "severity": request.severity,
        "rule": request.rule,
        "explanation": explanation_of(request),
        "decision": answer.outcome,
        "approver": answer.approver,
        "reason": answer.reason or tr("the user said no"),
    }


def _request_to_switch_off(actor: Actor) -> Request:
    return ControlRequest(
        risk_type=RiskType.PROTECTED_PATH,
        severity=Severity.HIGH,
        message=tr("A process in the sandbox wants to switch this guard off."),
        needs=(Need(Kind.CONTROL, "off", protected=True),),
        explanation=tr("While it is off, writes and commands pass with no question."),
        actor=actor,
    )
