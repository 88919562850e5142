"""Finds out what a git command will write beyond the free part of the workspace, before it has written anything.

Git does not undo half a checkout, so a no to one file would leave the branch moved and the file stale.
"""

import os
import shlex
from collections.abc import Callable, Iterable
from functools import partial

from guardfs.base.language import tr
from guardfs.base.paths import is_within, lineage
from guardfs.base.terms import Operation, RiskType, Verdict
from guardfs.base.text import printable
from guardfs.commands.git_paths import start_folder
from guardfs.commands.invocation import Invocation
from guardfs.core.approval.requests import FileRequest, Kind, Need
from guardfs.core.approval.tasks import Extent, Reach, Task
from guardfs.core.policy.rules import Decision
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import Actor, Launch
from guardfs.core.sandbox.plan import Kind as MountKind
from guardfs.core.sandbox.plan import MountPlan
from guardfs.git.layout import find_repository
from guardfs.git.sandboxed import Ask, ask_git
from guardfs.hints.file_diffs import cut_short
from guardfs.hints.tasks import repository_top

_MAX_NEEDS = 200
_PLAIN_DIFF = ("diff", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative")


class GitTasks:
    def __init__(self, policy: Policy, plan: MountPlan, real_path: Callable[[str], str]) -> None:
        self._policy, self._plan, self._real_path = policy, plan, real_path

    def request_for(self, launch: Launch, actor: Actor) -> FileRequest | None:
        """The question for all that the command will write and that would ask. It blocks while git is asked."""
        command, policy = Invocation(launch.argv), self._policy
        folder = self._real_path(start_folder(command, launch.cwd))
        repository = find_repository(folder, policy.home)
        if repository is None or repository.common_dir not in policy.git_dirs or not command.words:
            return None
        ask = partial(ask_git, repository.top, (repository.git_dir, repository.common_dir))
        if command.words[:2] == ["worktree", "add"] and command.words[2:]:
            path = self._real_path(os.path.join(folder, command.words[2]))
            return self._new_worktree(ask, path, command, actor)
        revisions = _revisions(command)
        return self._checkout(ask, repository.top, revisions, command, actor) if revisions else None

    def _checkout(
        self, ask: Ask, top: str, revisions: list[str], command: Invocation, actor: Actor
    ) -> FileRequest | None:
        if actor.process is None:
            return None
        for revision in revisions:
            if (names := ask(*_PLAIN_DIFF, "--name-only", "-z", "--end-of-options", revision, "--")) is not None:
                break
        if not (asked := self._asked(f"{top}/{name}" for name in names or ())):
            return None
        whole = repository_top(actor.process, self._policy, top)
        files = [path for path, decision in asked.items() if decision.protected or whole is None]
        reaches = (*(whole.reaches if whole else ()), *self._files_and_folders(files, top))
        task = Task(actor.process, reaches, shlex.join(command.argv), whole.remark if whole else "")
        shown = [f":(top,literal){os.path.relpath(path, top)}" for path in list(asked)[:_MAX_NEEDS]]
        lines = "".join(ask(*_PLAIN_DIFF, "--end-of-options", revision, "--", *shown) or ()).splitlines()
        message = tr("git wants to check out {count} file(s) that need your approval.", count=len(asked))
        return _request(Operation.WRITE, asked, message, task, actor, cut_short(lines))

    def _new_worktree(self, ask: Ask, path: str, command: Invocation, actor: Actor) -> FileRequest | None:
        decision = self._policy.judge_write(path, folder=True)
        is_asked = decision.verdict is Verdict.ASK and self._plan.mount_at(path).kind is MountKind.OVERLAY
        if not is_asked or decision.protected or os.path.lexists(path) or actor.process is None:
            return None
        commit = next(
            iter(command.words[3:] or ([] if command.has(("-b", "-B")) else [os.path.basename(path)])), "HEAD"
        )
        differing = set(ask(*_PLAIN_DIFF, "--name-only", "-z", "--end-of-options", f"HEAD..{commit}", "--") or ())
        names = (name for name in ask("ls-tree", "-r", "-z", "--name-only", "HEAD") or () if name not in differing)
        files = [each for each, found in self._asked(f"{path}/{name}" for name in names).items() if found.protected]
        missing = [each for each in lineage(os.path.dirname(path)) if not os.path.lexists(each)]
        reaches = (Reach(path, Extent.WORKSPACE), *(Reach(each, Extent.EMPTY_FOLDER) for each in missing))
        task = Task(actor.process, (*reaches, *self._files_and_folders(files, path)), shlex.join(command.argv))
        message = tr("git wants to add the worktree {path}.", path=printable(path))
        return _request(Operation.CREATE, {path: decision}, message, task, actor)

    def _asked(self, paths: Iterable[str]) -> dict[str, Decision]:
        """The protected ones come first."""
        enforced = (path for path in paths if self._plan.mount_at(path).kind in (MountKind.OVERLAY, MountKind.NATIVE))
        decisions = ((path, self._policy.judge_write(path)) for path in enforced)
        asked = [(path, decision) for path, decision in decisions if decision.verdict is Verdict.ASK]
        return dict(sorted(asked, key=lambda each: each[1].strictness, reverse=True))

    def _files_and_folders(self, files: list[str], top: str) -> list[Reach]:
        folders = {each for path in files for each in lineage(os.path.dirname(path)) if is_within(each, top)} - {top}
        asking = (each for each in sorted(folders) if self._policy.judge_write(each, folder=True).protected)
        return [*(Reach(path, Extent.FILE) for path in files), *(Reach(each, Extent.EMPTY_FOLDER) for each in asking)]


def _revisions(command: Invocation) -> list[str]:
    """The spellings of the range whose files the command changes. The first that git knows counts."""
    subcommand, operands = command.words[0], command.words[1:]
    if len(operands) != 1 or command.has(("--",)):
        return []
    name = "@{-1}" if operands[0] == "-" else operands[0]
    if subcommand == "reset":
        return [f"HEAD..{name}"] if command.has(("--hard", "--merge", "--keep")) else []
    if subcommand in ("switch", "checkout"):
        return [f"HEAD..{name}", f"HEAD..origin/{name}"]
    return {"merge": [f"HEAD...{name}"], "rebase": [f"HEAD..{name}"], "cherry-pick": [f"{name}^!"]}.get(subcommand, [])


def _request(
    operation: Operation, asked: dict[str, Decision], message: str, task: Task, actor: Actor, diff: str = ""
) -> FileRequest:
    path, decision = next(iter(asked.items()))
    return FileRequest(
        operation=operation,
        risk_type=decision.risk_type or RiskType.WRITE_OUTSIDE_WORKSPACE,
        severity=decision.severity,
        message=message,
        needs=tuple(Need(Kind.WRITE, each, asked[each].protected) for each in list(asked)[:_MAX_NEEDS]),
        explanation=decision.reason,
        path=path,
        actor=actor,
        command=task.command,
        rule=decision.rule,
        makes_folder=operation is Operation.CREATE,
        diff=lambda: diff,
        task=lambda: task,
    )
