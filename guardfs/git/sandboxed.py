"""Runs git to ask about a repository. The repository may run the agent's code, so git gets a sandbox of its own."""

import codecs
import os
import shutil
from collections.abc import Callable, Sequence
from typing import Any

from guardfs.base import places
from guardfs.base.errors import SetupError
from guardfs.base.programs import run_program
from guardfs.git.layout import user_ignore_file

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64", "/etc")
_CONFIG_HOME = "/guardfs-config"
Ask = Callable[..., list[str] | None]


def ask_git(
    top: str, git_dirs: Sequence[str], *arguments: str, ignore_file: str = "", is_scratch: bool = False, **options: Any
) -> list[str] | None:
    """The entries that it prints, or None if it failed. `options` are those of `run_program`.

    It has no network, and can write nothing but a `top` that `is_scratch`.
    """
    bubblewrap = shutil.which("bwrap", path=_SYSTEM_PATH)
    if bubblewrap is None:
        return None
    shown = [word for folder in (*_SYSTEM_FOLDERS, top, *git_dirs) for word in ("--ro-bind-try", folder, folder)]
    shown += ["--ro-bind-try", ignore_file, f"{_CONFIG_HOME}/git/ignore"] if ignore_file else []
    shown += ["--bind", top, top] if is_scratch else []
    sandbox = [bubblewrap, "--unshare-all", "--die-with-parent", "--new-session", "--dev", "/dev", *shown]
    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", top, *arguments]
    environment = {"PATH": _SYSTEM_PATH, "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1", "XDG_CONFIG_HOME": _CONFIG_HOME}
    try:
        done = run_program([*sandbox, "--", *git], environment, **options)
    except (OSError, SetupError):
        return None
    return None if done.returncode else [os.fsdecode(entry) for entry in done.stdout.split(b"\0") if entry]


def removed_by_clean(
    top: str, git_dirs: Sequence[str], folder: str, options: Sequence[str], pathspecs: Sequence[str]
) -> list[str] | None:
    """What `git clean` would remove if it started in `folder`, by git's own dry run. A folder goes with all in it."""
    clean = ("clean", *options, "--dry-run", "--no-quiet", "--no-interactive", "--", *pathspecs)
    printed = ask_git(top, git_dirs, "-C", folder, *clean, ignore_file=user_ignore_file(places.home()))
    if printed is None:
        return None
    # `clean` has no -z. It quotes each name that has a control character or is not ASCII.
    lines = [line for line in "".join(printed).split("\n") if line.startswith("Would remove ")]
    return [os.path.normpath(os.path.join(folder, _unquoted(line.removeprefix("Would remove ")))) for line in lines]


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    return os.fsdecode(codecs.decode(os.fsencode(name[1:-1]), "unicode_escape").encode("latin-1"))
