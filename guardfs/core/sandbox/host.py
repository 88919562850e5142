"""Gathers the facts about this machine that the mount plan needs."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within, outermost
from guardfs.base.symlinks import link_target, resolve
from guardfs.core.policy.folders import cannot_be_opened, require_folders
from guardfs.core.policy.loading import setting_paths
from guardfs.core.policy.own_files import can_be_opened, code_paths, hidden_folders
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.plan import ClaimLayers, Host, Kind, Mount, MountPlan, PlanOptions, plan_mounts

_KEPT_IN_RUN = ("/run/current-system", "/run/opengl-driver", "/run/media")
# In a user namespace root's files belong to nobody, and ssh refuses to include those.
_SSH_INCLUDES = ("/etc/ssh/ssh_config.d", "/etc/crypto-policies/back-ends")


def plan_for(
    policy: Policy,
    native_workspace: bool = True,
    expose: Sequence[str] = (),
    extra: Sequence[Mount] = (),
    layers: ClaimLayers = lambda paths: {},
    read_only: Sequence[str] = (),
) -> MountPlan:
    def real_setting(key: str) -> list[str]:
        return list(dict.fromkeys(map(os.path.realpath, setting_paths(policy, "sandbox", key))))

    runtime_dir = os.environ.get("XDG_RUNTIME_DIR", "")
    exposed = exposed_paths(policy, expose)
    host = Host(
        is_folder=_is_real_folder,
        exists=os.path.lexists,
        is_link=os.path.islink,
        hidden=hidden_folders(),
        needed=[*_needed(), *(link for path in (os.path.expanduser("~"), *exposed) for link in links_on_the_way(path))],
        sockets=_listening_sockets(),
        runtime_dir=os.path.realpath(runtime_dir) if os.path.isabs(runtime_dir) else None,
        copied=[folder for folder in _SSH_INCLUDES if _has_entries(folder)],
        layers=layers,
    )
    options = PlanOptions(
        native_workspace=native_workspace,
        exposed=[os.path.realpath(path) for path in exposed],
        shared=real_setting("shared"),
        layered=[folder for folder in real_setting("layered") if _has_entries(folder)],
        fresh=real_setting("fresh"),
        extra=extra,
        read_only=_read_only_mounts(policy, read_only, real_setting("read_only")),
    )
    return plan_mounts(policy, host, options)


def _read_only_mounts(policy: Policy, given: Sequence[str], from_policy: Sequence[str]) -> list[Mount]:
    mounts = []
    for folder in outermost([*map(os.path.realpath, given), *filter(os.path.isdir, from_policy)]):
        from guardfs.core.sandbox.read_only import to_hide

        require_folders(folder)
        if is_within(policy.home, folder) or not can_be_opened(folder):
            raise cannot_be_opened(folder)
        hidden = (Mount(Kind.HIDDEN if is_folder else Kind.MASKED, path) for path, is_folder in to_hide(policy, folder))
        mounts += [Mount(Kind.READ_ONLY, folder), *hidden]
    return mounts


def exposed_paths(policy: Policy, expose: Sequence[str]) -> list[str]:
    """The paths to expose, as they were spelled. One that a policy file names is left out while it does not exist."""
    for path in expose:
        if not path:
            raise UsageError(tr("--expose got an empty path. If it came from a variable, that variable is not set."))
        if not os.path.exists(path):
            raise UsageError(tr("Cannot expose {path}: it does not exist.", path=path))
    named = (*map(os.path.abspath, expose), *setting_paths(policy, "sandbox", "expose"))
    paths = [path for path in dict.fromkeys(named) if os.path.exists(path)]
    own = ["/proc", *(glob.folder for glob, rule in policy.rules if rule.layer is Layer.SELF)] if paths else []
    for path in paths:
        real = os.path.realpath(path)
        if any(is_within(real, each) or is_within(each, real) for each in own):
            raise UsageError(tr("Cannot expose {path}: it opens guardfs itself. Name something narrower.", path=path))
    return paths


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


def links_on_the_way(path: str) -> list[Mount]:
    """Each symlink that opening `path` follows. One that lies in a private folder must be made again there."""
    links = []

    def read_link(step: str) -> str | None:
        if target := link_target(step):
            links.append(Mount(Kind.SYMLINK, step, target))
        return target

    resolve(path, read_link)
    return links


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
