"""One run's approved changes in the store, within the `[undo]` limits."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from guardfs.base import places
from guardfs.base.errors import StorageError
from guardfs.base.language import tr
from guardfs.base.nofollow import opened_file, opened_parent
from guardfs.base.rebuildable import is_in_rebuildable
from guardfs.history import eviction
from guardfs.history.changes.files import file_state_in
from guardfs.history.changes.steps import Action, Step, Steps
from guardfs.history.store import SetAsideError, setting_aside_if_damaged, store_folder
from guardfs.log.limits import Limits

_SPARE_DISK = 16 << 20  # so that copies never take the log's last space


class Copies:
    """Any thread may use it."""

    def __init__(self, steps: Steps, session: str, limits: Limits) -> None:
        self.steps = steps
        self.session = session
        self.limits = limits
        self.missed: dict[str, None] = {}  # paths that were changed with no copy kept
        self.troubles: dict[str, None] = {}
        self.dropped: list[eviction.EvictionGroup] = []
        self._sizes: dict[bytes, tuple[int, bool]] = {}  # of each hold, and whether a tool rebuilds its file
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
        """Whether copies would have to go, if this much more were kept."""
        with suppress(StorageError):
            return size > 0 and self._surplus() + size > 0
        return False

    def take(self, path: str, action: Action = Action.CHANGE) -> Step:
        """A step that has changed nothing yet. A file that is too big or unreadable gets no copy."""
        try:
            with self._recording(), opened_parent(path) as (folder, name):
                before = file_state_in(folder, name)
                step = Step(path, before, before, action=action)
                if step.lacks_copy and before and before.content and self._make_room(path, before.size):
                    with (
                        self.steps.contents.adding(self.session, tagged=True) as batch,
                        opened_file(folder, name) as file,
                    ):
                        step.copy = batch.add_file(file)[0]
                    self._sizes[step.copy] = before.size, is_in_rebuildable(path)
                    self._count(*self._sizes[step.copy])
                return step
        except (FileNotFoundError, NotADirectoryError):
            return Step(path, None, None)
        except OSError as error:
            remedy = (
                tr("Free some disk space.") if error.errno in (errno.ENOSPC, errno.EDQUOT) else tr("Check both paths.")
            )
            raise StorageError(
                tr(
                    "Cannot keep {path} in {folder} for undo: {cause}. {remedy}",
                    path=path,
                    folder=store_folder(),
                    cause=error.strerror,
                    remedy=remedy,
                )
            ) from error

    def add(self, steps: list[Step]) -> None:
        with self._recording():
            self.steps.add(self.session, steps)
            if any(step.copy for step in steps) and (surplus := self._surplus()) > 0:
                sessions = [*self.steps.sizes_of_ended_runs(), self.session]
                self._drop(sessions, surplus + eviction.HEADROOM * self.limits.size)

    def update(self, steps: list[Step]) -> None:
        with self._reporting():
            self.steps.update(self.session, steps)

    def remove(self, steps: list[Step]) -> None:
        with self._reporting():
            self.steps.remove(self.session, steps)
        self._uncount([step.copy for step in steps if step.copy])

    def close(self) -> None:
        with self._reporting():
            if self._has_begun:
                self.steps.end_run(self.session)
                self.dropped += eviction.prune_changes(self.steps, self.limits, eviction.for_a_moment())

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """Before a change, which a failure refuses."""
        try:
            with setting_aside_if_damaged():
                self.steps.begin_run(self.session, self.limits.seconds)
                self._has_begun = True
                yield
        except SetAsideError as error:
            self.troubles[str(error)] = None
            raise

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """After a change, when a failure can only be reported."""
        try:
            yield
        except StorageError as error:
            self.troubles[str(error)] = None

    def _surplus(self) -> int:
        return sum(self.steps.sizes_of_ended_runs().values()) + self._used - self.limits.size

    def _make_room(self, path: str, size: int) -> bool:
        if self.room() < size <= self.room_for(path):
            self._drop([self.session], size - self.room(), only_rebuildable=True)
        return size <= self.room()

    def _drop(self, sessions: list[str], size: float, only_rebuildable: bool = False) -> None:
        for group in eviction.drop_copies(self.steps, sessions, size, only_rebuildable):
            self.dropped.append(group)
            self._uncount(group.holds)

    def _uncount(self, holds: list[bytes]) -> None:
        for hold in holds:
            size, is_rebuildable = self._sizes.pop(hold, (0, False))
            self._count(-size, is_rebuildable)

    def _count(self, size: int, is_rebuildable: bool) -> None:
        with self._lock:
            self._used += size
            self._rebuildable += size if is_rebuildable else 0
