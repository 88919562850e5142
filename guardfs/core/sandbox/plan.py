"""What a sandbox sees, as a pure value. The overlay enforces the whole policy; native binds only make it faster."""

import os
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base.paths import is_within, is_within_any, segments
from guardfs.base.terms import Verdict
from guardfs.core.policy.rules import Layer
from guardfs.core.policy.verdicts import Policy, restricts
from guardfs.core.sandbox.submounts import covering

if TYPE_CHECKING:
    from guardfs.core.sandbox.layers import LayerView


class Kind(StrEnum):
    READ_ONLY = "read-only"
    OVERLAY = "overlay"
    NATIVE = "native"
    LAYER = "layer"  # a draft's, which takes the writes
    PRIVATE = "private"  # a lasting folder of guardfs's own in its place
    SCRATCH = "scratch"  # an empty folder on disk, for this run
    MEMORY = "memory"  # an empty folder in memory
    HIDDEN = "hidden"  # a folder that takes no writes, and holds at most symlinks
    MASKED = "masked"  # /dev/null in place of a socket or a secret
    COPIED = "copied"  # a read-only copy that the user owns
    EXPOSED = "exposed"
    SYMLINK = "symlink"
    DEVICES = "devices"
    PROCESSES = "processes"


_UNSEEN = (Kind.SCRATCH, Kind.MEMORY, Kind.DEVICES, Kind.PRIVATE)
ClaimLayers = Callable[[Sequence[str]], dict[str, str]]  # an upper folder for each path that can be layered


class Mount(NamedTuple):
    kind: Kind
    path: str
    source: str | None = None  # where it is not the same path on the host; for PRIVATE, a layer over the host's


class Host(NamedTuple):
    """What the plan must know of the machine. All paths are real."""

    is_folder: Callable[[str], bool]  # false for a symlink
    exists: Callable[[str], bool]
    is_link: Callable[[str], bool] = lambda path: False
    hidden: Sequence[str] = ()  # guardfs's own folders
    needed: Sequence[Mount] = ()  # shown again if a private folder would hide them
    sockets: Sequence[str] = ()
    runtime_dir: str | None = None
    copied: Sequence[str] = ()
    layers: ClaimLayers = lambda paths: {}


class PlanOptions(NamedTuple):
    """What the command line and the policy's `[sandbox]` table ask for. All paths are real."""

    native_workspace: bool = True
    exposed: Sequence[str] = ()
    shared: Sequence[str] = ()
    layered: Sequence[str] = ()
    fresh: Sequence[str] = ()
    extra: Sequence[Mount] = ()
    read_only: Sequence[Mount] = ()  # the folders, and what is hidden in them


class MountPlan:
    """The sandbox's mounts by path. Adding a mount replaces the one that was at its path."""

    def __init__(self) -> None:
        self.by_path: dict[str, Mount] = {}  # replaced and never changed, because other threads read it
        self.covers: list[str] = []
        self.watched_only: list[str] = []
        self.read_only_folders: list[str] = []  # those that the person named
        self.obstacles: dict[str, str | None] = {}  # for each workspace that cannot be native, the glob in its way
        self.unenforced: list[str] = []  # the globs of rules for folders that are not guarded
        self.layers: dict[str, LayerView] = {}  # by the path of each mount of that kind, outermost first
        self.undrafted_files: list[str] = []  # mount points in a layer that show the real file

    def add(self, kind: Kind, path: str, source: str | None = None) -> None:
        self.by_path = self.by_path | {path: Mount(kind, path, source)}

    def remove(self, path: str) -> None:
        self.by_path = {each: mount for each, mount in self.by_path.items() if each != path}

    @property
    def mounts(self) -> list[Mount]:
        """All mounts, outermost first."""
        return sorted(self.by_path.values(), key=lambda mount: segments(mount.path))

    def mount_at(self, path: str) -> Mount:
        while path not in self.by_path:
            path = os.path.dirname(path)
        return self.by_path[path]

    def mount_above(self, mount: Mount) -> Mount:
        return self.mount_at(os.path.dirname(mount.path))

    def layer_at(self, path: str) -> "LayerView | None":
        return self.layers.get(self.mount_at(path).path) if self.layers else None

    def shows_host(self, path: str) -> bool:
        return self.mount_at(path).kind not in (*_UNSEEN, Kind.HIDDEN)

    @property
    def pinned(self) -> list[str]:
        """The paths that the overlay must keep fixed: those bound from it, and the mount points in it."""
        served = {Kind.OVERLAY, Kind.LAYER}
        return [mount.path for mount in self.mounts if served & {mount.kind, self.mount_above(mount).kind}]


