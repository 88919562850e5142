"""The files as a sandbox sees them, read on the host and never through the overlay."""

import errno
import os
import time
from contextlib import suppress

from guardfs.base.paths import is_within
from guardfs.base.symlinks import link_target, resolve
from guardfs.commands.disk import Disk
from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.sandbox.plan import Kind, MountPlan

_REMEMBERED_SECONDS = 1.0
_CLOCK_REALTIME_COARSE = 5  # the clock that stamps files
_THROWAWAY = (Kind.SCRATCH, Kind.MEMORY, Kind.PRIVATE)


class SandboxView(Disk):
    """Looks at files as the sandbox sees them. Paths in and out are the sandbox's."""

    def __init__(self, plan: MountPlan, sources: Sources) -> None:
        self.plan = plan
        self.init_pid: int | None = None
        self._sources = sources
        self._read_only_programs: dict[str, str] = {}
        self._forget_at = 0.0
        self.began = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)

    def find_program(self, path: str) -> tuple[str, int | None]:
        """A program's real path, and the errno if executing it is bound to fail. Not thread-safe."""
        if (now := time.monotonic()) > self._forget_at:
            self._read_only_programs, self._forget_at = {}, now + _REMEMBERED_SECONDS
        if real := self._read_only_programs.get(path):
            return real, None
        real = self.real_path(path)
        found = self.on_host(real)
        if found is None or real.endswith(" (deleted)"):
            return real, None
        if not os.access(found, os.X_OK):
            return real, errno.EACCES if os.path.exists(found) else errno.ENOENT
        if path == os.path.normpath(path.replace("//", "/")) and all(
            self.plan.mount_at(each).kind is Kind.READ_ONLY for each in (path, real)
        ):
            self._read_only_programs[path] = real  # only the host can change these
        return real, None

    def on_host(self, path: str) -> str | None:
        """Where the guard finds a path that has no symlink among its folders. None where it cannot look."""
        mount = self.plan.mount_at(path)
        if mount.kind is Kind.LAYER:
            return self.plan.layers[mount.path].on_host(path)
        if mount.kind in (Kind.SCRATCH, Kind.PRIVATE):
            own = self._sources.backing(mount) + path.removeprefix(mount.path)
            return path if mount.source and not os.path.lexists(own) else own  # the host's shows through a layer
        if mount.kind in (Kind.MEMORY, Kind.DEVICES):
            overlays = (each.path for each in self.plan.mounts if each.kind in (Kind.OVERLAY, Kind.LAYER))
            beyond_overlay = any(is_within(path, overlay) for overlay in overlays)
            return None if beyond_overlay or self.init_pid is None else f"/proc/{self.init_pid}/root{path}"
        if mount.kind in (Kind.PROCESSES, Kind.HIDDEN):
            return None
        return mount.source + path.removeprefix(mount.path) if mount.source and mount.kind is not Kind.SYMLINK else path

    def real_path(self, path: str) -> str:
        # The links in /proc lead elsewhere for each reader.
        return resolve(path, lambda step: link_target(self.on_host(step) or ""), opaque=("/proc",))

    def is_throwaway(self, path: str) -> bool:
        """Whether a real path, with all beneath it, is a temporary file or a cache of the sandbox's own."""
        mount = self.plan.mount_at(path)
        return (mount.kind in _THROWAWAY or (mount.kind is Kind.DEVICES and is_within(path, "/dev/shm"))) and not any(
            is_within(each.path, path) and each.kind not in _THROWAWAY for each in self.plan.mounts
        )

    def is_folder(self, path: str) -> bool:
        return super().is_folder(self.on_host(self.real_path(path)) or "")

    def exists(self, path: str) -> bool:
        return super().exists(self.on_host(self.real_name(path)) or "")

    def names_in(self, folder: str) -> list[str]:
        if layer := self.plan.layer_at(real := self.real_path(folder)):
            with suppress(OSError, ValueError):
                return sorted(layer.names_in(real))
        return super().names_in(self.on_host(real) or "")

    def matches(self, pattern: str, cwd: str) -> list[str]:
        return super().matches(pattern, found) if (found := self.on_host(self.real_path(cwd))) else []

    def text(self, path: str) -> str | None:
        return super().text(self.on_host(self.real_path(path)) or "")

    def data(self, path: str, limit: int) -> bytes | None:
        return super().data(self.on_host(self.real_path(path)) or "", limit)

    def predates_run(self, path: str) -> bool:
        """Goes by the time of the last status change, which no program can set. A link and its target both count."""
        try:
            found = [os.lstat(self.on_host(each) or "") for each in (self.real_name(path), self.real_path(path))]
        except (OSError, ValueError):
            return False
        return all(each.st_ctime_ns <= self.began for each in found)
