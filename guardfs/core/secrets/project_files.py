"""Finds the files in a workspace whose names say that they may hold tokens, and hears of new and changed ones."""

import os
import select
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from guardfs.base import kernel
from guardfs.base.files import is_open_for_writing
from guardfs.base.rebuildable import looks_rebuildable
from guardfs.core.policy.own_files import hidden_folders
from guardfs.core.secrets.token_paths import is_project_file

_MAX_WATCHES = 8192  # beyond these, only a folder that holds such a file is watched
_POLL_SECONDS = 0.05  # where inotify's limits leave such a folder unwatched
_EVENTS = kernel.IN_CREATE | kernel.IN_MOVED_TO | kernel.IN_CLOSE_WRITE | kernel.IN_ATTRIB | kernel.IN_ONLYDIR
_ARRIVALS = kernel.IN_CREATE | kernel.IN_MOVED_TO


def is_skipped(folder: str, names: Sequence[str] = ()) -> bool:
    """Whether a folder holds only what tools put there."""
    # One of guardfs's own folders holds the overlay, which shows every file of the machine.
    is_own = folder.rpartition("/")[2].startswith("guardfs") and folder in hidden_folders()
    return is_own or folder.endswith("/.git") or looks_rebuildable(folder, names)


def walk(root: str, visit: Callable[[str, bool], None] = lambda folder, holds_one: None) -> Iterator[str]:
    """Each such file or link beneath a folder, and each repository's settings, the nearest first.

    `visit` hears of each folder before it is listed.
    """
    folders = deque([root])
    while folders:
        visit(folder := folders.popleft(), False)
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(listing)
            if folder != root and is_skipped(folder, [entry.name for entry in entries]):
                continue
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders += [] if is_skipped(entry.path) else [entry.path]
                    if entry.name == ".git":
                        yield f"{entry.path}/config"
                elif is_project_file(entry.name):
                    visit(folder, True)
                    yield entry.path


class ProjectFiles:
    """For one thread at a time, apart from `wait`. Of the `shallow` folders, only the top is searched."""

    def __init__(self, roots: Sequence[str], shallow: Sequence[str]) -> None:
        self.roots = list(roots)
        self._shallow = shallow
        self._searched: set[str] = set()
        self._folders: dict[int, str] = {}  # by watch
        self._polled: set[str] = set()
        self._others: set[str] = set()
        self._found: set[str] = set()  # by `search`, for the next `take`
        self._unreported: set[str] = set()
        self._open: set[str] = set()  # a writer that keeps its file open, as vim does its swap file, raises no event
        self._inotify = -1
        with suppress(OSError):
            self._inotify = kernel.inotify_on([], 0)

    def search(self) -> None:
        """Searches and watches the folders that are new to it. It reads no event."""
        for root in [root for root in (*self.roots, *self._shallow) if root not in self._searched]:
            self._searched.add(root)
            self.watch(root)
            self._found.update(walk(root, self.watch) if root in self.roots else files_in(root))

    def take(self, holds_tokens: Callable[[str], bool]) -> set[str]:
        """The real paths of those files that are new or may have changed since the last call."""
        paths = set(self._open)
        while self._inotify >= 0 and (events := list(kernel.inotify_events(self._inotify))):
            for watch, mask, name in events:
                paths.update(self._heard(watch, mask, os.fsdecode(name)))
        self.search()
        paths, self._found = paths | self._found, set()
        for folder in self._polled:
            paths.update(files_in(folder))
        for link in list(filter(os.path.islink, paths)):
            self.include(os.path.realpath(link))
        for path in paths - self._others:
            if path.endswith("/.git/config") and holds_tokens(path):  # a git folder is too busy to watch for less
                self.include(path)
        paths, self._unreported = paths | self._unreported, set()
        self._open = set(filter(is_open_for_writing, paths))
        return paths

    def is_quiet(self) -> bool:
        """Whether `take` would surely find nothing."""
        has_work = self._polled or self._open or self._found or self._unreported
        if self._inotify < 0 or has_work or not self._searched.issuperset(self.roots):
            return False
        return not kernel.is_readable(self._inotify)

    def include(self, path: str) -> None:
        """Adds a file that goes by another name, as a link's target does."""
        self._others.add(path)
        self._unreported.add(path)
        self.watch(os.path.dirname(path))

    def watch(self, folder: str, is_needed: bool = True) -> None:
        try:
            if is_needed or len(self._folders) < _MAX_WATCHES:
                self._folders[kernel.inotify_add(self._inotify, folder, _EVENTS)] = folder
        except OSError:
            if is_needed and os.path.isdir(folder):
                self._polled.add(folder)

    def wait(self, is_busy: bool) -> None:
        """Blocks until something may have changed. `is_busy` says that the caller has to look again soon."""
        poller = select.poll()
        if self._inotify >= 0:
            poller.register(self._inotify, select.POLLIN)
        poller.poll(_POLL_SECONDS * 1000 if is_busy or self._polled or self._open else None)

    def _heard(self, watch: int, mask: int, name: str) -> Iterator[str]:
        if mask & kernel.IN_Q_OVERFLOW:
            self._searched.clear()
            yield from self._others
        elif mask & kernel.IN_IGNORED:
            self._folders.pop(watch, None)
        elif folder := self._folders.get(watch):
            path = f"{folder}/{name}"
            if not mask & kernel.IN_ISDIR:
                yield from [path] if is_project_file(name) or path in self._others else ()
            elif mask & _ARRIVALS and folder not in self._shallow:
                for each in self._in_new_folder(path):
                    if each.endswith("/.git/config"):  # a clone writes its remote only later
                        self.include(each)
                    yield each

    def _in_new_folder(self, folder: str) -> Iterator[str]:
        if folder.endswith("/.git"):
            yield f"{folder}/config"
        elif not is_skipped(folder):
            yield from walk(folder, self.watch)


def files_in(folder: str) -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in os.listdir(folder) if is_project_file(name)]
    return []
