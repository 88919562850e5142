"""A draft's layers: the kernel's overlayfs over the home and the writable folders, so that no write there lands.

A layer lies on the overlay, which still judges each read. Where no rule restricts reads, it lies directly on the host's
folder instead.

The first change to a file copies it whole. Renaming a folder copies its contents, and a program that stands in it must
change into it again. If the host replaces a file in the home that the sandbox has open, it can get `ESTALE`.
"""

import errno
import marshal
import os
import socket
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from guardfs.base.files import HOST
from guardfs.base.paths import is_within, is_within_any, outermost
from guardfs.base.programs import start_program
from guardfs.base.terms import Verdict
from guardfs.core.policy.verdicts import Policy, restricts
from guardfs.core.sandbox.plan import Kind, MountPlan

_KEEPER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "layer_keeper.py")
_MAX_REPLY_BYTES, _MAX_DESCRIPTORS = 1 << 17, 253
NOWHERE = "/dev/null/absent"  # a path that no file has


class StoredLayer(Protocol):
    @property
    def root(self) -> str: ...
    @property
    def upper(self) -> str: ...
    @property
    def work(self) -> str: ...
    def upper_path(self, path: str) -> str: ...
    def hides(self, path: str) -> bool: ...


class LayerView:
    """The files of one layer as the sandbox sees them, read on the host and never through the overlay."""

    def __init__(self, stored: StoredLayer, may_be_direct: bool) -> None:
        self.stored, self.root, self.may_be_direct = stored, stored.root, may_be_direct
        self.descriptor: int | None = None  # of the mounted layer, if it lies directly on the host's folder
        self.copies: str | None = None  # a folder whose files then hide the host's, as those with stand-ins do

    def on_host(self, path: str) -> str:
        if self.descriptor is not None:
            return f"/proc/{os.getpid()}/fd/{self.descriptor}{path[len(self.root) :] or '/.'}"
        try:
            mode = os.lstat(upper := self.stored.upper_path(path)).st_mode
        except (OSError, ValueError):
            return NOWHERE if os.path.lexists(path) and self.stored.hides(path) else path
        return NOWHERE if stat.S_ISCHR(mode) else upper  # a device marks a deleted name

    def names_in(self, folder: str) -> list[str]:
        if self.descriptor is not None:
            return os.listdir(self.on_host(folder))
        places = (self.stored.upper_path(folder), folder)
        names = {name for place in places if os.path.isdir(place) for name in os.listdir(place)}
        return [name for name in names if os.path.lexists(self.on_host(f"{folder}/{name}"))]

    def walk(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """A path and all beneath it. No link is followed."""
        stack = [path]
        while stack:
            status = os.lstat(self.on_host(path := stack.pop()))
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                stack += [f"{path}/{name}" for name in self.names_in(path)]

    def has_changed(self, path: str) -> bool:
        """Whether the draft has changed a path, or anything beneath it."""
        return os.path.lexists(self.stored.upper_path(path)) or self.stored.hides(path)


def roots_for(policy: Policy, undrafted: Sequence[str], existing: Sequence[str]) -> list[str]:
    """The folders that get a layer each. A draft that is taken up again has some already, and those stay."""
    allowed = [folder for folder in policy.allowed if not is_within_any(folder, undrafted)]
    writable = [folder for folder in (*policy.workspaces, *policy.git_dirs, *allowed) if os.path.isdir(folder)]
    around_home = [folder for folder in writable if is_within(policy.home, folder)]
    wanted = [
        *outermost([each for each in writable if each not in around_home]),
        *outermost([policy.home, *around_home]),
    ]
    return [*filter(os.path.isdir, existing), *(root for root in wanted if not is_within_any(root, existing))]


def add_layers(plan: MountPlan, policy: Policy, layers: Sequence[StoredLayer], undrafted: Sequence[str]) -> None:
    """Changes a plan so that all that could be written beneath the layers' roots is a layer, except for `undrafted`."""
    views = {layer.root: LayerView(layer, _may_be_direct(plan, policy, layer.root)) for layer in layers}
    for root in views:
        if root not in plan.by_path or plan.by_path[root].kind is Kind.READ_ONLY:
            plan.add(Kind.OVERLAY, root)
    for path in undrafted:
        if plan.mount_at(path).kind in (Kind.OVERLAY, Kind.NATIVE) and path not in views:
            plan.add(plan.mount_at(path).kind, path)
    settings = [
        path for folder in undrafted for path in _settings_folders(policy, folder) if is_within_any(path, views)
    ]
    for path in settings:
        if plan.mount_at(path).kind is Kind.OVERLAY:
            plan.add(Kind.OVERLAY, path)
    for mount in plan.mounts:
        root = max((each for each in views if is_within(mount.path, each)), key=len, default="")
        if not root or mount.kind not in (Kind.OVERLAY, Kind.NATIVE):
            continue
        is_undrafted = any(is_within(mount.path, path) and not is_within(root, path) for path in undrafted)
        if is_undrafted and mount.path not in settings:
            continue
        if mount.path != root and plan.mount_above(mount).kind is Kind.LAYER:
            plan.remove(mount.path)
        else:
            plan.add(Kind.LAYER, mount.path)
            plan.layers[mount.path] = views[root]
    plan.covers = [cover for cover in plan.covers if plan.layer_at(cover) is None]


def _settings_folders(policy: Policy, folder: str) -> Iterator[str]:
    """The folders in an agent's own folder that it may not write unasked, such as its skills. They are drafted."""
    for name in HOST.names_in(folder):
        if os.path.isdir(path := f"{folder}/{name}") and not os.path.islink(path):
            rules = (rule for state in policy.tree.states_at(path) if not state.repeats for rule in state.reachable())
            holds_own_data = any(rule.table.get("write") == "allow" for rule in rules)
            if not holds_own_data and policy.judge_write(f"{path}/file").verdict is Verdict.ASK:
                yield path


def _may_be_direct(plan: MountPlan, policy: Policy, root: str) -> bool:
    if os.stat(root).st_gid != os.getegid():  # the kernel copies up no file whose group the sandbox does not know
        return False
    rules = (rule for state in policy.tree.states_at(root) for rule in state.reachable())
    is_free_to_read = not any(restricts(rule, "read") and not rule.floating for rule in rules)
    return is_free_to_read and (plan.mount_at(root).kind is Kind.NATIVE or root in (*plan.obstacles, *policy.git_dirs))


class LayerKeeper:
    """The client of the process in `layer_keeper.py`. Its requests block, and raise `OSError`."""

    def __init__(self, plan: MountPlan, overlay: str) -> None:
        self._plan, self._overlay = plan, overlay
        self.views = {view.root: view for view in plan.layers.values()}
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            libraries = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
            argv = [os.path.realpath(sys.executable), "-I", "-S", "-B", _KEEPER]
            self._process = start_program(argv, libraries, stdin=theirs, start_new_session=True)

    def mount(self, init_pid: int) -> None:
        layers = [(root, self._lowers(view), view.stored.upper, view.stored.work) for root, view in self.views.items()]
        mounts = [mount for mount in self._plan.mounts if mount.kind is not Kind.SYMLINK and mount.path != "/"]
        steps = [
            (path, view.root, [each.path for each in mounts if self._plan.mount_above(each).path == path])
            for path, view in self._plan.layers.items()
        ]
        for root, descriptor in zip(*self._request("mount", init_pid, layers, steps), strict=True):
            self.views[root].descriptor = descriptor

    def _lowers(self, view: LayerView) -> list[list[str]]:
        direct = [*filter(None, [view.copies]), view.root]
        return [direct] * view.may_be_direct + [[self._overlay + view.root]]

    def refresh(self, view: LayerView) -> None:
        self._request("refresh", view.root)

    def remove(self, view: LayerView, file: str) -> None:
        self._request("remove", view.root, file)

    def rebuild(self, view: LayerView, folder: str) -> None:
        self._request("rebuild", view.root, folder)

    def close(self) -> None:
        """The keeper lets go of the layers last. That flushes their file system, and so it is not waited for."""
        for view in self.views.values():
            descriptor, view.descriptor = view.descriptor, None
            if descriptor is not None:
                os.close(descriptor)
        self._channel.close()
        threading.Thread(target=self._process.wait, daemon=True).start()

    def _request(self, *words: Any) -> tuple[Any, list[int]]:
        with self._lock:
            self._channel.send(marshal.dumps(words), socket.MSG_NOSIGNAL)
            packet, descriptors, _, _ = socket.recv_fds(self._channel, _MAX_REPLY_BYTES, _MAX_DESCRIPTORS)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        code, value = marshal.loads(packet) if packet else (errno.EPIPE, None)
        if code:
            raise OSError(code, os.strerror(code))
        return value, descriptors
