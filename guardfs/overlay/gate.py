"""The one gate that every change, and every open, goes through."""

import errno
import math
import os
from collections.abc import Callable, Sequence
from typing import Self

from guardfs.approval.actors import Actor, Family, Identity, is_alive
from guardfs.approval.broker import Broker, Permit
from guardfs.approval.changes import Change, ChangeObserver
from guardfs.approval.grants import Grant
from guardfs.approval.requests import Answer, Request
from guardfs.base.errors import GuardfsError
from guardfs.base.terms import Operation, Outcome, Scope, Verdict
from guardfs.overlay.intents import NOTHING_THERE, Intent, Judge
from guardfs.overlay.pausing import Pauses
from guardfs.overlay.requesting import request_for
from guardfs.policy.moves import Finding
from guardfs.policy.rules import Layer
from guardfs.policy.verdicts import Policy, matching

Plan = Callable[[Judge], Intent]
_MAX_ROUNDS = 6


class DiscardError(PermissionError):
    """The write is refused. An operation that can should pretend that it worked."""


class Passage:
    """An admitted operation. As a context manager, or by `begin` and `end`, it spans the change."""

    def __init__(self, intent: Intent, observer: ChangeObserver, grants: Sequence[Grant], actor: Actor | None) -> None:
        self.intent = intent
        self.approved_for = actor
        self._observer = observer
        self._grants = grants

    def begin(self) -> Self:
        for grant in self._grants:
            grant.hold()
        if self.intent.change.operation is not Operation.READ:
            self._observer.begin(self.intent.change)
        return self

    def end(self, *_: object, inode: int = 0) -> None:
        for grant in self._grants:
            grant.release()
        if self.intent.change.operation is not Operation.READ:
            self._observer.end(self.intent.change, inode)

    __enter__ = begin
    __exit__ = end


