"""Asks git about a repository that the agent can write. That may run its code, so git gets a sandbox of its own."""

import shutil
import subprocess
from collections.abc import Sequence

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64", "/etc")
_SECONDS = 20


def ask_git(top: str, git_dirs: Sequence[str], arguments: Sequence[str]) -> bytes | None:
    """Its output, or None if it failed. It sees the repository and the system, read-only, and has no network."""
    bubblewrap = shutil.which("bwrap", path=_SYSTEM_PATH)
    if bubblewrap is None:
        return None
    shown = [word for folder in (*_SYSTEM_FOLDERS, top, *git_dirs) for word in ("--ro-bind-try", folder, folder)]
    sandbox = [bubblewrap, "--unshare-all", "--die-with-parent", "--new-session", "--dev", "/dev", *shown]
    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", top, *arguments]
    try:
        return subprocess.run(
            [*sandbox, "--", *git],
            env={"PATH": _SYSTEM_PATH, "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"},
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
