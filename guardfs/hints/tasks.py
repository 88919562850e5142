"""Guesses the whole task that a file operation begins, so that one question can stand for it.

These are tasks: making a folder outside the workspace and filling it; saving through a temporary folder, or turning `F`
into `F.gz`; pushing to a repository on this machine, apart from its hooks and settings; adding a git worktree, which
stays open for the rest of the run; checking out, cloning or copying protected files, or installing git hooks; and
writing at the top of a monorepo, apart from its protected files.
"""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from guardfs.base.language import tr
from guardfs.base.long_paths import status
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.base.terms import Operation, Verdict
from guardfs.base.text import printable
from guardfs.core.approval.changes import Change
from guardfs.core.approval.tasks import Extent, Reach, Task
from guardfs.core.policy.rules import Decision
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import SHELLS, Actor, Process
from guardfs.git.layout import find_repository
from guardfs.hints.state_folders import state_task
from guardfs.hints.temp_names import is_temp_name

_ONLY_MAKE_A_FOLDER = frozenset({"mkdir", "mktemp"})
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".lz", ".lzma", ".br", ".Z")
_DRAFTS = (".new", ".next", ".part", ".partial", ".download")
_TEMP_FOLDER = r"(?i).*te?mp.*|\..*[._-]\w{6,8}"
# Nothing in a bare repository is protected by name, so its routine data is listed.
_GIT_FOLDERS = ("objects", "refs", "logs", "reftable", "lfs")
_GIT_FILES = (
    "HEAD",
    "HEAD.lock",
    "FETCH_HEAD",
    "packed-refs",
    "packed-refs.lock",
    "packed-refs.new",
    "shallow",
    "shallow.lock",
)


def task_of(actor: Actor, policy: Policy, change: Change, decision: Decision) -> Task | None:
    processes = below_the_agent(actor)
    if change.operation is Operation.READ or not actor.lineage:
        return None
    if decision.protected:
        return _hooks(processes, policy, change, decision) if processes else None
    return (
        _repository_data(processes, policy, change.paths[-1])
        or repository_top(actor.lineage[0], policy, change.paths[-1])
        or state_task(actor, policy, change)
        or _new_folder(actor.lineage, change)
        or _two_names(actor.lineage, policy, change)
    )


def below_the_agent(actor: Actor) -> list[Process]:
    """The process and those of its ancestors that are part of one command."""
    agents = actor.processes.agent_names

    def is_step(process: Process) -> bool:
        return not (process.names & agents or (process.is_interactive_shell and process.launch))

    return list(takewhile(is_step, actor.lineage))


def repository_top(holder: Process, policy: Policy, path: str) -> Task | None:
    """Where a workspace is a subfolder of its repository, tools write at the top too."""
    for workspace in policy.workspaces:
        repository = find_repository(workspace, policy.home)
        if repository and is_within(path, repository.top) and not is_within_any(repository.top, policy.writable):
            remark = tr(
                "`guardfs run -w {top}` makes the whole repository the workspace.", top=printable(repository.top)
            )
            return Task(holder, (Reach(repository.top, Extent.FOLDER),), remark=remark)
    return None


def _new_folder(processes: Sequence[Process], change: Change) -> Task | None:
    if change.operation is not Operation.CREATE or not change.folder:
        return None
    holder = _its_script(processes) if processes[0].names & _ONLY_MAKE_A_FOLDER else processes[0]
    parent, name = os.path.split(change.path)
    is_for_a_save = is_temp_name(name) or re.fullmatch(_TEMP_FOLDER, name)
    return Task(
        holder, (Reach(change.path, Extent.NEW_FOLDER), *[Reach(parent, Extent.ONE_FILE)] * bool(is_for_a_save))
    )


def _two_names(processes: Sequence[Process], policy: Policy, change: Change) -> Task | None:
    """`F` and `F.gz` in either order, or `F.new` and `F`."""
    path, holder = change.path, processes[0]
    stem, suffix = os.path.splitext(path)
    if change.operation not in (Operation.CREATE, Operation.WRITE):
        return None
    if suffix in _DRAFTS:
        other, holder = stem, _its_script(processes)
    else:
        named = {os.path.basename(word) for word in holder.argv[1:]}
        others = [stem] if suffix in _COMPRESSED else [path + each for each in _COMPRESSED]
        other = next((each for each in others if os.path.basename(each) in named and status(each)), "")
    if not other or (decision := policy.judge_write(other)).verdict is not Verdict.ASK or decision.protected:
        return None
    return Task(holder, (Reach(path, Extent.FILE), Reach(other, Extent.FILE)))


def _repository_data(processes: Sequence[Process], policy: Policy, path: str) -> Task | None:
    gits = [process for process in processes if _is_git(process)]
    if not gits or gits[0] is not processes[0]:
        return None
    folders = lineage(os.path.dirname(path))
    git_dir = next((each for each in folders if all(status(f"{each}/{name}") for name in ("HEAD", "objects"))), None)
    if git_dir is None or is_within(policy.home, git_dir):
        return None
    is_push = any(word.endswith("receive-pack") for word in gits[0].argv[:2])
    message = tr("git wants to push to the repository {path}.", path=printable(git_dir)) if is_push else ""
    if policy.judge_write(f"{git_dir}/config").protected:
        return Task(gits[-1], (Reach(git_dir, Extent.FOLDER),), message=message)
    reaches = [Reach(f"{git_dir}/{name}", Extent.FOLDER) for name in _GIT_FOLDERS]
    reaches += [Reach(f"{git_dir}/{name}", Extent.FILE) for name in _GIT_FILES]
    return Task(gits[-1], tuple(reaches), message=message)


def _hooks(processes: Sequence[Process], policy: Policy, change: Change, decision: Decision) -> Task | None:
    """An installer of hooks writes them itself, often after it has had `git config` point to them."""
    path = change.paths[-1]
    if decision.rewritable and change.operation is not Operation.DELETE:
        return Task(processes[0], (Reach(os.path.dirname(path), Extent.HOOKS),))
    if decision.content != "git-config" or len(processes) < 2 or "config" not in (argv := processes[0].argv):
        return None
    if (installer := processes[1]).names & SHELLS:
        return None
    if len(argv) > 2 and argv[-2].lower() == "core.hookspath":
        folder = os.path.normpath(os.path.join(processes[0].cwd, argv[-1]))
        is_inside = is_within_any(os.path.dirname(folder), policy.workspaces)
        if folder.endswith("/.husky/_") and "init" in installer.argv:  # it also writes a first hook, one folder up
            folder = os.path.dirname(folder)
        return Task(installer, (Reach(folder, Extent.HOOKS),)) if is_inside else None
    hooks = [Reach(f"{os.path.dirname(path)}/hooks", Extent.HOOKS)] if "install" in installer.argv else []
    return Task(installer, (*hooks, Reach(path, Extent.FILE))) if hooks else None


def _its_script(processes: Sequence[Process]) -> Process:
    """The shell whose line a short-lived program is a step of. Subshells are passed over."""
    for process in processes:
        if process.names & SHELLS and process.launch is not None:
            return processes[0] if process.is_interactive_shell else process
        if process is not processes[0] and not process.names & SHELLS:
            break
    return processes[0]


def _is_git(process: Process) -> bool:
    return os.path.basename(process.argv[0]).partition("-")[0] == "git"
