"""Prepares a mount: checks its folders and its socket, and takes hold of its mount point."""

import errno
import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from guardfs.base import places
from guardfs.base.client import socket_address
from guardfs.base.errors import UsageError
from guardfs.base.language import tr
from guardfs.base.listening import listen
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.programs import find_program
from guardfs.base.text import say
from guardfs.core.overlay.device import unmount
from guardfs.core.policy.folders import policy_for_mount, require_folders
from guardfs.core.policy.loading import setting_paths
from guardfs.core.policy.own_files import hidden_folders
from guardfs.core.policy.verdicts import Policy
from guardfs.hints.notices import mount_notices
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.mount.config import MountOptions


class PreparedMount(NamedTuple):
    options: MountOptions  # its source and mount point are real paths
    policy: Policy
    footprint: Footprint
    ask_listener: socket.socket | None


@contextmanager
def prepare_mount(options: MountOptions) -> Iterator[PreparedMount]:
    """Checks the options and holds the mount point until the block ends. Nothing is mounted yet."""
    require_folders(options.source)
    if not options.mountpoint:  # any other may be missing or stale until it is claimed
        require_folders(options.mountpoint)
    source, mountpoint = os.path.realpath(options.source), os.path.realpath(options.mountpoint)
    _refuse_if_nested(source, mountpoint)
    ask_socket = options.ask_socket and _free_socket_path(options.ask_socket, mountpoint)
    policy = policy_for_mount(source, options.workspaces, options.policy_file)
    _refuse_if_watched(mountpoint, policy)
    fusermount = find_program("fusermount3", (*policy.writable, places.cache_dir()))
    os.chdir("/")
    with _claimed(mountpoint, fusermount, options.standing), Footprint(fusermount) as footprint:
        for notice in mount_notices(policy):
            say(notice)
        ask_listener = None
        if ask_socket is not None:
            ask_listener = listen(ask_socket, 0o666 if options.allow_other else 0o600)
            footprint.tell_janitor(ALSO=ask_socket)
        yield PreparedMount(options._replace(source=source, mountpoint=mountpoint), policy, footprint, ask_listener)


def _refuse_if_nested(source: str, mountpoint: str) -> None:
    if is_within(source, mountpoint) or is_within(mountpoint, source):
        raise UsageError(
            tr(
                "{source} and {mountpoint} are nested, so the mount would show itself. "
                "Choose a mount point outside the source, such as one in $XDG_RUNTIME_DIR.",
                source=source,
                mountpoint=mountpoint,
            )
        )


def _refuse_if_watched(mountpoint: str, policy: Policy) -> None:
    """Refuses a mount point in a folder that the guard reads itself, where it would wait for ever on its own mount."""
    watched = [os.path.realpath(folder) for folder in setting_paths(policy, "watch", "folders")]
    inside = policy.judge_write(mountpoint, folder=True).protected
    if inside or is_within_any(mountpoint, (*watched, *policy.git_dirs, *hidden_folders())):
        raise UsageError(
            tr("{folder} lies in a protected or watched folder. Choose another mount point.", folder=mountpoint)
        )


@contextmanager
def _claimed(mountpoint: str, fusermount: str, create: bool) -> Iterator[None]:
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
    require_folders(mountpoint)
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


def _in_use(folder: str) -> UsageError:
    return UsageError(tr("{folder} is mounted already. End what serves it, or name another folder.", folder=folder))