class Gate:
    def __init__(
        self, policy: Policy, broker: Broker, family: Family, pauses: Pauses, observer: ChangeObserver
    ) -> None:
        self.family = family
        self.pauses = pauses
        self._policy = policy
        self._broker = broker
        self._observer = observer
        self._created: dict[str, tuple[Identity, int]] = {}
        self._prune_at = 1024

    async def admit(self, tid: int, plan: Plan, bounce_at: tuple[int, ...] = (), command: str | None = None) -> Passage:
        """Returns when the operation may go ahead, which it must do before its next `await`.

        After each wait the plan is made anew, so an approval holds only for the paths that were shown.
        `bounce_at` names the folders that the kernel has locked, if it will retry the call.
        """
        actor = self.family.actor(tid)
        judge = Judge(self._policy, actor)
        bounce = self.pauses.bounced.pop(tid, None)
        shown: object = None
        if bounce is not None:
            await bounce.answered.wait()
            shown, bounce_at = bounce.shown, ()
        kept: Change | None = None
        for _ in range(_MAX_ROUNDS):
            intent = plan(judge)
            findings = self._obstacles(intent, actor)
            if not findings:
                return Passage(intent, self._observer, (), None)
            request = request_for(intent, findings, actor, command)
            self._enforce_denial(request, findings[0])
            permit = self._broker.permit(request)
            if permit is not None and not self._is_as_shown(shown, intent):
                permit = self._without_once_grants(request, permit)
            if permit is None:
                if _only_noise(findings) or self._broker.refuse_if_hopeless(request):
                    raise OSError(errno.EACCES, "refused")
                if bounce_at and tid:
                    raise self.pauses.bounce(tid, request, bounce_at, intent.shown)
                await self.pauses.wait_here(request)
                shown = intent.shown
                continue
            try:
                if kept == intent.change or intent.change.operation is Operation.READ:
                    self._broker.use(request, permit)
                    return Passage(intent, self._observer, permit.grants, actor)
                await self._keep(intent.change, request, permit)
                kept = intent.change
            except GuardfsError as error:
                self._broker.refuse(request, Answer(Outcome.DENY, "log", reason=str(error)))
                raise OSError(errno.EACCES, "not recorded") from error
        raise OSError(errno.EACCES, "the path keeps changing")

    def reads_freely(self, path: str) -> bool:
        """A short cut for the commonest request: no rule on reads names this path."""
        return not any("read" in rule.table for rule in matching(self._policy.tree.states_at(path)))

    def would_ask(self, tid: int, plan: Plan) -> bool:
        return self._is_granted(tid, plan) is False

    def is_granted(self, tid: int, plan: Plan) -> bool:
        return self._is_granted(tid, plan) is True

    def _is_granted(self, tid: int, plan: Plan) -> bool | None:
        """None where no question could arise."""
        actor = self.family.actor(tid)
        intent = plan(Judge(self._policy, actor))
        findings = self._obstacles(intent, actor)
        if not findings or findings[0][2].verdict is not Verdict.ASK or _only_noise(findings):
            return None
        return self._broker.permit(request_for(intent, findings, actor)) is not None

    def refuse_if_denied(self, tid: int, plan: Plan) -> None:
        actor = self.family.actor(tid)
        intent = plan(Judge(self._policy, actor))
        if findings := self._obstacles(intent, actor):
            self._enforce_denial(request_for(intent, findings, actor), findings[0])

    def note_created(self, passage: Passage, found: os.stat_result) -> None:
        """A process may always remove what it was allowed to create."""
        if passage.approved_for is not None and passage.approved_for.identity is not None:
            self._created[passage.intent.change.paths[-1]] = passage.approved_for.identity, found.st_ino
        if len(self._created) > self._prune_at:
            alive = set(filter(is_alive, {identity for identity, _ in self._created.values()}))
            self._created = {path: made for path, made in self._created.items() if made[0] in alive}
            self._prune_at = 2 * len(self._created) + 1024

    def _obstacles(self, intent: Intent, actor: Actor) -> list[Finding]:
        """The findings that stand in the way, the strictest first."""
        findings = [
            (access, path, decision)
            for access, path, decision in intent.findings
            if decision.verdict is not Verdict.ALLOW
            and not (access == "write" and path in intent.removes and self._was_created_by(actor, path))
        ]
        if not self._broker.enabled:
            # Only self-protection still refuses. The rest passes as an `ask` does, so that it is kept and recorded.
            findings = [
                (access, path, each if each.layer is Layer.SELF else each._replace(verdict=Verdict.ASK))
                for access, path, each in findings
            ]
        return sorted(findings, key=lambda finding: finding[2].strictness, reverse=True)

    def _is_as_shown(self, shown: object, intent: Intent) -> bool:
        if shown is NOTHING_THERE:  # leave to create a file is no leave to empty one that the host has made since
            return not intent.truncates or intent.change.path in self._created
        return shown is None or shown == intent.shown

    def _was_created_by(self, actor: Actor, path: str) -> bool:
        return path in self._created and self._created[path] == (actor.identity, os.lstat(path).st_ino)

    def _enforce_denial(self, request: Request, strictest: Finding) -> None:
        decision = strictest[2]
        if decision.verdict is Verdict.DENY:
            if not decision.quiet:
                self._broker.refuse(request, Answer(Outcome.DENY, "policy", reason=decision.reason))
            raise (DiscardError if decision.discard else OSError)(errno.EACCES, decision.reason)

    def _without_once_grants(self, request: Request, permit: Permit) -> Permit | None:
        """The content is no longer what the person saw."""
        for grant in permit.grants:
            if grant.scope is Scope.ONCE:
                grant.expires, grant.open_files = -math.inf, 0
        return self._broker.permit(request)

    async def _keep(self, change: Change, request: Request, permit: Permit) -> None:
        for grant in permit.grants:
            grant.hold()
        try:
            if request.discards:
                await self._observer.keep_discards(request)
            await self._observer.keep(change)
        finally:
            for grant in permit.grants:
                grant.release()


def _only_noise(findings: list[Finding]) -> bool:
    """A quiet `ask` passes under a grant, and is otherwise refused with no question."""
    return all(decision.quiet for _, _, decision in findings)
