"""Tells the steps that a tool takes on its own, and that lose nothing, from what the agent itself asks for."""

import os
from collections.abc import Callable, Sequence

from guardfs.base.paths import is_within_any
from guardfs.base.terms import RiskType, Verdict
from guardfs.commands.disk import Disk
from guardfs.commands.kinds import is_rebuildable
from guardfs.commands.programs import program_name
from guardfs.commands.report import REBUILDABLE_REMOVAL, Finding
from guardfs.core.policy.git_layout import find_repository
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import SHELLS, Actor, Launch, Process
from guardfs.hints.tasks import below_the_agent
from guardfs.history.git_queries import ask_git

_BUILD_TOOLS = frozenset({"make", "gmake", "just", "task", "ninja", "cmake", "rake", "tox", "nox", "turbo", "nx"})
_SCRIPT_RUNNERS = frozenset({"npm", "pnpm", "yarn", "bun", "deno", "composer", "poe", "pdm", "hatch"})
# They put unstaged changes aside while their checks run, and then back.
_HOOK_MANAGERS = frozenset({"pre-commit", "pre_commit", "prek", "lint-staged", "lefthook"})
_REMOVALS = ("rm-recursive", "rm-many", "rimraf", "find-delete", "find-remove")
_MAX_PATHS = 200


class Routine:
    """`is_recorded` says whether a checkpoint holds all that lies at a path."""

    def __init__(self, policy: Policy, is_recorded: Callable[[str], bool]) -> None:
        self._policy, self._is_recorded = policy, is_recorded

    def passes(self, finding: Finding, launch: Launch, actor: Actor) -> bool:
        starters = below_the_agent(actor)[1:]
        if finding.verdict is not Verdict.ASK or finding.risk_type is RiskType.PROJECT_RULE or not starters:
            return False
        if finding.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE:
            return self._builds_in_a_cache(finding, launch, starters)
        if finding.tool == "git":
            return bool(finding.discards) and bool(_names(starters[0]) & _HOOK_MANAGERS)
        is_scripted = any(_names(each) & (_BUILD_TOOLS | _SCRIPT_RUNNERS) for each in starters)
        return is_scripted and finding.rule in _REMOVALS and self._is_build_output(finding)

    def _builds_in_a_cache(self, finding: Finding, launch: Launch, starters: Sequence[Process]) -> bool:
        """A tool installs into an environment of its own, which lies in the sandbox's private cache."""
        names_a_workspace = any(folder in (finding.scope_hint or "") for folder in self._policy.workspaces)
        is_there = self._policy.is_private(launch.cwd) and not is_within_any(launch.program, self._policy.workspaces)
        return is_there and not names_a_workspace and any(not each.names & SHELLS for each in starters)

    def _is_build_output(self, finding: Finding) -> bool:
        """It is known as such by name, or git ignores it and a checkpoint holds it."""
        if finding.kind == REBUILDABLE_REMOVAL:
            return True
        workspaces = self._policy.workspaces
        present = [path for path in finding.discards if os.path.lexists(path)]
        others = [path for path in present if not is_rebuildable(path, workspaces, Disk())]
        if not finding.discards or len(others) > _MAX_PATHS or not all(map(self._is_recorded, others)):
            return False
        return not others or self._are_ignored(others)

    def _are_ignored(self, paths: Sequence[str]) -> bool:
        repository = find_repository(os.path.dirname(paths[0]), self._policy.home)
        if repository is None or any("/.git/" in f"{path}/" or "/.env" in path for path in paths):
            return False
        named = [f":(top,literal){os.path.relpath(path, repository.top)}" for path in paths]
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *named)
        return ask_git(repository.top, (repository.git_dir, repository.common_dir), *listing) == []


def _names(process: Process) -> set[str]:
    """A launcher's script or module counts, as in `node npm-cli.js` and `python -m pre_commit`."""
    words = (*process.argv[0].split()[:1], *(process.launch.argv if process.launch else process.argv)[:3])
    return {program_name(word).removeprefix("-m").partition(".")[0].removesuffix("-cli") for word in words}
