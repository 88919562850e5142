"""Finds the protected names that changed deep in a workspace, where following each folder would cost too much.

The whole workspace is searched as a run ends, if that run had no listener.
"""

import os
from collections.abc import Iterator, Sequence

from guardfs.core.policy.globs import step
from guardfs.core.policy.names import GIT_DATA, is_restricted, name_filter
from guardfs.core.policy.own_files import hidden_folders
from guardfs.core.policy.verdicts import Policy
from guardfs.git.index import TrackedFolders

_PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages"})
_BARE_SIGNS = frozenset({"HEAD", "objects", "refs"})
_MAX_DEPTH = 200


def changed_since(policy: Policy, workspaces: Sequence[str], moment: int) -> Iterator[tuple[str, str]]:
    """Each file or link under a write rule whose inode changed after `moment`, with the path to judge it as.

    A bare repository is judged as a `.git`. A package folder counts only if a git index names something in it.
    """
    tree, tracked, own = policy.tree, TrackedFolders(), hidden_folders()
    stack = [(workspace, workspace, tree.states_at(workspace)) for workspace in workspaces]
    while stack:
        folder, alias, states = stack.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            continue
        is_git_dir = entries.keys() >= _BARE_SIGNS
        if is_git_dir and "/.git/" not in f"{alias}/":
            states = tree.states_at(alias := f"{alias}/.git")
        may_be_restricted = name_filter(frozenset(states))
        for name, entry in entries.items():
            if not entry.is_dir(follow_symlinks=False):
                if may_be_restricted(name) and is_restricted(step(states, name)) and _changed_at(entry) >= moment:
                    yield entry.path, f"{alias}/{name}"
            elif name in _PACKAGE_FOLDERS:
                if entry.path in tracked:
                    stack.append((entry.path, f"{alias}/packages", step(states, "packages")))
            elif not (is_git_dir and name in GIT_DATA) and entry.path not in own and folder.count("/") < _MAX_DEPTH:
                stack.append((entry.path, f"{alias}/{name}", step(states, name)))


def _changed_at(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_ctime_ns
    except OSError:
        return 0
