"""Finds the protected names in a folder quickly."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache

from guardfs.core.policy.globs import State, plain_start, step
from guardfs.core.policy.rules import Layer, Rule
from guardfs.core.policy.verdicts import Policy, matching, may_restrict_writes, restricts
from guardfs.git.layout import GIT_SETTINGS, is_git_folder

GIT_DATA = frozenset({"objects", "refs", "logs", "lfs", "reftable", "rr-cache"})


@lru_cache(maxsize=256)
def name_filter(states: frozenset[State[Rule]]) -> Callable[[str], object]:
    """Rules out most of a folder's names at a tenth of the cost of matching each."""
    unspelled = step(states, "/")  # no rule spells this name, so it stands for all such
    if is_restricted(unspelled) and may_restrict_writes(unspelled):
        return bool
    literals = {name for state in states for name in state.literal}
    starts = tuple(plain_start(pattern) for state in states for pattern in state.wild)
    return lambda name: name in literals or name.startswith(starts)


def is_for_packages(policy: Policy, path: str) -> bool:
    """Whether a path lies where only git's names are protected, as in `node_modules`."""
    rules = (rule for rule in matching(policy.tree.states_at(path)) if rule.layer is Layer.BUILT_IN and rule.floating)
    return "/.git/" not in f"{path}/" and any(rule.table.get("write") == "allow" for rule in rules)


def restricted_beneath(
    policy: Policy, source: str, target: str, is_bare: bool = False
) -> Iterator[tuple[os.DirEntry[str], str]]:
    """Each file or link in `source` that a write rule would cover if the folder were at `target`, with its path there.

    The settings and hooks of a bare repository get the path that they would have in a `.git`. `is_bare` says that
    `source` is about to become one. An unreadable folder raises `OSError`.
    """
    stack = [(source, target, policy.tree.states_at(target))]
    while stack:
        folder, alias, states = stack.pop()
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        is_git = (is_bare and folder == source) or ("HEAD" in entries and is_git_folder(folder))
        may_be_restricted = name_filter(frozenset(states))
        for name, entry in entries.items():
            is_setting = is_git and name in GIT_SETTINGS and "/.git/" not in f"{alias}/"
            above, path = (step(states, ".git"), f"{alias}/.git/{name}") if is_setting else (states, f"{alias}/{name}")
            if entry.is_dir(follow_symlinks=False):
                if not (is_git and name in GIT_DATA):
                    stack.append((entry.path, path, step(above, name)))
            elif is_setting or (may_be_restricted(name) and _may_restrict(step(above, name), entry.is_symlink())):
                yield entry, path


def is_restricted(states: set[State[Rule]]) -> bool:
    return any(restricts(rule, "write") for rule in matching(states))


def _may_restrict(states: set[State[Rule]], is_link: bool) -> bool:
    """A link counts for the names that would lie beneath it."""
    return is_link or is_restricted(states)
