"""Turns a mount plan into bubblewrap's arguments."""

import os
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from guardfs.base import places
from guardfs.base.files import read_regular_file
from guardfs.base.paths import is_within, segments
from guardfs.base.storage import replace_file
from guardfs.base.terms import NetworkMode
from guardfs.core.policy.anchoring import Resolver
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan

ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1"),
)
_MAX_COPIED_BYTES = 1 << 20


class Sources(NamedTuple):
    """The host's folders that the plan's mounts come from."""

    overlay: str  # a mount point that shows the host's root
    private: str
    scratch: str

    def backing(self, mount: Mount) -> str:
        folder = self.private if mount.kind is Kind.PRIVATE else self.scratch
        return mount.source or os.path.join(folder, flat_name(mount.path))


def flat_name(path: str) -> str:
    """A path as one file name."""
    return path.strip("/").replace("%", "%25").replace("/", "%2F")


def layer_arguments(path: str, upper: str) -> tuple[str, ...]:
    return "--overlay-src", path, "--overlay", upper, f"{upper}%work", path


def sandbox_arguments(plan: MountPlan, sources: Sources, network: NetworkMode) -> list[str]:
    words = [] if network is NetworkMode.OPEN else ["--unshare-net"]
    mounts = plan.mounts
    words += [word for mount in mounts if not _made_link(plan, mount) for word in _arguments(mount, sources)]
    # Last, because the plan may put other mounts in a hidden folder.
    empty = [mount.path for mount in mounts if mount.kind is Kind.HIDDEN and not mount.source]
    return words + [word for path in empty for word in ("--remount-ro", path)]


def _made_link(plan: MountPlan, mount: Mount) -> str | None:
    """Where a symlink lies in the source of its hidden folder. bubblewrap would cross the overlay to make each."""
    if mount.kind is Kind.SYMLINK and (above := plan.mount_above(mount)).kind is Kind.HIDDEN and above.source:
        return above.source + mount.path.removeprefix(above.path)
    return None


def _arguments(mount: Mount, sources: Sources) -> tuple[str, ...]:
    path, source = mount.path, mount.source or mount.path
    match mount.kind:
        case Kind.READ_ONLY:
            return "--ro-bind", source, path
        case Kind.OVERLAY:
            return "--bind", sources.overlay + path, path
        case Kind.LAYER:  # the layer takes its place before the command starts
            return "--ro-bind", sources.overlay + path, path
        case Kind.NATIVE:
            return "--bind", source, path
        case Kind.PRIVATE if mount.source:
            return layer_arguments(path, source)
        case Kind.COPIED:
            return "--ro-bind", sources.backing(mount), path
        case Kind.PRIVATE | Kind.SCRATCH:
            return "--bind", sources.backing(mount), path
        case Kind.MEMORY:
            return "--perms", "0700", "--tmpfs", path
        case Kind.HIDDEN:
            return ("--ro-bind", source, path) if mount.source else ("--tmpfs", path)
        case Kind.MASKED:
            return "--ro-bind", "/dev/null", path
        case Kind.EXPOSED:
            return "--dev-bind", source, path
        case Kind.SYMLINK:
            return "--symlink", source, path
        case Kind.DEVICES:
            return "--dev", path
        case Kind.PROCESSES:
            return "--proc", path


def hide_cache(plan: MountPlan, sources: Sources) -> None:
    """Hides guardfs's cache, and leaves a symlink from the source of each private or scratch mount to its mount point.

    The mount table names those sources. A nested sandbox, such as Codex's, takes one for a second way to the same
    files, and fails if it cannot mask a path there. A bind would bypass its masks, and a symlink does not.
    """
    plan.add(Kind.HIDDEN, cache := os.path.realpath(places.cache_dir()), os.path.join(sources.scratch, "links"))
    resolve = Resolver().resolve
    for mount in plan.mounts:
        if mount.kind not in (Kind.PRIVATE, Kind.SCRATCH):
            continue
        if is_within(source := resolve(sources.backing(mount)), cache):
            # Relative, because bubblewrap follows it before it has changed its root.
            plan.add(Kind.SYMLINK, source, os.path.relpath(mount.path, os.path.dirname(source)))


def prepare_sources(plan: MountPlan, sources: Sources) -> None:
    """Creates the host's folders that the mounts come from, and the covered files."""
    for cover in plan.covers:
        if not os.path.lexists(cover):  # a bind needs a file, and an empty one would not be JSON
            with suppress(FileExistsError), open(cover, "x", opener=partial(os.open, mode=0o600)) as file:
                file.write("{}" if cover.endswith(".json") else "")
    for mount in plan.mounts:
        if mount.kind is Kind.PRIVATE:
            places.make_private(sources.backing(mount))
        elif mount.kind is Kind.SCRATCH:
            os.makedirs(sources.backing(mount), exist_ok=True)
            os.chmod(sources.backing(mount), 0o1777)
        elif mount.kind is Kind.COPIED:
            _copy_files(mount.path, places.make_private(sources.backing(mount)))
        elif mount.kind is Kind.HIDDEN and mount.source:
            os.mkdir(mount.source)
        elif link := _made_link(plan, mount):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(mount.source or "", link)
        if (above := plan.mount_above(mount)).kind is Kind.PRIVATE:
            _remove_symlinks(sources.backing(above), mount.path.removeprefix(above.path))


def _copy_files(source: str, target: str) -> None:
    for name in os.listdir(source):
        with suppress(OSError):  # ssh could not read it either
            content = read_regular_file(os.path.join(source, name), _MAX_COPIED_BYTES)
            replace_file(os.path.join(target, name), content, durable=False)


def _remove_symlinks(folder: str, relative: str) -> None:
    """Removes each symlink that an earlier sandbox left on the way to a mount point. bubblewrap would follow it."""
    for name in segments(relative):
        folder = os.path.join(folder, name)
        if os.path.islink(folder):
            os.unlink(folder)
