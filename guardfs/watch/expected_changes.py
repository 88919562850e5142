"""Tells guardfs's own changes from everyone else's."""

import os
import threading
import time

from guardfs.base.paths import lineage
from guardfs.base.terms import Operation
from guardfs.core.approval.changes import Change, ChangeObserver
from guardfs.history.changes.open_changes import OpenChanges
from guardfs.watch.snapshot import Stamp, came_with, stamp_of

_REMEMBERED_SECONDS = 120
_PRUNE_AT = 4096
_MAX_LOOKS = 8


class ExpectedChanges(ChangeObserver):
    """The overlay and the listener report to it. The undo store speaks for other guards, and for `guardfs undo`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open = OpenChanges()
        self._left: dict[str, tuple[Stamp | None, float]] = {}
        self._moved: dict[str, float] = {}
        self._prune_at = _PRUNE_AT

    def begin(self, change: Change) -> None:
        with self._lock:
            self._open.begin(change)

    def end(self, change: Change, inode: int = 0) -> None:
        with self._lock:
            now = time.time()
            for name in self._open.end(change):
                self._left[name] = stamp_of(name), now
                if change.operation is Operation.RENAME and (change.folder or change.exchange):
                    self._moved[name] = now
            if len(self._left) > self._prune_at:
                self._left = {name: left for name, left in self._left.items() if now - left[1] < _REMEMBERED_SECONDS}
                self._moved = {name: at for name, at in self._moved.items() if now - at < _REMEMBERED_SECONDS}
                self._prune_at = 2 * len(self._left) + _PRUNE_AT

    def is_overwritten(self, path: str) -> bool:
        """Whether the overlay has finished a change of this name, and somebody else has made another since."""
        with self._lock:
            if (left := self._left.get(path)) is None or is_unchanged(left[0], stamp_of(path)):
                return False
            return not any(name in self._open or self._moved.get(name, 0.0) >= left[1] for name in lineage(path))

    def check(self, path: str, since: float) -> tuple[Stamp | None, bool]:
        """How the name looks now, and whether a change by guardfs since then accounts for that."""
        with self._lock:
            now = stamp_of(path)
            if any(name in self._open for name in lineage(path)):
                return now, True
            left, moment = self._left.get(path, (None, 0.0))
            if moment >= since and is_unchanged(left, now):
                return now, True
            if any(came_with(now, self._moved.get(name, 0.0), since) for name in lineage(os.path.dirname(path))):
                return now, True
        from guardfs.watch.other_runs import accounts_for

        for looks in range(_MAX_LOOKS):
            if accounts_for(path, now, since):
                return now, True
            earlier, now = now, stamp_of(path)  # a look may fall inside a change that has been finished since
            if looks and earlier == now:
                break
        return now, False


def is_unchanged(old: Stamp | None, new: Stamp | None) -> bool:
    """Gaining or losing another name changes a file's ctime, and nothing that matters."""
    if old and new and old.links != new.links:
        return old._replace(changed=new.changed, links=new.links) == new
    return old == new
