"""Gives the exec gate the guesses about what a command will write or remove."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from guardfs.base.terms import RiskType
from guardfs.commands.report import Finding
from guardfs.core.approval.exemptions import Claim
from guardfs.core.approval.requests import CommandRequest, Request
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, Launch
from guardfs.core.sandbox.plan import MountPlan
from guardfs.hints.causes import Causes
from guardfs.hints.tasks import repository_top

if TYPE_CHECKING:
    from guardfs.hints.git_tasks import GitTasks

_CHECKING_OUT = frozenset({"switch", "checkout", "reset", "merge", "rebase", "cherry-pick", "worktree"})


class CommandTasks:
    """The exec gate's `TaskDetector`. `widen` is applied to each request last."""

    def __init__(
        self,
        policy: Policy,
        plan: MountPlan,
        real_path: Callable[[str], str],
        widen: Callable[[Request], Request],
        is_unattended: bool = False,
    ) -> None:
        self._is_unattended = is_unattended
        self._policy, self._plan, self._real_path, self._widen = policy, plan, real_path, widen
        self.causes = Causes(plan)

    def note_start(self, pid: int, launch: Launch) -> None:
        self.causes.note_start(pid, launch)

    def may_have_task(self, launch: Launch) -> bool:
        is_git = launch.program.endswith("/git") and not launch.variables
        return is_git and not _CHECKING_OUT.isdisjoint(launch.argv)

    def request_for(self, launch: Launch, actor: Actor, request: CommandRequest | None) -> Request | None:
        with_task = self._with_task(launch, actor, request)
        return with_task and self._widen(with_task)

    def _with_task(self, launch: Launch, actor: Actor, request: CommandRequest | None) -> Request | None:
        """Adds the files that a command will write to its question, or makes a question of them."""
        if self.may_have_task(launch) and (files := self._git.request_for(launch, actor)):
            return replace(request, task=files.task, diff=files.diff) if request else files
        if request and actor.process and request.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE:
            task = repository_top(actor.process, self._policy, launch.cwd)
            command = request.raw_command
            return replace(request, task=lambda: task and task._replace(command=command))
        return request

    def claim_for(self, finding: Finding, launch: Launch, actor: Actor, run_began: int) -> Claim | None:
        from guardfs.hints.routine import claim_for

        return claim_for(finding, launch, actor, self._policy, run_began, self._is_unattended)

    @cached_property
    def _git(self) -> "GitTasks":
        from guardfs.hints.git_tasks import GitTasks

        return GitTasks(self._policy, self._plan, self._real_path)
