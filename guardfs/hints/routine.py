"""Guesses which flagged commands are a tool's routine steps. `core.approval.exemptions` checks each guess.

These steps are routine: the pip that `python -m build` starts, unless `pyproject.toml` has changed during the run; the
git commands with which pre-commit, lint-staged and lefthook put unstaged changes aside; those that git itself starts,
but not from an alias, a hook or `rebase --exec`; a tool's installs into its private cache; and `ensurepip` for a new
virtual environment.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base.paths import is_within_any, lineage
from guardfs.base.rebuildable import CACHE_MARKERS, SELF_RENEWING, looks_rebuildable
from guardfs.base.terms import RiskType
from guardfs.commands.disk import Disk
from guardfs.commands.disposable import is_disposable_file
from guardfs.commands.git_paths import start_folder
from guardfs.commands.invocation import Invocation, find_arguments
from guardfs.commands.kinds import is_rebuildable
from guardfs.commands.listings import finds_widely
from guardfs.commands.programs import base_name
from guardfs.commands.report import Finding
from guardfs.core.approval.exemptions import Claim
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.birth_times import birth_time
from guardfs.core.process.tree import SHELLS, Actor, Launch, Process
from guardfs.git.layout import find_repository
from guardfs.git.sandboxed import ask_git
from guardfs.hints.clean_notes import cleaned_by
from guardfs.hints.tasks import below_the_agent
from guardfs.history.git_queries import lost_to_git

_BUILD_TOOLS = frozenset(
    {"make", "gmake", "just", "task", "ninja", "cmake", "rake", "tox", "nox", "turbo", "nx"}
    | {"npm", "npm-cli.js", "pnpm", "pnpm.cjs", "yarn", "yarn.js", "bun", "deno", "composer", "poe", "pdm", "hatch"}
)
# They put unstaged changes aside while their checks run, and then back.
_HOOK_MANAGERS = frozenset({"pre-commit", "pre_commit", "prek", "lint-staged", "lint-staged.js", "lefthook"})
_REMOVALS = ("rm-recursive", "rm-many", "rimraf", "find-delete", "find-remove")
_PACKAGES = (".tgz", ".tar.gz", ".gem", ".vsix")  # an older one may be a backup
_MAX_PATHS = 200


def claim_for(
    finding: Finding, launch: Launch, actor: Actor, policy: Policy, run_began: int, is_unattended: bool = False
) -> Claim | None:
    starters = below_the_agent(actor)[1:]
    if finding.rule in _REMOVALS:
        if any(_names(each) & _BUILD_TOOLS for each in starters):
            return _removal_of_build_output(finding, starters, policy)
        if is_unattended:
            return None  # such a run lets it through itself, and names the rewind that takes it back
        return _search_for_litter(finding, launch) if finding.tool == "find" else _removal(finding, policy, run_began)
    if finding.rule == "git-clean":
        return None if is_unattended else _cleaning(finding, launch, policy, run_began)
    if not starters:
        return None
    if finding.risk_type is RiskType.DEPENDENCY_OR_ENVIRONMENT_CHANGE:
        return _install_in_a_cache(finding, launch, starters, policy)
    if finding.tool == "git":
        return _hook_managers_step(launch, starters[0], policy)
    return None


def _install_in_a_cache(finding: Finding, launch: Launch, starters: Sequence[Process], policy: Policy) -> Claim | None:
    """A tool installs into an environment of its own, which lies in the sandbox's private cache."""
    if not policy.is_private(launch.cwd) or all(each.names & SHELLS for each in starters):
        return None
    scope = finding.scope_hint or ""
    if any(folder in scope for folder in policy.workspaces):
        return None
    places = (os.path.join(launch.cwd, word.rpartition("=")[2]) for word in scope.split())
    named = [launch.program, *map(os.path.realpath, places)]
    return None if any(is_within_any(path, policy.workspaces) for path in named) else Claim((launch.cwd,))


def _hook_managers_step(launch: Launch, starter: Process, policy: Policy) -> Claim | None:
    """A hook manager hides unstaged changes, reverts a failed run, or drops the stash that it made as a backup."""
    if base_name(starter.executable) in SHELLS or not _names(starter) & _HOOK_MANAGERS:
        return None
    command = Invocation(launch.argv)
    repository = find_repository(os.path.realpath(start_folder(command, launch.cwd)), policy.home)
    if repository is None or repository.common_dir not in policy.git_dirs:
        return None
    # Git sets these for the hooks of a linked worktree. Any other value moves the command elsewhere.
    usual = {"GIT_DIR": repository.git_dir, "GIT_WORK_TREE": repository.top}
    for name, value in launch.variables:
        if name != "GIT_INDEX_FILE" and os.path.realpath(os.path.join(launch.cwd, value)) != usual.get(name):
            return None
    if command.globals.has("--git-dir", "--work-tree"):
        return None
    if command.words[:2] == ["stash", "drop"]:
        return Claim([f"{repository.common_dir}/{name}" for name in ("refs/stash", "logs/refs/stash")])
    hides = command.words[:1] in (["checkout"], ["restore"]) and "--" in launch.argv
    if not hides and command.words not in (["reset"], ["reset", "HEAD"]):
        return None
    changed = lost_to_git(repository.top, (repository.git_dir, repository.common_dir), command)
    if changed is None:
        return None
    paths = [repository.top] if len(changed) > _MAX_PATHS else changed
    return Claim((), paths, [starter], _HOOK_MANAGERS) if hides else Claim(paths)


