"""Detects snaps and AppArmor profiles that get in a guard's way, for `doctor` and for a guard's error messages."""

import os
from contextlib import suppress

from guardfs.base.language import tr
from guardfs.base.programs import complaint_of, run_program
from guardfs.core.sandbox.bubblewrap import ISOLATION

_SNAP_FOLDERS = ("/snap/bin", "/var/lib/snapd/snap/bin")
_BUBBLEWRAP_PROFILE = "/etc/apparmor.d/bwrap-userns-restrict"
_FUSERMOUNT_PROFILE = "/etc/apparmor.d/fusermount3"


def snap_commands() -> dict[str, list[str]]:
    """The names of the commands that snapd has installed, by their real folder."""
    found = {}
    for folder in _SNAP_FOLDERS:
        with suppress(OSError):
            if names := sorted(os.listdir(folder)):
                found[os.path.realpath(folder)] = names
    return found


def snap_remedy() -> str:
    return tr("Snaps need new privileges, which the sandbox denies. Install the tool from a package or from its maker.")


def sandbox_argv(bwrap: str) -> list[str]:
    """The start of a command line that runs the rest in a plain read-only sandbox."""
    return [bwrap, *ISOLATION, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--"]


def nesting_complaint(bwrap: str) -> str:
    """What bubblewrap says when it is started inside a sandbox. Empty if that works."""
    inner = [bwrap, "--unshare-user", "--ro-bind", "/", "/", "/bin/sh", "-c", ":"]
    return complaint_of(run_program([*sandbox_argv(bwrap), *inner]))


def has_strict_bubblewrap_profile() -> bool:
    """Whether Ubuntu's profile is installed, which denies every capability to the programs that bubblewrap starts."""
    return os.path.exists(_BUBBLEWRAP_PROFILE)


def nesting_hint() -> str:
    remedy = tr("Switch the agent's own sandbox off: the guard's still holds.")
    if not has_strict_bubblewrap_profile():
        return remedy
    cause = tr("The AppArmor profile {path} forbids a sandbox inside the guard's.", path=_BUBBLEWRAP_PROFILE)
    return f"{cause} {remedy}"


def mount_point_hint(complaint: str) -> str | None:
    """The cause and remedy, if fusermount3's complaint is that of a mount point which AppArmor refuses."""
    if "mount failed: Permission denied" not in complaint or not os.path.exists(_FUSERMOUNT_PROFILE):
        return None
    return tr(
        "The AppArmor profile {path} allows mount points only in a few places, such as your home, /run/user/UID "
        "and /tmp. Use one of those, or add yours to /etc/apparmor.d/local/fusermount3. "
        "`guardfs run` mounts in XDG_RUNTIME_DIR.",
        path=_FUSERMOUNT_PROFILE,
    )
