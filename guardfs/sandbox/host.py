"""Looks at this machine, for the mount plan."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from guardfs.base.paths import outermost
from guardfs.policy.loading import setting_paths
from guardfs.policy.own_files import code_paths, hidden_folders
from guardfs.policy.verdicts import Policy
from guardfs.sandbox.exposing import exposed_paths, warning
from guardfs.sandbox.layers import claim_layers
from guardfs.sandbox.plan import Host, Kind, Mount, MountPlan, Wishes, plan_mounts

_KEPT_IN_RUN = ("/run/current-system", "/run/opengl-driver", "/run/media")
# In a user namespace root's files belong to nobody, and ssh refuses to include those.
_SSH_INCLUDES = ("/etc/ssh/ssh_config.d", "/etc/crypto-policies/back-ends")
_MAX_LINKS = 40


def plan_for(
    policy: Policy, native_workspace: bool = True, expose: Sequence[str] = (), extra: Sequence[Mount] = ()
) -> MountPlan:
    def real_setting(key: str) -> list[str]:
        return list(dict.fromkeys(map(os.path.realpath, setting_paths(policy, "sandbox", key))))

    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", "")
    exposed = exposed_paths(policy, expose)
    host = Host(
        is_folder=_is_real_folder,
        exists=os.path.lexists,
        hidden=hidden_folders(),
        needed=[*_needed(), *(link for path in (os.path.expanduser("~"), *exposed) for link in links_on_the_way(path))],
        sockets=_listening_sockets(),
        runtime_dir=os.path.realpath(runtime_dir) if os.path.isabs(runtime_dir) else None,
        copied=[folder for folder in _SSH_INCLUDES if _has_entries(folder)],
        layers=partial(claim_layers, writable=policy.writable),
    )
    wishes = Wishes(
        native_workspace=native_workspace,
        exposed=[os.path.realpath(path) for path in exposed],
        shared=real_setting("shared"),
        layered=[folder for folder in real_setting("layered") if _has_entries(folder)],
        fresh=real_setting("fresh"),
        extra=extra,
    )
    plan = plan_mounts(policy, host, wishes)
    plan.notices += filter(None, map(warning, exposed))
    return plan


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _has_entries(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as listing:
        return any(listing) and _is_real_folder(folder)
    return False


def _needed() -> list[Mount]:
    """guardfs's own code, for the launcher and for hooks, and what the system keeps in /run."""
    paths = [os.path.realpath(path) for path in (*code_paths(), sys.base_prefix, "/etc/resolv.conf")]
    mounts = [Mount(Kind.READ_ONLY, path) for path in outermost([*paths, *_KEPT_IN_RUN]) if os.path.exists(path)]
    return [*mounts, *links_on_the_way("/etc/resolv.conf")]


def links_on_the_way(path: str) -> Iterator[Mount]:
    """Each symlink that opening `path` follows. One that lies in a private folder must be made again there."""
    folder, names, followed = "/", path.split("/"), 0
    while names and followed < _MAX_LINKS:
        step = os.path.normpath(os.path.join(folder, names.pop(0)))
        if os.path.islink(step):
            target = os.readlink(step)
            yield Mount(Kind.SYMLINK, step, target)
            folder = "/" if os.path.isabs(target) else folder
            names, followed = target.split("/") + names, followed + 1
        else:
            folder = step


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