def plan_mounts(policy: Policy, host: Host, options: PlanOptions) -> MountPlan:
    plan = MountPlan()
    plan.add(Kind.READ_ONLY, "/")
    plan.add(Kind.DEVICES, "/dev")
    plan.add(Kind.PROCESSES, "/proc")
    for kind, path in ((Kind.MEMORY, "/run"), (Kind.SCRATCH, "/tmp"), (Kind.SCRATCH, "/var/tmp")):
        if host.is_folder(path):
            plan.add(kind, path)
    if host.runtime_dir and not is_within_any(host.runtime_dir, (*policy.guarded, *policy.writable)):
        plan.add(Kind.MEMORY, host.runtime_dir)
    for tree in sorted(policy.guarded, key=len):
        _put_on_overlay(plan, tree)
    for mount in options.read_only:
        plan.add(*mount)
    plan.read_only_folders = [mount.path for mount in options.read_only if mount.kind is Kind.READ_ONLY]
    _add_caches(plan, policy, host, options)
    _add_writable_folders(plan, policy, host, options)
    _add_layers(plan, policy, host, options)
    _add_rules_outside(plan, policy, host)
    for mount in host.needed:
        if plan.mount_at(mount.path).kind in _UNSEEN:
            plan.add(*mount)
    for path in host.copied:
        if plan.mount_at(path).kind is Kind.READ_ONLY:
            plan.add(Kind.COPIED, path)
    for path in host.sockets:
        if plan.mount_at(path).kind is Kind.READ_ONLY:  # a read-only mount does not stop `connect`
            plan.add(Kind.MASKED, path)
    for path in options.exposed:
        plan.add(Kind.EXPOSED, path)
    for path in host.hidden:
        if plan.shows_host(path) and plan.mount_at(path).kind is not Kind.OVERLAY:
            plan.add(Kind.HIDDEN, path)
    for mount in options.extra:
        plan.add(*mount)
    return plan


def _put_on_overlay(plan: MountPlan, path: str) -> None:
    if plan.mount_at(path).kind is not Kind.OVERLAY:
        plan.add(Kind.OVERLAY, path)


def _add_caches(plan: MountPlan, policy: Policy, host: Host, options: PlanOptions) -> None:
    for kind, paths in ((Kind.PRIVATE, policy.private), (Kind.MEMORY, options.fresh)):
        for path in sorted(paths, key=len):
            around = plan.mount_at(path).kind
            can_be_shown = host.is_folder(path) or (around is Kind.OVERLAY and not host.exists(path))
            shared = is_within_any(path, policy.writable) or any(is_within(tree, path) for tree in policy.guarded)
            if around in (Kind.OVERLAY, Kind.READ_ONLY) and can_be_shown and not shared:
                plan.add(kind, path)
    for path in options.shared:
        if host.is_folder(path) and plan.mount_at(path).kind is Kind.PRIVATE:
            plan.add(Kind.OVERLAY, path)


def _add_layers(plan: MountPlan, policy: Policy, host: Host, options: PlanOptions) -> None:
    """Layers private caches over the host's. Reads there bypass the overlay, so no restricted path gets a layer."""
    unreadable = [glob.folder for glob, rule in policy.rules if restricts(rule, "read")] if options.layered else []
    paths = [
        path
        for path in options.layered
        if plan.mount_at(path) == Mount(Kind.PRIVATE, path)
        and not any(is_within(each, path) for each in (*unreadable, *policy.writable))
        and policy.judge_read(path).verdict is Verdict.ALLOW
    ]
    for path, upper in host.layers(paths).items():
        plan.add(Kind.PRIVATE, path, upper)


def _add_writable_folders(plan: MountPlan, policy: Policy, host: Host, options: PlanOptions) -> None:
    objects = [f"{git_dir}/objects" for git_dir in policy.git_dirs] if options.native_workspace else []
    # Outermost first: an inner folder's own mount goes on top of an outer one's cover.
    for root in sorted({*policy.writable, *objects}, key=len):
        if not host.is_folder(root):
            continue
        found = covering(policy, root, host.is_folder, host.is_link)
        wanted = root not in policy.git_dirs and (
            options.native_workspace or not is_within_any(root, policy.workspaces)
        )
        if wanted and found.obstacle is None and not is_within(policy.home, root):
            plan.add(Kind.NATIVE, root)
            for cover in found.covers:
                plan.add(Kind.OVERLAY, cover)
            plan.covers += found.covers
            plan.watched_only += found.watched_only if root not in objects else []
            continue
        _put_on_overlay(plan, root)
        if wanted and root in policy.workspaces:
            plan.obstacles[root] = found.obstacle


def _add_rules_outside(plan: MountPlan, policy: Policy, host: Host) -> None:
    """Handles rules outside the guarded trees, where a read-only mount can neither refuse a read nor allow a write.

    The folder of a rule on reads goes on the overlay. Any other rule is listed as unenforced.
    """
    for glob, rule in policy.rules:
        opens = rule.layer is Layer.USER and rule.table.get("write", "deny") != "deny"
        hides = restricts(rule, "read") and rule.layer is not Layer.SELF
        if rule.floating or not (opens or hides) or is_within(glob.folder, policy.home):
            continue
        if plan.mount_at(glob.folder).kind is not Kind.READ_ONLY or not host.exists(glob.folder):
            continue
        folder = glob.folder if host.is_folder(glob.folder) else os.path.dirname(glob.folder)
        if hides and folder != "/" and host.is_folder(folder):
            plan.add(Kind.OVERLAY, folder)
        elif rule.layer is not Layer.BUILT_IN:
            plan.unenforced.append(rule.glob)
