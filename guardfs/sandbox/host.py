"""Looks at this machine, for the mount plan."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import outermost
from guardfs.policy.loading import setting_paths
from guardfs.policy.own_files import code_paths, hidden_folders
from guardfs.policy.rules import Layer
from guardfs.policy.verdicts import Policy
from guardfs.sandbox.plan import Host, Kind, Mount, MountPlan, Wishes, plan_mounts

_KEPT_IN_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver", "/run/media")


def plan_for(
    policy: Policy, native_workspace: bool = True, expose: Sequence[str] = (), extra: Sequence[Mount] = ()
) -> MountPlan:
    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", "")
    host = Host(
        is_folder=_is_real_folder,
        exists=os.path.lexists,
        hidden=hidden_folders(),
        needed=_needed(policy.home),
        sockets=_listening_sockets(),
        runtime_dir=os.path.realpath(runtime_dir) if os.path.isabs(runtime_dir) else None,
    )
    wishes = Wishes(
        native_workspace=native_workspace,
        exposed=_exposed(policy, expose),
        shared=[os.path.realpath(path) for path in setting_paths(policy, "sandbox", "shared")],
        fresh=[os.path.realpath(path) for path in setting_paths(policy, "sandbox", "fresh")],
        extra=extra,
    )
    return plan_mounts(policy, host, wishes)


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _needed(home: str) -> list[Mount]:
    """guardfs's own code, for the launcher and for hooks, and what the system keeps in /run."""
    paths = [os.path.realpath(path) for path in (*code_paths(), sys.base_prefix)]
    paths += [os.path.realpath(_KEPT_IN_RUN[0]), *_KEPT_IN_RUN[1:]]
    mounts = [Mount(Kind.READ_ONLY, path) for path in outermost(paths) if os.path.exists(path)]
    spelled_home = os.path.normpath(os.path.expanduser("~"))
    return mounts if spelled_home == home else [*mounts, Mount(Kind.SYMLINK, spelled_home, home)]


def _listening_sockets() -> list[str]:
    with open("/proc/net/unix", "rb") as table:
        names = {os.fsdecode(fields[7]) for line in table if len(fields := line.rstrip(b"\n").split(None, 7)) == 8}
    sockets = []
    for name in names:
        with suppress(OSError):
            if (
                name.startswith("/")
                and not name.startswith(("/run/", "/proc/"))
                and stat.S_ISSOCK(os.stat(name).st_mode)
            ):
                sockets.append(os.path.realpath(name))
    return sockets


def _exposed(policy: Policy, expose: Sequence[str]) -> list[str]:
    for path in expose:
        if not os.path.exists(path):
            raise UsageError(tr("Cannot expose {path}: it does not exist.", path=path))
    paths = [os.path.realpath(path) for path in (*expose, *setting_paths(policy, "sandbox", "expose"))]
    for path in paths:
        if policy.judge_write(path, beneath=True).layer is Layer.SELF:
            raise UsageError(
                tr("Cannot expose {path}: it holds part of guardfs. Expose something inside it.", path=path)
            )
    return [path for path in paths if os.path.exists(path)]
