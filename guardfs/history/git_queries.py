"""Asks git what a command would destroy. The repository may run the agent's code, so git gets a sandbox of its own."""

import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from functools import partial

from guardfs.base.errors import SetupError
from guardfs.base.paths import is_within, lineage
from guardfs.base.programs import run_program
from guardfs.commands.invocation import Invocation

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64", "/etc")
_SECONDS = 20
_MAX_REVISIONS = 2
Ask = Callable[..., list[str] | None]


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


def ask_git(top: str, git_dirs: Sequence[str], *arguments: str) -> list[str] | None:
    """The entries that it prints, or None if it failed. It can write nothing, and has no network."""
    bubblewrap = shutil.which("bwrap", path=_SYSTEM_PATH)
    if bubblewrap is None:
        return None
    shown = [word for folder in (*_SYSTEM_FOLDERS, top, *git_dirs) for word in ("--ro-bind-try", folder, folder)]
    sandbox = [bubblewrap, "--unshare-all", "--die-with-parent", "--new-session", "--dev", "/dev", *shown]
    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", top, *arguments]
    environment = {"PATH": _SYSTEM_PATH, "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}
    try:
        done = run_program([*sandbox, "--", *git], environment, _SECONDS)
    except (OSError, SetupError):
        return None
    return None if done.returncode else [os.fsdecode(entry) for entry in done.stdout.split(b"\0") if entry]
