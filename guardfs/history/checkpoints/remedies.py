"""The `guardfs rewind` line that takes back a run or one command, and what it would not bring back."""

import re
from functools import cache
from typing import NamedTuple

from guardfs.base.paths import is_within
from guardfs.history.checkpoints.history import History, covered
from guardfs.history.checkpoints.model import Change
from guardfs.history.checkpoints.reversal import Obstacles, Reversal

_REFS = re.compile(r"HEAD|packed-refs|reftable/.+|refs/(?!remotes/).+")


class Remedy(NamedTuple):
    line: str
    restored: set[str]
    left: dict[str, str]  # the paths that it would leave as they are, with the reasons


def remedy_for(history: History, session: str, command: int | None = None, index: bool = False) -> Remedy | None:
    """As of the last scan. None if there is nothing to take back. With `index`, a change to git's index counts too."""
    first = history.edits.first_of(session, command)
    earlier = [each for each in history.checkpoints(session) if each.number <= first.after] if first else []
    if not earlier:
        return None
    target, state = earlier[0 if command is None else -1], history.entries.current
    present = cache(lambda path: history.entries.at(path, state))
    edits = history.edits.to_take_back(target, command)

    def needs_git(path: str) -> bool:
        names = [path[len(folder) + 1 :] for folder in target.git_dirs if is_within(path, folder)]
        return any(_REFS.fullmatch(name) or (index and name == "index") for name in names)

    edits = [
        edit for edit in edits if history.is_work(edit.change.path, target.git_dirs) or needs_git(edit.change.path)
    ]
    reversal = Reversal(history, edits, present)
    changes = (Change(path, present(path), wanted) for path, wanted in sorted(reversal.wanted.items()))
    steps = covered([step for step in changes if step.old != step.new])
    # Git's index is put back whoever has rewritten it since, as every `git status` does.
    obstacles = Obstacles(history, reversal.conflicts - {f"{folder}/index" for folder in target.git_dirs})
    left = {step.path: reason for step in steps if (reason := obstacles.to(step))}
    paths = {step.path for step in steps}
    words = ["guardfs", "rewind", target.id]
    words += [] if command is None else ["--command", str(command)]
    words += ["--git"] if any(map(needs_git, paths)) else []
    return Remedy(" ".join(words), paths.difference(left), left)
