"""Collects the changed names in git folders, a batch at a time.

One commit raises dozens of events there, and watchdog would take each through three threads while git waits for the
guard. Here they stay in the kernel's queue until the watcher next looks.
"""

import os
import select
import threading
from collections.abc import Callable

from guardfs.base.notifier import Notifier


class GitEvents:
    """`wake` is called in another thread, once for each batch. Raises `OSError` if no inotify instance is left."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._notifier = Notifier()
        self._wake = wake
        self._stopping = os.eventfd(0, os.EFD_CLOEXEC)
        self._taken = threading.Event()
        self._is_closed = False
        threading.Thread(target=self._announce, name="git events", daemon=True).start()

    def close(self) -> None:
        os.eventfd_write(self._stopping, 1)
        self._is_closed = True
        self._taken.set()

    def watch(self, folder: str) -> bool:
        return self._notifier.watch(folder)

    def take(self) -> set[str] | None:
        """The paths that changed since the last call, or None if events were lost."""
        names = self._notifier.read()
        self._taken.set()
        return None if names is None else {f"{folder}/{name}" for folder, name in names}

    def _announce(self) -> None:
        poller = select.poll()
        poller.register(self._stopping, select.POLLIN)
        poller.register(self._notifier, select.POLLIN)
        while self._stopping not in dict(poller.poll()):
            self._taken.clear()
            self._wake()
            if not self._is_closed:
                self._taken.wait()
        self._notifier.close()
        os.close(self._stopping)
