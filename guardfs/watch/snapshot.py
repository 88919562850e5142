"""Remembers how the watched names look, and finds those that look different now."""

import os
import stat
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from guardfs.base.paths import child
from guardfs.core.policy.globs import State, step
from guardfs.watch.targets import Target, Targets

_LOOKED_UP_BY_NAME = 6  # with more names than this, listing the folder is quicker
_MAX_PASSED_FOLDERS = 1_000  # in one folder, that a wildcard only leads through


class Stamp(NamedTuple):
    mode: int
    inode: int
    owner: int
    size: int = 0
    modified: int = 0
    changed: int = 0
    links: int = 0

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


def stamp_of(path: str) -> Stamp | None:
    """A folder's stamp does not follow its entries."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISDIR(found.st_mode):
        return Stamp(found.st_mode, found.st_ino, found.st_uid)
    times = (found.st_mtime_ns, found.st_ctime_ns)
    return Stamp(found.st_mode, found.st_ino, found.st_uid, found.st_size, *times, found.st_nlink)


def came_with(now: Stamp | None, moment: float, since: float) -> bool:
    """Whether a change at that moment is news, and nothing has touched the name after it."""
    return moment >= since and (now is None or now.changed <= moment * 1e9)


class _Folder:
    __slots__ = ("entries", "states")

    def __init__(self, states: set[State[Target]]) -> None:
        self.states = states
        self.entries: dict[str, Stamp] = {}


class Snapshot:
    """Each comparison calls `differs` with a changed name, its old and new stamps, and whether its content decides.

    It calls `watch` with each folder before reading it, so that a watch placed then misses nothing.
    """

    def __init__(self, targets: Targets, differs: Callable[[str, Stamp | None, Stamp | None, bool], None]) -> None:
        self.overfull: set[Target] = set()
        self._targets = targets
        self._differs = differs
        self._folders: dict[str, _Folder] = {}
        self._counts: Counter[Target] = Counter()
        self._unread: deque[tuple[str, set[State[Target]]]] = deque()

    def compare_all(self, watch: Callable[[str], None] = lambda folder: None) -> None:
        self._unread += [(root, self._targets.tree.states_at(root)) for root in self._targets.roots]
        self._read_folders(watch)

    def compare_paths(self, paths: Iterable[str], watch: Callable[[str], None]) -> None:
        """Compares each path, and all that lies below it."""
        for parent, name in map(os.path.split, paths):
            if parent in self._folders:
                self._compare(parent, self._folders[parent], name, throughout=True)
                self._read_folders(watch)

    def compare_folders(self, paths: Iterable[str], watch: Callable[[str], None]) -> None:
        """Compares the entries of each folder, and enters only the subfolders that are new."""
        for path in paths:
            if path in self._folders:
                self._read_folder(path, self._folders[path], watch, throughout=False)
                self._read_folders(watch)

    def _read_folders(self, watch: Callable[[str], None]) -> None:
        """Level by level, so that a limit cuts off what lies deepest."""
        while self._unread:
            path, states = self._unread.popleft()
            self._read_folder(path, self._folders.setdefault(path, _Folder(states)), watch, throughout=True)

    def _read_folder(self, path: str, folder: _Folder, watch: Callable[[str], None], throughout: bool) -> None:
        watch(path)
        for name in _candidates(path, folder.states) | folder.entries.keys():
            self._compare(path, folder, name, throughout)

    def _compare(self, parent: str, folder: _Folder, name: str, throughout: bool) -> None:
        states = step(folder.states, name)
        if not states:
            return
        path, old = child(parent, name), folder.entries.get(name)
        new = stamp_of(path)
        if new != old:
            targets = [target for state in states for target in state.values]
            if old is None and new is not None and not self._has_room(folder, new, targets):
                return
            self._note(path, folder, name, new, targets)
        if new and new.is_folder and (throughout or new != old) and _leads_on(states):
            if not self._targets.is_skipped(path):
                self._unread.append((path, states))
        elif new != old:
            self._forget(path)

    def _note(self, path: str, folder: _Folder, name: str, new: Stamp | None, targets: list[Target]) -> None:
        old = folder.entries.pop(name, None)
        if new is not None:
            folder.entries[name] = new
        if (old is None) != (new is None):
            for target in set(targets):
                self._counts[target] += 1 if old is None else -1
        if targets or (new and new.is_link):
            self._differs(path, old, new, any(target.by_content for target in targets))

    def _has_room(self, folder: _Folder, new: Stamp, targets: list[Target]) -> bool:
        if not targets:
            return (new.is_folder or new.is_link) and len(folder.entries) < _MAX_PASSED_FOLDERS
        if any(self._counts[target] < target.limit for target in targets):
            return True
        self.overfull.update(targets)
        return False

    def _forget(self, top: str) -> None:
        gone = [top]
        while gone:
            path = gone.pop()
            if folder := self._folders.pop(path, None):
                for name in list(folder.entries):
                    targets = [target for state in step(folder.states, name) for target in state.values]
                    self._note(child(path, name), folder, name, None, targets)
                    gone.append(child(path, name))


def _leads_on(states: set[State[Target]]) -> bool:
    return any(state.repeats or state.literal or state.wild for state in states)


def _candidates(path: str, states: set[State[Target]]) -> set[str]:
    named = {name for state in states for name in state.literal}
    is_open = any(state.repeats or state.wild for state in states)
    if is_open or len(named) > _LOOKED_UP_BY_NAME:
        with suppress(OSError):
            return set(os.listdir(path)) if is_open else named.intersection(os.listdir(path))
    return named
