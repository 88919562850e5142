"""Gives the exec gate the guesses about what a command will write, remove or connect to."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from guardfs.base.language import tr
from guardfs.base.terms import NetworkMode, RiskType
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


class GateHabits:
    """The exec gate's `Habits`. `widen` is applied to each request last."""

    def __init__(
        self,
        policy: Policy,
        plan: MountPlan,
        real_path: Callable[[str], str],
        network: NetworkMode | None,
        is_recorded: Callable[[str], bool],
        widen: Callable[[Request], Request],
    ) -> None:
        self._policy, self._plan, self._real_path, self._network, self._widen = policy, plan, real_path, network, widen
        self._registries: dict[str, tuple[str, ...]] = {}
        self._is_recorded = is_recorded
        self.causes = Causes(plan)

    def note_start(self, pid: int, launch: Launch) -> None:
        self.causes.note_start(pid, launch)

    def is_recorded(self, path: str) -> bool:
        return self._is_recorded(path)

    def may_foresee(self, launch: Launch) -> bool:
        is_git = launch.program.endswith("/git") and not launch.variables
        return is_git and not _CHECKING_OUT.isdisjoint(launch.argv)

    def foresee(self, launch: Launch, actor: Actor, request: CommandRequest | None) -> Request | None:
        foreseen = self._with_task(launch, actor, request)
        return foreseen and self._widen(foreseen)

    def _with_task(self, launch: Launch, actor: Actor, request: CommandRequest | None) -> Request | None:
        """Adds the files that a command will write to its question, or makes a question of them."""
        if self.may_foresee(launch) and (files := self._git.foresee(launch, actor)):
            return replace(request, task=files.task, diff=files.diff) if request else files
        if request and actor.process and request.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE:
            task = repository_top(actor.process, self._policy, launch.cwd)
            request = self._with_registries(request)
            command = request.raw_command
            return replace(request, task=lambda: task and task._replace(command=command))
        return request

    def claim_for(self, finding: Finding, launch: Launch, actor: Actor) -> Claim | None:
        from guardfs.hints.routine import claim_for

        return claim_for(finding, launch, actor, self._policy)

    def _with_registries(self, request: CommandRequest) -> CommandRequest:
        if self._network is not NetworkMode.ASK:
            return request
        from guardfs.hints.registries import registries_of

        policy, tool = self._policy, request.details["tool"]
        if tool not in self._registries:
            self._registries[tool] = tuple(
                map(str, registries_of(tool, policy.home, (*policy.writable, *policy.private)))
            )
        if not (hosts := self._registries[tool]):
            return request
        note = tr("Approving also lets it connect to {hosts}.", hosts=", ".join(hosts))
        return replace(request, registries=hosts, notes=(*request.notes, note))

    @cached_property
    def _git(self) -> "GitTasks":
        from guardfs.hints.git_tasks import GitTasks

        return GitTasks(self._policy, self._plan, self._real_path)
