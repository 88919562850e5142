"""Collects the paths that watchdog reports as changed. Importing it is slow, so the watcher does that late."""

import errno
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from guardfs.base.paths import is_within_any
from guardfs.watch.git_events import GitEvents

MAX_WATCHES = 256  # watchdog starts a thread for each
_BUSY_EVENTS = 200  # from one folder between two calls of `take`: rescanning it costs less than hearing them
_RENAMING: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
]
_WANTED = [
    *_RENAMING,
    events.FileModifiedEvent,
    events.FileClosedEvent,
    events.FileAttribEvent,
    events.DirAttribEvent,
    events.EventsLostEvent,
]


class FolderEvents(events.FileSystemEventHandler):
    """Watches single folders, without recursion. `wake` is called in another thread, when there is more to `take`."""

    def __init__(self, wake: Callable[[], None], git_dirs: Sequence[str] = ()) -> None:
        logging.getLogger("watchdog").setLevel(logging.ERROR)  # it would print an overflow into the agent's terminal
        self.unwatched: set[str] = set()  # the folders that got no watch, which the caller has to rescan
        self.ran_out = False  # of inotify's watches or instances
        self._wake = wake
        self._watches: dict[str, tuple[ObservedWatch, int]] = {}  # with the folder's inode
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._replaced: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._has_lost_events = False
        self._git_dirs = git_dirs
        self._git: GitEvents | None = None
        self._observer = Observer()
        self._observer.start()

    def close(self) -> None:
        """Does not wait, because the kernel is slow to close an inotify instance."""
        threading.Thread(target=self._observer.stop, daemon=True).start()
        if self._git:
            self._git.close()

    def watch(self, folder: str) -> None:
        """Watches the folder, or else adds it to `unwatched`."""
        if "/.git/" in f"{folder}/" or is_within_any(folder, self._git_dirs):
            with suppress(OSError):
                self._git = self._git or GitEvents(self._wake)
                if self._git.watch(folder):
                    return
        try:
            inode = os.lstat(folder).st_ino
            if folder in self._watches and self._watches[folder][1] != inode:
                self._unwatch(folder)
            if folder not in self._watches and len(self._watches) < MAX_WATCHES:
                self._watches[folder] = self._observer.schedule(self, folder, event_filter=_WANTED), inode
        except OSError as error:
            self.ran_out |= error.errno in (errno.ENOSPC, errno.EMFILE, errno.ENOMEM)
        if folder not in self._watches:
            self.unwatched.add(folder)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = {str(path) for path in (event.src_path, event.dest_path) if path}
        with self._lock:
            self._has_lost_events |= isinstance(event, events.EventsLostEvent)
            self._changed |= paths
            self._counts[os.path.dirname(str(event.src_path))] += 1
            if type(event) in _RENAMING:
                self._replaced |= paths
        self._wake()

    def take(self) -> set[str] | None:
        """The paths that changed since the last call, or None if events were lost.

        A watch follows its folder's inode, not its path. So the watches at and below a replaced path are dropped,
        and the caller's next scan asks for new ones. A busy folder loses its watch until its next rescan.
        """
        in_git = self._git.take() if self._git else set()
        with self._lock:
            changed, replaced, lost = self._changed, self._replaced, self._has_lost_events
            self._changed, self._replaced, self._has_lost_events = set(), set(), False
            counts, self._counts = self._counts, Counter()
        for folder in [folder for folder in self._watches if counts[folder] > _BUSY_EVENTS]:
            self._unwatch(folder)
            self.unwatched.add(folder)
        stale = ["/"] if lost else list(replaced & (self._watches.keys() | self.unwatched))
        for folder in [folder for folder in self._watches if is_within_any(folder, stale)]:
            self._unwatch(folder)
        return None if lost or in_git is None else changed | in_git

    def _unwatch(self, folder: str) -> None:
        self._observer.unschedule(self._watches.pop(folder)[0])