def _removal_of_build_output(finding: Finding, starters: Sequence[Process], policy: Policy) -> Claim | None:
    """A build script removes folders that are known as output by name, or that git ignores."""
    present = [path for path in finding.discards if os.path.lexists(path) and not policy.is_private(path)]
    output = {path for path in present if is_rebuildable(path, policy.workspaces, Disk())}
    others = [path for path in present if path not in output]
    if not finding.discards or len(others) > _MAX_PATHS or (others and not _are_ignored(others, policy)):
        return None
    # A name such as `build` says nothing about what a folder holds, so only a cache may go with no copy.
    caches = {path for path in output if any(map(_is_cache, lineage(path)))}
    return Claim([path for path in present if path not in caches], caches, starters, _BUILD_TOOLS)


def _removal(finding: Finding, policy: Policy, run_began: int) -> Claim | None:
    is_inside = all(is_within_any(path, policy.workspaces) for path in finding.discards)
    if finding.tool != "rm" or not finding.discards or not is_inside:
        return None
    return _tidying(list(filter(os.path.lexists, finding.discards)), policy, run_began)


def _tidying(paths: Sequence[str], policy: Policy, run_began: int) -> Claim | None:
    """Removing only caches, what both its name and git's ignore rules mark as output, and what this run made."""
    caches, ignored, own = [], [], []
    for path in paths:
        name, is_new = base_name(path), _is_new(path, run_began)
        is_litter = not os.path.isdir(path) and (is_disposable_file(name) or (is_new and name.endswith(_PACKAGES)))
        if not is_litter and not is_rebuildable(path, policy.workspaces, Disk()):
            own.append(path)
            continue
        if name not in SELF_RENEWING:
            ignored.append(path)
        # The person's own node_modules is slow to fetch again.
        if name in SELF_RENEWING or (is_new and _is_cache(path)):
            caches.append(path)
    if len(ignored) > _MAX_PATHS or (ignored and not _are_ignored(ignored, policy)):
        own, caches, ignored = own + ignored, [path for path in caches if path not in ignored], []
    if len(own) > _MAX_PATHS or not all(_is_new(path, run_began) for path in own):
        return None
    return Claim([path for path in ignored if path not in caches], caches=caches, runs_own=own)


def _cleaning(finding: Finding, launch: Launch, policy: Policy, run_began: int) -> Claim | None:
    """A `git clean -X` that finds nothing from before the run but caches that renew themselves."""
    git = Invocation(launch.argv)
    if not git.has(("-X",)) or launch.variables or not finding.discards:
        return None
    top = finding.discards[0]
    removed = cleaned_by(git, launch.cwd, top, policy.git_dirs) if is_within_any(top, policy.workspaces) else None
    if removed is None or not all(base_name(path) in SELF_RENEWING or _is_new(path, run_began) for path in removed):
        return None
    # The sandbox's git may ignore more than the dry run does, so the other untracked files need a copy too.
    claim, untracked = _tidying(removed, policy, run_began), lost_to_git(top, policy.git_dirs, git)
    if claim is None or untracked is None:
        return None
    others = set(untracked).difference(*map(lineage, removed))
    return claim._replace(at_stake=[*claim.at_stake, *others]) if len(others) <= _MAX_PATHS else None


def _is_new(path: str, run_began: int) -> bool:
    with suppress(OSError):
        return (birth_time(path) or 0) >= run_began
    return False


def _search_for_litter(finding: Finding, launch: Launch) -> Claim | None:
    """A `find -delete` whose every name is a compiler's output or the like. All that it searches is at stake."""
    arguments, actions = find_arguments(launch.argv[1:])
    names = arguments.values("-name", "-iname")
    if actions or not finding.discards or not {"-H", "-L", "-follow", "-files0-from"}.isdisjoint(launch.argv):
        return None
    # With alternatives, or with a test after the action, the names do not bound what it deletes.
    is_bounded = launch.argv[-1] == "-delete" and not arguments.has("-o", "-or") and "," not in launch.argv
    is_litter = names and all(map(is_disposable_file, names)) and not finds_widely(arguments)
    return Claim(finding.discards) if is_bounded and is_litter else None


def _is_cache(folder: str) -> bool:
    return looks_rebuildable(folder, [name for name in CACHE_MARKERS if os.path.isfile(f"{folder}/{name}")])


def _are_ignored(paths: Sequence[str], policy: Policy) -> bool:
    repository = find_repository(os.path.dirname(paths[0]), policy.home)
    if repository is None or any("/.git/" in f"{path}/" or "/.env" in path for path in paths):
        return False
    named = [f":(top,literal){os.path.relpath(path, repository.top)}" for path in paths]
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *named)
    return ask_git(repository.top, (repository.git_dir, repository.common_dir), *listing) == []


def _names(process: Process) -> set[str]:
    """A launcher's script or module counts, as in `node npm-cli.js` and `python -m pre_commit`."""
    words = (*process.argv[0].split()[:1], *(process.launch.argv if process.launch else process.argv)[:3])
    return {base_name(word).removeprefix("-m") for word in words}
