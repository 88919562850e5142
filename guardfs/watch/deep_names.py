"""Finds the protected names that changed deep in a workspace, where following each folder would cost too much."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache

from guardfs.core.policy.globs import State, plain_start, step
from guardfs.core.policy.own_files import hidden_folders
from guardfs.core.policy.rules import Rule
from guardfs.core.policy.verdicts import Policy, matching, restricts
from guardfs.git.index import TrackedFolders

_PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages"})
_GIT_DATA = frozenset({"objects", "refs", "logs", "lfs", "reftable", "rr-cache"})
_BARE_SIGNS = frozenset({"HEAD", "objects", "refs"})
_MAX_DEPTH = 200


def changed_since(policy: Policy, moment: int) -> Iterator[tuple[str, str]]:
    """Each file or link under a write rule whose inode changed after `moment`, with the path to judge it as.

    A bare repository is judged as a `.git`. A package folder counts only if a git index names something in it.
    """
    tree, tracked, own = policy.tree, TrackedFolders(), hidden_folders()
    stack = [(workspace, workspace, tree.states_at(workspace)) for workspace in policy.workspaces]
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
        may_be_restricted = _name_filter(frozenset(states))
        for name, entry in entries.items():
            if not entry.is_dir(follow_symlinks=False):
                if may_be_restricted(name) and _is_restricted(step(states, name)) and _changed_at(entry) >= moment:
                    yield entry.path, f"{alias}/{name}"
            elif name in _PACKAGE_FOLDERS:
                if entry.path in tracked:
                    stack.append((entry.path, f"{alias}/packages", step(states, "packages")))
            elif not (is_git_dir and name in _GIT_DATA) and entry.path not in own and folder.count("/") < _MAX_DEPTH:
                stack.append((entry.path, f"{alias}/{name}", step(states, name)))


@lru_cache(maxsize=256)
def _name_filter(states: frozenset[State[Rule]]) -> Callable[[str], object]:
    """Rules out most of a folder's names at a tenth of the cost of matching each."""
    if _is_restricted(step(states, "/")):  # no rule spells this name, so any name will do
        return bool
    literals = {name for state in states for name in state.literal}
    starts = tuple(plain_start(pattern) for state in states for pattern in state.wild)
    return lambda name: name in literals or name.startswith(starts)


def _is_restricted(states: set[State[Rule]]) -> bool:
    return any(restricts(rule, "write") for rule in matching(states))


def _changed_at(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_ctime_ns
    except OSError:
        return 0
