"""One run's share of the undo store."""

import errno
import os
import threading
from contextlib import suppress

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.rebuildable import is_in_rebuildable
from guardfs.history import eviction
from guardfs.history.changes.files import file_state_in, opened_parent
from guardfs.history.changes.steps import Action, Step, UndoStore
from guardfs.log.limits import Limits

_SPARE_DISK = 16 << 20  # so that copies never take the log's last space


class Copies:
    """Any thread may use it."""

    def __init__(self, store: UndoStore, session: str, limits: Limits) -> None:
        self.store = store
        self.session = session
        self.limits = limits
        self.missed: dict[str, None] = {}  # paths that were changed with no copy kept
        self.troubles: dict[str, None] = {}
        self.dropped: list[eviction.Lot] = []
        self._used = self._rebuildable = 0
        self._has_begun = False
        self._lock = threading.Lock()

    def room(self) -> int:
        try:
            disk = os.statvfs(places.state_dir())
        except OSError:
            return self.limits.size - self._used
        return max(0, min(self.limits.size - self._used, disk.f_bavail * disk.f_frsize - _SPARE_DISK))

    def room_for(self, path: str) -> int:
        """A person's file may take the place of this run's copies of what a tool rebuilds."""
        return self.room() + (0 if is_in_rebuildable(path) else self._rebuildable)

    def would_overfill(self, size: int) -> bool:
        """Whether copies would have to go at the run's end, if this much more were kept."""
        with suppress(StorageError):
            return size > 0 and self.store.size() + self._used + size > self.limits.size
        return False

    def take(self, path: str, action: Action = Action.CHANGE) -> Step:
        """A step that has changed nothing yet. A file that is too big or unreadable gets no copy."""
        self._begin()
        try:
            with opened_parent(path) as (folder, name):
                before = file_state_in(folder, name)
                step = Step(path, before, before, action=action)
                if step.lacks_copy and before and before.content and self._make_room(path, before.size):
                    step.copy = self.store.keep_copy(self.session, folder, name)
                    self._count(before.size, is_in_rebuildable(path))
                return step
        except (FileNotFoundError, NotADirectoryError):
            return Step(path, None, None)
        except OSError as error:
            remedy = "Free some disk space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check both paths."
            raise StorageError(
                tr(
                    "Cannot keep {path} in {folder} for undo: {cause}. {remedy}",
                    path=path,
                    folder=self.store.folder,
                    cause=error.strerror,
                    remedy=remedy,
                )
            ) from error

    def add(self, steps: list[Step]) -> None:
        self.store.add(self.session, steps)

    def update(self, steps: list[Step]) -> None:
        """The change has happened by now, so a failure can only be reported."""
        try:
            self.store.update(self.session, steps)
        except StorageError as error:
            self.troubles[str(error)] = None

    def remove(self, steps: list[Step]) -> None:
        try:
            self.store.remove(self.session, steps)
        except StorageError as error:
            self.troubles[str(error)] = None
        for step in steps:
            if step.copy and step.before:
                self._count(-step.before.size, is_in_rebuildable(step.path))

    def close(self) -> None:
        if self._has_begun:
            self.store.end_run(self.session)
            self.dropped += eviction.prune(self.store, self.limits)

    def _make_room(self, path: str, size: int) -> bool:
        if self.room() < size <= self.room_for(path):
            lots = [lot for lot in eviction.lots_of(self.store, self.session) if lot.is_rebuildable]
            dropped = eviction.drop(self.store, lots, size - self.room())
            self.dropped += dropped
            self._count(-sum(lot.size for lot in dropped), is_rebuildable=True)
        return size <= self.room()

    def _begin(self) -> None:
        with self._lock:
            if not self._has_begun:
                self.store.begin_run(self.session)
                self._has_begun = True

    def _count(self, size: int, is_rebuildable: bool) -> None:
        with self._lock:
            self._used += size
            self._rebuildable += size if is_rebuildable else 0
