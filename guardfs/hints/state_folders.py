"""Offers one question for the folders in which an agent with no profile keeps its state.

Their name comes from the command that the person started, and never from a process in the sandbox.
"""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from guardfs.base import own_mount, places
from guardfs.base.language import tr
from guardfs.base.long_paths import status
from guardfs.base.paths import is_within, is_within_any, lineage
from guardfs.core.approval.changes import Change
from guardfs.core.approval.tasks import Extent, Reach, Task
from guardfs.core.policy.anchoring import XDG_DEFAULTS
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import SHELLS, Actor
from guardfs.hints.agents import LAUNCHERS, PYTHON_LAUNCHERS, find_agent

_RUNNERS = LAUNCHERS | PYTHON_LAUNCHERS | {"uv", "pipx", "tool", "run"}
_NEED_A_VERB = frozenset({"npm", "pnpm", "yarn", "uv", "pipx", "tool"})  # their next word names no program
_SUFFIX = r"-(cli|code|chat|agent)$"  # `acme-cli` often keeps its state in ~/.acme


def state_task(actor: Actor, policy: Policy, change: Change) -> Task | None:
    """The task, if the agent itself begins to write one of those folders, or to make a folder above one."""
    names = program_names(actor.processes.first_argv)
    if not names or not _is_the_agent(actor, names):
        return None
    path = change.paths[-1]
    by_name = [_folders_named(name, policy) for name in names]
    folders = next((each for each in by_name if is_within_any(path, each)), [])
    if not folders and change.folder and not status(path):  # which name it will use is not known yet
        folders = [folder for each in by_name for folder in each]
    missing = [each for folder in folders for each in lineage(os.path.dirname(folder)) if not status(each)]
    if not is_within_any(path, folders) and path not in missing:
        return None
    reaches = [Reach(folder, Extent.FOLDER) for folder in folders]
    # A missing folder may also be for something else, so it gets what any new folder does.
    reaches += [Reach(each, Extent.NEW_FOLDER if each == path else Extent.EMPTY_FOLDER) for each in sorted({*missing})]
    remark = tr("guardfs has no profile for it, so this may include settings that it later runs outside the sandbox.")
    return Task(actor.lineage[-1], tuple(reaches), remark=remark)


def program_names(command: Sequence[str]) -> list[str]:
    """What the command's program may call its folders, also behind `npx` or `python -m`. Empty if it has a profile."""
    runner = ""
    for word in () if find_agent(command) else command:
        name = os.path.basename(word)
        if word.startswith("-") or "=" in word.partition("/")[0]:
            continue
        if name.rstrip("0123456789.") in _RUNNERS:
            runner = name
            continue
        name = re.sub(r"@.*|\.(py|[cm]?js|sh)$", "", name)
        is_usable = runner not in _NEED_A_VERB and name not in SHELLS and re.fullmatch(r"\w[\w.-]*", name)
        return list(dict.fromkeys([name, re.sub(_SUFFIX, "", name)])) if is_usable else []
    return []


def _is_the_agent(actor: Actor, names: Sequence[str]) -> bool:
    """A command that the agent runs through a shell is the model's wish, and gets the usual question."""
    *below, first = actor.lineage
    if first.identity != actor.processes.first or not actor.processes.is_agent(first):
        return False
    # `npx` starts the agent through a shell, so only those below the agent's own process count.
    steps = takewhile(lambda process: process.names.isdisjoint(names), below)
    return not any(map(actor.processes.began_as_shell, steps))


def _folders_named(name: str, policy: Policy) -> list[str]:
    """Leaves out a link, which could lead anywhere, and a folder that all programs share, such as ~/.local."""
    bases = [own_mount.realpath(places.xdg_dir(*each)) for each in XDG_DEFAULTS.items()]
    shared = [*bases, *(os.path.join(policy.home, each) for each in XDG_DEFAULTS.values())]
    return [
        folder
        for folder in dict.fromkeys([f"{policy.home}/.{name}", *(f"{base}/{name}" for base in bases)])
        if not (os.path.islink(folder) or policy.is_private(folder) or any(is_within(each, folder) for each in shared))
    ]
