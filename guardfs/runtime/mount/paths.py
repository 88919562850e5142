"""Checks the folders and the socket that `mount` is given, and takes hold of its mount point."""

import errno
import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from guardfs.base import places
from guardfs.base.client import socket_address
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.text import say
from guardfs.core.overlay.device import unmount
from guardfs.core.policy.loading import setting_paths
from guardfs.core.policy.own_files import can_be_opened, hidden_folders
from guardfs.core.policy.verdicts import Policy
from guardfs.runtime.mount.config import MountOptions


def resolved(options: MountOptions) -> MountOptions:
    """The same options, with every path real and absolute."""
    source, mountpoint = os.path.realpath(options.source), os.path.realpath(options.mountpoint)
    if not os.path.isdir(options.source):
        raise _not_a_folder(options.source)
    if not options.mountpoint:
        raise _not_a_folder(options.mountpoint)
    if is_within(source, mountpoint) or is_within(mountpoint, source):
        raise UsageError(
            tr(
                "{source} and {mountpoint} are nested, so the mount would show itself. "
                "Choose a mount point outside the source, such as one in $XDG_RUNTIME_DIR.",
                source=source,
                mountpoint=mountpoint,
            )
        )
    if not can_be_opened(source):
        raise UsageError(tr("{folder} cannot be opened to a sandbox. Name another folder.", folder=source))
    return options._replace(
        source=source,
        mountpoint=mountpoint,
        workspaces=[_workspace(folder, source) for folder in options.workspaces],
        policy_file=options.policy_file and os.path.abspath(options.policy_file),
        ask_socket=options.ask_socket and _free_socket_path(options.ask_socket, mountpoint),
    )


def refuse_if_watched(mountpoint: str, policy: Policy) -> None:
    """The guard looks into those folders itself, and would wait for ever on its own mount."""
    watched = [os.path.realpath(folder) for folder in setting_paths(policy, "watch", "folders")]
    inside = policy.judge_write(mountpoint, folder=True).protected
    if inside or is_within_any(mountpoint, (*watched, *policy.git_dirs, *hidden_folders())):
        raise UsageError(
            tr("{folder} lies in a protected or watched folder. Choose another mount point.", folder=mountpoint)
        )


@contextmanager
def claimed(mountpoint: str, fusermount: str, create: bool) -> Iterator[None]:
    """While the block runs, no other guard can take the mount point."""
    while (kind := _mounted_at(mountpoint)) is not None:
        if kind != "fuse.guardfs" or not _is_stale(mountpoint):
            raise _in_use(mountpoint)
        unmount(fusermount, mountpoint)
        if _mounted_at(mountpoint) is not None:
            raise _in_use(mountpoint)
        say(tr("Removed the stale mount at {folder}. Restart what was using it.", folder=mountpoint))
    if create and not os.path.lexists(mountpoint):
        os.makedirs(mountpoint, 0o700)
    if not os.path.isdir(mountpoint):
        raise _not_a_folder(mountpoint)
    covered = os.open(mountpoint, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(covered, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise _in_use(mountpoint) from error
        if os.listdir(covered):
            raise UsageError(
                tr("{folder} is not empty, and a mount would hide its files. Name an empty folder.", folder=mountpoint)
            )
        yield
    finally:
        os.close(covered)


def _workspace(folder: str, source: str) -> str:
    """A relative name starts at the current folder if that leads into the source, and otherwise at the source."""
    meanings = [os.path.realpath(os.path.join(start, folder)) for start in ("", source)]
    real = next((each for each in meanings if is_within(each, source) and os.path.isdir(each)), None)
    if real is None:
        raise UsageError(
            tr("The workspace {folder} is not a folder under {source}. Name one there.", folder=folder, source=source)
        )
    if is_within(places.home(), real):
        raise UsageError(
            tr(
                "The workspace {folder} holds your whole home, so nothing would be guarded. Name a project.",
                folder=real,
            )
        )
    return real


def _free_socket_path(given: str, mountpoint: str) -> str:
    """Only a socket that nobody listens on may be replaced."""
    folder, name = os.path.split(os.path.abspath(given))
    path = os.path.join(os.path.realpath(folder), name)
    if is_within_any(path, (mountpoint, *hidden_folders())) or (os.path.lexists(path) and not _is_dead_socket(path)):
        raise UsageError(tr("{path} is taken, or lies in the mount. Name another place for the socket.", path=path))
    return path


def _is_dead_socket(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, socket_address(path) as address:
        probe.setblocking(False)
        return stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(address) == errno.ECONNREFUSED


def _mounted_at(folder: str) -> str | None:
    """The type of the topmost mount there."""
    kinds = [mount.fstype for mount in psutil.disk_partitions(all=True) if mount.mountpoint == folder]
    return kinds[-1] if kinds else None


def _is_stale(mountpoint: str) -> bool:
    try:
        os.statvfs(mountpoint)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def _not_a_folder(folder: str) -> UsageError:
    return UsageError(tr("{folder} is not a folder. Create it, or name another.", folder=folder or '""'))


def _in_use(folder: str) -> UsageError:
    return UsageError(tr("{folder} is mounted already. End what serves it, or name another folder.", folder=folder))
