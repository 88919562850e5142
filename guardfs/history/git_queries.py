"""Asks git what a command would destroy. The repository may run the agent's code, so git gets a sandbox of its own."""

import os
import shlex
from collections.abc import Sequence
from functools import partial

from guardfs.base.paths import is_within, lineage
from guardfs.commands.invocation import Invocation
from guardfs.git.sandboxed import Ask, ask_git

_MAX_REVISIONS = 2


def git_command(command: str) -> Invocation | None:
    """None for a command that is not git's. Variables and wrappers may stand before it."""
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    names = [os.path.basename(word) for word in words]
    if "git" not in names or names[0] in ("rm", "mv", "find", "rimraf"):
        return None
    return Invocation(words[names.index("git") :])


def cleans(command: Invocation) -> bool:
    return command.words[:1] == ["clean"]


def lost_to_git(top: str, git_dirs: Sequence[str], command: Invocation) -> list[str] | None:
    """Only these need a copy: what is committed is safe, and ignored folders are often huge. None if git fails."""
    ask = partial(ask_git, top, git_dirs)
    if cleans(command):
        ignored_too = command.has(("-x", "-X")) or any("!" in word for word in command.argv)
        names = ask("ls-files", "-z", "--others", "--directory", *([] if ignored_too else ["--exclude-standard"]))
    else:
        names = _overwritten(ask, top, command)
    if names is None:
        return None
    paths = (os.path.normpath(os.path.join(top, name)) for name in names)
    return [_in_the_way_of(path, top) for path in paths if is_within(path, top)]


def _overwritten(ask: Ask, top: str, command: Invocation) -> list[str] | None:
    changed = ask("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    tracked = ask("ls-files", "-z", "-v")
    if changed is None or tracked is None:
        return None
    # `status` is silent on files that git was told to take as unchanged, and on those that only the revision tracks.
    unseen = [line[len("H ") :] for line in tracked if not line.startswith("H")]
    for revision in [*command.arguments.values("-s", "--source"), *command.words[1:]][:_MAX_REVISIONS]:
        for spelling in ["@{-1}"] if revision == "-" else [revision, f"origin/{revision}"]:
            options = ("--cached", "--name-only", "-z", "--no-renames", "--diff-filter=D", "--end-of-options")
            if (coming := ask("diff-index", *options, spelling, "--")) is not None:
                unseen += coming
                break
    present = [name for name in unseen if os.path.lexists(_in_the_way_of(os.path.join(top, name), top))]
    return [line[len("XY ") :] for line in changed] + present


def _in_the_way_of(path: str, top: str) -> str:
    """Git replaces a file or link that stands where it needs a folder."""
    folders = [each for each in lineage(os.path.dirname(path)) if is_within(each, top)][::-1]
    return next((each for each in folders if os.path.islink(each) or os.path.isfile(each)), path)
