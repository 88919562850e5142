"""Collects the names that have changed in a workspace, which spares most scans of all of it."""

import select
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from guardfs.base.notifier import Notifier

_MAX_NAMES = 50_000


class DirtyNames:
    """For one thread at a time. Where inotify cannot be had or has lost events, `take` says to scan everything."""

    def __init__(self) -> None:
        self.names: defaultdict[str, set[str]] = defaultdict(set)  # by folder
        self._is_complete = False
        self._notifier: Notifier | None = None
        with suppress(OSError):
            self._notifier = Notifier()

    def watch(self, folder: str, descriptor: int) -> None:
        """For a scanner to call, before it lists a folder."""
        if self._notifier is not None:
            self._notifier.watch(folder, descriptor)

    def wait(self, stop: int) -> bool:
        """Blocks until something has changed, or `stop` is readable. False for the latter, and without inotify."""
        if (notifier := self._notifier) is None:
            return False
        poller = select.poll()
        poller.register(stop, select.POLLIN)
        poller.register(notifier, select.POLLIN)
        return stop not in dict(poller.poll())

    @property
    def has_missed_names(self) -> bool:
        """Whether something may have changed, since the last `take`, that `names` lacks."""
        return not self._is_complete

    @property
    def is_clean(self) -> bool:
        """Whether `take` would name nothing. It reads no event."""
        notifier = self._notifier
        return bool(notifier and self._is_complete and not (self.names or notifier.ran_out or notifier.has_events()))

    def has_new_folder(self) -> bool:
        if not (self._notifier and self._notifier.saw_new_folder):  # a command waits for the answer
            self.collect()
        return bool(self._notifier and self._notifier.saw_new_folder)

    def collect(self) -> None:
        events = self._notifier.read() if self._notifier else None
        if events is None or sum(map(len, self.names.values())) > _MAX_NAMES:
            self._is_complete = False
        for folder, name in events or ():
            self.names[folder].add(name)

    def take(self) -> dict[str, set[str]] | None:
        """The names for a scan that the caller now makes. None asks for a scan of everything."""
        self.collect()
        if self._notifier is not None:
            self._notifier.saw_new_folder = False
        names, was_complete = self.names, self._is_complete
        self.names, self._is_complete = defaultdict(set), True
        return names if was_complete and self._notifier and not self._notifier.ran_out else None

    def discard(self, scanned: Mapping[str, Collection[str]]) -> None:
        """The caller is about to scan these names."""
        self.collect()
        for folder, names in scanned.items():
            if remaining := self.names.pop(folder, set()).difference(names):
                self.names[folder] = remaining

    def distrust(self) -> None:
        """The scan has failed, and the names that it was given are lost."""
        self._is_complete = False

    def close(self) -> None:
        """Does not wait, because the kernel is slow to close an inotify instance."""
        if self._notifier is not None:
            threading.Thread(target=self._notifier.close, daemon=True).start()
