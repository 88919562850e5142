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
    words += [word for mount in plan.mounts for word in _arguments(mount, sources)]
    # Last, because the plan may put symlinks in a hidden folder.
    return words + [word for mount in plan.mounts if mount.kind is Kind.HIDDEN for word in ("--remount-ro", mount.path)]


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
            return "--tmpfs", path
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
    plan.add(Kind.HIDDEN, cache := os.path.realpath(places.cache_dir()))
    for mount in plan.mounts:
        if mount.kind not in (Kind.PRIVATE, Kind.SCRATCH):
            continue
        if is_within(source := os.path.realpath(sources.backing(mount)), cache):
            # Relative, because bubblewrap follows it before it has changed its root.
            plan.add(Kind.SYMLINK, source, os.path.relpath(mount.path, os.path.dirname(source)))


def prepare_sources(plan: MountPlan, sources: Sources) -> None:
    """Creates the host's folders that the private, scratch and copied mounts come from, and the covered files."""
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
