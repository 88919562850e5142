"""Checks the folders that a guard is given, and loads its policy for them."""

import os
from collections.abc import Sequence
from glob import escape, iglob

from guardfs.base import places
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within
from guardfs.core.policy.loading import load_policy
from guardfs.core.policy.own_files import can_be_opened
from guardfs.core.policy.verdicts import SCRATCH_FOLDERS, Policy
from guardfs.git.layout import find_repository


def policy_for_run(
    workspaces: Sequence[str], allow: Sequence[str], guard: Sequence[str], policy_file: str | None, profile: str | None
) -> Policy:
    """Loads the policy of a run, and refuses folders that would leave the home or guardfs itself unguarded."""
    home = places.home()
    if home == "/" or not os.path.isdir(home):
        raise UsageError(tr("The home folder {home} cannot be guarded. Set HOME to a folder of your own.", home=home))
    workspaces = [os.path.realpath(folder) for folder in workspaces or ["."]]
    require_folders(*workspaces, *guard)
    for workspace in workspaces:
        if is_within(home, workspace):
            raise UsageError(
                tr(
                    "The workspace {folder} holds your whole home, so nothing would be guarded. "
                    "Change to a project's folder, or name one with -w.",
                    folder=workspace,
                )
            )
    guard = [*guard, *(folder for workspace in workspaces for folder in _neighbours(workspace, home))]
    policy = load_policy(workspaces, allow=allow, guard=guard, policy_file=policy_file, profile=profile)
    for folder in (*policy.writable, *policy.guarded):
        if folder == "/" or not can_be_opened(folder):
            raise cannot_be_opened(folder)
    return policy


def policy_for_mount(source: str, workspaces: Sequence[str], policy_file: str | None) -> Policy:
    """Loads the policy of a mount, with the same refusals. `source` is a real path."""
    if not can_be_opened(source):
        raise cannot_be_opened(source)
    workspaces = [_workspace_under(source, folder) for folder in workspaces]
    return load_policy(workspaces, guard=[source], policy_file=policy_file and os.path.abspath(policy_file))


def require_folders(*folders: str) -> None:
    for folder in folders:
        if not os.path.isdir(folder):
            raise UsageError(tr("{folder} is not a folder. Create it, or name another.", folder=folder or '""'))


def cannot_be_opened(folder: str) -> UsageError:
    return UsageError(tr("{folder} cannot be opened to a sandbox. Name another folder.", folder=folder))


def _neighbours(workspace: str, home: str) -> list[str]:
    """The writable folders beside a project that lies outside the home. Pushes and worktrees go there."""
    top = repository.top if (repository := find_repository(workspace, home)) else workspace
    parent = os.path.dirname(top)
    if is_within(top, home):
        return []
    if parent not in ("/", *SCRATCH_FOLDERS) and os.access(parent, os.W_OK):
        return [parent] if can_be_opened(parent) else []
    same_stem = (os.path.realpath(path) for path in iglob(f"{escape(top)}[._-]*/"))
    return [path for path in same_stem if os.access(path, os.W_OK) and os.path.dirname(path) == parent]


def _workspace_under(source: str, folder: str) -> str:
    """Resolves a workspace: from the current folder if that leads into the source, and otherwise from the source."""
    candidates = [os.path.realpath(os.path.join(start, folder)) for start in ("", source)]
    real = next((each for each in candidates if is_within(each, source) and os.path.isdir(each)), None)
    if real is None:
        raise UsageError(
            tr("The workspace {folder} is not a folder under {source}. Name one there.", folder=folder, source=source)
        )
    if is_within(places.home(), real):
        raise UsageError(
            tr(
                "The workspace {folder} holds your whole home, so nothing would be guarded. Name a project.",
                folder=real,
            )
        )
    return real
