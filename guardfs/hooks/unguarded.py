"""A hook with no guard around it. It loads the policy itself, and a broker of its own decides what is flagged."""

import os
import zlib
from functools import cached_property
from typing import TYPE_CHECKING

from guardfs.base import settings
from guardfs.base.terms import Scope
from guardfs.core.policy.loading import load_policy
from guardfs.hints.agents import profile_for
from guardfs.hooks.calls import Ruling, Stance, ToolCall
from guardfs.hooks.checkpoint_call import CheckpointCall
from guardfs.hooks.dialects import Event
from guardfs.hooks.judge import CallJudge, reason, ruling_on
from guardfs.hooks.workspaces import workspaces_of

if TYPE_CHECKING:
    from guardfs.core.approval.requests import Request
    from guardfs.hooks.standalone_broker import StandaloneBroker


class UnguardedCall:
    def __init__(self, agent: str, call: ToolCall, event: Event) -> None:
        self.call = call
        self.policy = load_policy(workspaces_of(event), profile=profile_for([agent]))
        self._agent = agent
        self._session = event.session
        self._agent_can_ask = event.agent_can_ask
        may_write = call.command is not None or call.writes or call.deletes
        checkpoint = CheckpointCall(self.policy, agent, self._run, call.text if may_write else None)
        try:
            judge = CallJudge(self.policy)
            self.report = judge.report(call)
        finally:
            checkpoint.wait()
        self._enabled = not self.report.findings or settings.guard_enabled()
        if not self._enabled and (standing := judge.while_off(self.report)).findings:
            self.report, self._enabled = standing, True

    @cached_property
    def request(self) -> "Request":
        from guardfs.hooks.requests import request_for

        return request_for(self.call, self.report, self.policy)

    @property
    def _run(self) -> str:
        """An agent that names no session is known by its process."""
        digest = zlib.crc32(self._session.encode(errors="replace")) if self._session else os.getppid()
        return f"{self._agent}-{digest:08x}"

    def first_look(self) -> Ruling:
        if not self.report.findings:
            return Ruling(Stance.PASS)
        if (answer := self._broker.without_asking(handed_over=self._agent_can_ask)) is None:
            return Ruling(Stance.ASK, reason(self.call, self.report))
        return ruling_on(self.call, self.report, answer)

    def ask(self, seconds: float | None) -> Ruling:
        return ruling_on(self.call, self.report, self._broker.ask(seconds))

    def answered(self, approver: str, scope: Scope | None) -> Ruling:
        """Takes an answer that the agent's own dialog got. No scope means no."""
        return ruling_on(self.call, self.report, self._broker.answered(approver, scope))

    def granted_for_session(self) -> Ruling:
        return ruling_on(self.call, self.report, self._broker.granted_for_session())

    @cached_property
    def _broker(self) -> "StandaloneBroker":
        """Made only for a flagged call, which spares all others the import of the event loop."""
        from guardfs.hooks.standalone_broker import StandaloneBroker

        return StandaloneBroker(self.policy, self._agent, self.request, self._enabled, self._run)
