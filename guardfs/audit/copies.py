"""One run's share of the undo store."""

import errno
import os
import threading

from guardfs.audit.files import facts_in, opened_parent
from guardfs.audit.journal import Action, Journal, Step
from guardfs.audit.limits import Limits
from guardfs.base import places
from guardfs.base.errors import StorageError

_SPARE_DISK = 16 << 20  # so that copies never take the log's last space


class Copies:
    """Any thread may use it."""

    def __init__(self, journal: Journal, session: str, limits: Limits) -> None:
        self.journal = journal
        self.session = session
        self.limits = limits
        self.missed: dict[str, None] = {}  # paths that were changed with no copy kept
        self.troubles: dict[str, None] = {}
        self._used = 0
        self._has_begun = False
        self._lock = threading.Lock()

    def room(self) -> int:
        try:
            disk = os.statvfs(places.state_dir())
        except OSError:
            return self.limits.size - self._used
        return max(0, min(self.limits.size - self._used, disk.f_bavail * disk.f_frsize - _SPARE_DISK))

    def take(self, path: str, action: Action = Action.CHANGE) -> Step:
        """A step that has changed nothing yet. A file that is too big or unreadable gets no copy."""
        self._begin()
        try:
            with opened_parent(path) as (folder, name):
                before = facts_in(folder, name)
                step = Step(path, before, before, action=action)
                if step.lacks_copy and before and before.content and before.size <= self.room():
                    step.copy = self.journal.keep_copy(self.session, folder, name)
                    self._count(before.size)
                return step
        except (FileNotFoundError, NotADirectoryError):
            return Step(path, None, None)
        except OSError as error:
            remedy = "Free some disk space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check both paths."
            raise StorageError(
                f"Cannot keep {path} in {self.journal.folder} for undo: {error.strerror}. {remedy}"
            ) from error

    def add(self, steps: list[Step]) -> None:
        self.journal.add(self.session, steps)

    def update(self, steps: list[Step]) -> None:
        """The change has happened by now, so a failure can only be reported."""
        try:
            self.journal.update(self.session, steps)
        except StorageError as error:
            self.troubles[str(error)] = None

    def remove(self, steps: list[Step]) -> None:
        try:
            self.journal.remove(self.session, steps)
        except StorageError as error:
            self.troubles[str(error)] = None
        self._count(-sum(step.before.size for step in steps if step.copy and step.before))

    def close(self) -> None:
        if self._has_begun:
            self.journal.end_run(self.session)
            self.journal.prune(self.limits)

    def _begin(self) -> None:
        with self._lock:
            if not self._has_begun:
                self.journal.begin_run(self.session)
                self._has_begun = True

    def _count(self, size: int) -> None:
        with self._lock:
            self._used += size
