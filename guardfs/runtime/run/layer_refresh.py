"""Keeps the layers that lie on the overlay up to date with the host.

overlayfs remembers each name. Once the host has replaced or removed one, it would give `ESTALE` for the rest of the
run. So the folders that the sandbox has looked into are compared now and then, and a change makes their layer forget.
"""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import trio

from guardfs.base.paths import lineage
from guardfs.core.overlay.inodes import Node
from guardfs.core.sandbox.layers import LayerKeeper, LayerView
from guardfs.core.sandbox.plan import MountPlan
from guardfs.runtime.overlay.caching import CachingOverlay

_PERIOD_SECONDS = 1.0
_SHARE = 0.02  # of one core: a long comparison is made less often
_FEW_FOLDERS = 100  # so many are compared before every program
_TICK_NANOSECONDS = 10_000_000  # within one tick of the kernel's clock, a second change can leave the same time
_UNSURE = -1


class LayerRefresh:
    def __init__(self, plan: MountPlan, keeper: LayerKeeper, overlay: CachingOverlay) -> None:
        self._plan, self._keeper, self._overlay = plan, keeper, overlay
        self._noted: set[int] = set()
        self._folders: dict[str, tuple[LayerView, int]] = {}
        self._lock = threading.Lock()
        self._due = 0.0

    def note(self, folder: Node) -> None:
        """Call it on the loop, before the overlay looks into a folder."""
        if folder.id not in self._noted:
            path = self._overlay.nodes.path(folder)
            if (view := self._plan.layer_at(path)) and view.descriptor is None:
                self._folders.setdefault(path, (view, _stamp(path)))
            self._noted.add(folder.id)

    def catch_up(self) -> None:
        """Blocks until the layers show what the host has changed. With many folders, it may leave that for later."""
        if len(self._folders) <= _FEW_FOLDERS or time.monotonic() >= self._due:
            began = time.thread_time()
            self._compare(list(self._folders))
            self._due = time.monotonic() + (time.thread_time() - began) / _SHARE

    def catch_up_on(self, path: str) -> None:
        """Blocks until the sandbox sees at a path what the host has there."""
        self._compare(folder for folder in lineage(os.path.dirname(path)) if folder in self._folders)

    async def follow(self) -> None:
        """Serves the programs that are running already."""
        while True:
            await trio.sleep(_PERIOD_SECONDS)
            await trio.to_thread.run_sync(self.catch_up, abandon_on_cancel=True)

    def _compare(self, folders: Iterable[str]) -> None:
        with self._lock:
            stale = set()
            for path in folders:
                view, earlier = self._folders[path]
                if (now := _stamp(path)) != earlier or now == _UNSURE:
                    self._folders[path] = view, now
                    stale.add(view)
            if stale:
                self._noted = set()  # a folder may have moved, or its number been reused
                self._overlay.dentries.catch_up()
            for view in stale:
                with suppress(OSError):  # the run is ending
                    self._keeper.refresh(view)


def _stamp(folder: str) -> int:
    try:
        changed = os.lstat(folder).st_ctime_ns
    except OSError:
        return 0
    return _UNSURE if 0 <= time.time_ns() - changed < _TICK_NANOSECONDS else changed
