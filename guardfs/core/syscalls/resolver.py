"""Finds the host's file that a path in a system call means.

It follows symlinks on the host, and never looks through the overlay: a thread of the guard that waited there would
stall all calls while the overlay is busy, and would keep a killed guard from ever ending.
"""

import ctypes
import errno
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from stat import S_ISCHR, S_ISLNK, S_ISREG
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.kernel import borrow_descriptor, libc, syscall_number
from guardfs.base.long_paths import reachable, status
from guardfs.base.nofollow import closing_descriptor
from guardfs.base.symlinks import resolve
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan
from guardfs.core.syscalls.call_reader import AT_FDCWD, pid_of
from guardfs.core.syscalls.inner_mounts import InnerMounts, MountTable

if TYPE_CHECKING:
    from guardfs.core.sandbox.layers import LayerView

_MAX_REMEMBERED = 4096
_RESOLVE_NO_SYMLINKS = 0x04
_OPEN_HOW = (ctypes.c_uint64 * 3)(os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_OPEN_HOW_BYTES = ctypes.c_size_t(ctypes.sizeof(_OPEN_HOW))
_ENCODING = sys.getfilesystemencoding()
_PROC_LINK = re.compile(r"/proc/(self|thread-self|\d+)(?:/task/\d+)?/(cwd|root|exe|fd/\d+)")
_IRREGULAR = re.compile(r"/\.{0,2}(?:/|$)")  # an empty name, `.` or `..`
_WRITABLE = (Kind.NATIVE, Kind.LAYER, Kind.OVERLAY)
_SHOWN_AS_ON_HOST = (*_WRITABLE, Kind.READ_ONLY)


class Place(NamedTuple):
    """A name that the caller's mounts let it write: in a native folder or a layer, or a hard link on the overlay."""

    path: str
    found: os.stat_result | None
    root: str  # of its mount
    by_descriptor: bool = False


class TooDeepError(OSError):
    """A plain name lies in a folder whose path is longer than the kernel will tell."""


class _Folder(NamedTuple):
    mount: str
    host_prefixes: tuple[str, ...]  # the host's folders that hold the mount's files. An empty one is its own path.
    kind: Kind


class Resolver:
    """`on_host` says where the guard can look at a real path of the sandbox."""

    def __init__(
        self, plan: MountPlan, sources: Sources, on_host: Callable[[str], str | None], inner_mounts: InnerMounts
    ) -> None:
        self.inner_mounts = inner_mounts
        self.plan, self._sources, self.on_host = plan, sources, on_host
        self._openat2 = syscall_number("openat2")
        self._folders: dict[str, _Folder | None] = {}
        self._mounts = plan.by_path

    def place(self, tid: int, folder: int, path: str, follow: bool, in_root: bool = False) -> Place | None:
        """None where the path leads out of the native folders. An empty one means the descriptor `folder` itself.

        `follow` is for a symlink in the last name. With `in_root`, the folder stands for `/`.
        A path that is too long to be resolved raises `OSError`.
        """
        root, table = self.inner_mounts.of(tid) if self.inner_mounts.may_exist else ("", None)
        is_own_view = not root and table is None
        if path.startswith("/") and not in_root:
            if path == "/dev/null" and is_own_view:
                return None
            whole = root + path
        else:
            link = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
            try:
                start = _read_proc_link(tid, link)
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG or "/" in path.removeprefix("./").rstrip("/"):
                    raise
                point = self.inner_mounts.point_of(f"/proc/{tid}/{link}")
                if point and self.plan.mount_at(point).kind is Kind.OVERLAY:  # it judges the call itself
                    return None
                raise TooDeepError(error.errno, error.strerror) from None
            if not start.startswith("/"):  # a pipe or a socket
                return None
            whole = f"{start}/{path.removeprefix('./')}" if path else start
            root = start if in_root else root
        if table is None and (known := self._folder_of(whole)):
            mount, host_prefixes, kind = known
            try:
                if kind is Kind.LAYER:
                    return Place(whole, self._look_in(self.plan.layers[mount], whole, follow), mount, not path)
                for prefix in host_prefixes:
                    found = self._look(prefix + whole[len(mount) :] if prefix else whole, follow)
                return Place(whole, found, mount, not path) if _is_heard(kind, found) else None
            except _HasSymlinkError:
                pass
        return self._walk(tid, whole, follow or path.endswith(("/.", "/..")), root, table, not path)

    def _folder_of(self, path: str) -> _Folder | None:
        """None where the path must be walked."""
        folder, _, name = path.rpartition("/")
        if (mounts := self.plan.by_path) is not self._mounts or len(self._folders) > _MAX_REMEMBERED:
            self._mounts, self._folders = mounts, {}
        if name in ("", ".", "..") or path in mounts:
            return None
        if folder not in (folders := self._folders):
            folders[folder] = None if _IRREGULAR.search(folder) else self._describe(self.plan.mount_at(folder or "/"))
        return folders[folder]

    def _describe(self, mount: Mount) -> _Folder | None:
        if mount.kind in (Kind.SCRATCH, Kind.PRIVATE):
            return _Folder(mount.path, (self._sources.backing(mount), *([""] if mount.source else [])), mount.kind)
        is_as_on_host = mount.kind in _SHOWN_AS_ON_HOST and not mount.source
        return _Folder(mount.path, ("",), mount.kind) if is_as_on_host else None

    def _look_in(self, layer: "LayerView", path: str, follow: bool) -> os.stat_result | None:
        if layer.descriptor is not None:
            return self._look(path[len(layer.root) + 1 :], follow, layer.descriptor)
        if found := self._look(layer.stored.upper_path(path), follow):
            return None if S_ISCHR(found.st_mode) else found  # a device marks a deleted name
        found = self._look(path, follow)
        return None if found and layer.stored.hides(path) else found

    def _look(self, path: str, follow: bool, folder: int = AT_FDCWD) -> os.stat_result | None:
        """`lstat`, for a path that leads through no symlink. A new name, the commonest case, costs one system call."""
        raw = path.encode(_ENCODING, "surrogateescape")
        if (descriptor := libc.syscall(self._openat2, folder, raw, _OPEN_HOW, _OPEN_HOW_BYTES)) < 0:
            if ctypes.get_errno() == errno.ENOENT:
                return None
            raise _HasSymlinkError
        try:
            found = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        if follow and S_ISLNK(found.st_mode):
            raise _HasSymlinkError
        return found

    def _walk(
        self, tid: int, path: str, follow: bool, root: str, table: MountTable | None, by_descriptor: bool
    ) -> Place | None:
        """Resolves one name at a time, as the kernel will."""
        descriptors: list[str] = []
        read_link = partial(self._read_link, tid, root, table, descriptors)
        folder, _, name = path.rstrip("/").rpartition("/")
        if follow or name in (".", ".."):
            real = resolve(path, read_link)
        else:
            real = f"{resolve(folder, read_link).rstrip('/')}/{name}"
        outer, is_writable = table.outer_path(real) if table else (real, True)
        if outer is None or not is_writable or (mount := self.plan.mount_at(outer)).kind not in _WRITABLE:
            return None
        layer = self.plan.layers.get(mount.path)
        place = Place(
            outer, status(layer.on_host(outer) if layer else outer), mount.path, by_descriptor or real in descriptors
        )
        return place if _is_heard(mount.kind, place.found) or outer in self.plan.undrafted_files else None

    def _read_link(
        self, tid: int, root: str, table: MountTable | None, descriptors: list[str], step: str
    ) -> str | None:
        if match := _PROC_LINK.fullmatch(step.removeprefix(root)):
            # Another process goes by its number in the caller's own /proc.
            is_other = match[1].isdigit()
            target = _link_target(f"/proc/{tid}/root{match[0]}") if is_other else _read_proc_link(tid, match[2])
            descriptors.append(target or "")
            return target if target and target.startswith("/") else None
        outer = table.outer_path(step)[0] if table else step
        if outer is not None:
            target = _link_target(self.on_host(outer) or "")
        elif table is not None and not table.leads_through_overlay(step) and not step.startswith("/proc/"):
            target = _link_target(f"/proc/{tid}/root{step.removeprefix(root)}")
        else:
            return None
        return root + target if target and target.startswith("/") else target


def _is_heard(kind: Kind, found: os.stat_result | None) -> bool:
    if kind in (Kind.NATIVE, Kind.LAYER):
        return True
    return kind is Kind.OVERLAY and found is not None and found.st_nlink > 1 and S_ISREG(found.st_mode)


class _HasSymlinkError(Exception):
    """One look does not settle the path."""


def _link_target(path: str) -> str | None:
    """What a symlink at any depth points to, or None for anything else. It raises if the target is too long to tell."""
    try:
        with reachable(path) as name:
            return os.readlink(name)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise
        return None


def _read_proc_link(tid: int, name: str) -> str:
    try:
        return os.readlink(f"/proc/{tid}/{name}")
    except PermissionError:
        if not name.startswith("fd/"):
            raise
    # /proc/PID/fd is closed for a process that is not dumpable, as Codex makes itself.
    with closing_descriptor(borrow_descriptor(pid_of(tid), int(name[3:]))) as descriptor:
        return os.readlink(f"/proc/self/fd/{descriptor}")
