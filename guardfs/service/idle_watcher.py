"""The daemon's watcher. A running guard watches for itself, so this one reports only what changes between guards."""

import math
import os
import time
from collections import deque
from contextlib import closing, suppress

from guardfs.base import client
from guardfs.base.errors import GuardfsError
from guardfs.base.paths import lineage
from guardfs.base.terms import Operation
from guardfs.base.text import say
from guardfs.base.wire import Message
from guardfs.core.policy.verdicts import Policy
from guardfs.log.run_log import escape_details
from guardfs.log.search import Filter
from guardfs.log.store import Log
from guardfs.watch.watcher import Watcher

SESSION = "daemon"
_WATCHING_KINDS = ("run", "mount")  # a hook's own broker has a socket too, but no watcher
_REMEMBERED_GUARDS = 1024


class IdleWatcher:
    def __init__(self) -> None:
        self._watcher: Watcher | None = None
        self._running: dict[str, float] = {}
        self._ended: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED_GUARDS)

    def watch(self, policy: Policy | None) -> None:
        """Replaces the watcher, and blocks until the new one has scanned once. With no policy, it only stops."""
        if self._watcher is not None:
            self._watcher.stop()
        self._watcher = None if policy is None else Watcher(policy, self._report, say)
        if self._watcher is not None:
            self._watcher.start()
            self._watcher.follow()
            self._watcher.surveyed.wait()

    def guard_came(self, status: Message) -> None:
        if status.get("kind") in _WATCHING_KINDS:
            self._running[status["session"]] = status["started"]

    def guard_went(self, session: str) -> None:
        if session in self._running:
            self._ended.append((self._running[session], time.time()))
            del self._running[session]

    def _report(self, path: str, operation: Operation) -> None:
        moment = _changed_at(path)
        try:
            with closing(Log()) as log:
                if not self._was_guarded(moment) and not _is_logged(log, path, moment):
                    log.append(SESSION, "escape", escape_details(operation), path)
        except GuardfsError as error:
            say(f"escape: {operation} {path}: {error}")

    def _was_guarded(self, moment: float) -> bool:
        spans = [*((started, math.inf) for started in list(self._running.values())), *list(self._ended)]
        if any(started <= moment <= ended for started, ended in spans):
            return True
        # A guard may have begun so lately that the daemon has not attached to it.
        statuses = client.request_all({"type": "status"})
        return any(status.get("kind") in _WATCHING_KINDS and status["started"] <= moment for status in statuses)


def _is_logged(log: Log, path: str, since: float) -> bool:
    """Whether a guard has logged this escape, as one may that started and ended before the daemon noticed it."""
    return any(
        row.path == path and row.session != SESSION for row in log.rows(Filter(since=since, path=path, kind="escape"))
    )


def _changed_at(path: str) -> float:
    """When a path last changed. For one that was removed, the nearest folder that is left tells."""
    for name in lineage(path):
        with suppress(OSError):
            return os.lstat(name).st_ctime
    return time.time()
